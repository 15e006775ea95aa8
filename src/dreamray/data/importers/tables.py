"""Streaming a table with one row per step."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute

from dreamray.data.importers.columns import Columns, Rows
from dreamray.data.importers.options import LogOptions
from dreamray.data.importers.sheets import open_sheet
from dreamray.data.importers.times import joined_times
from dreamray.data.importers.totals import Sums

MAX_ROW_BYTES = 2**21
_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "wahr", "vrai", "verdadero"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "falsch", "faux", "falso"], 0.0),
    **dict.fromkeys(["", "na", "n/a", "#n/a", "none", "null", "-"], math.nan),
}
# What Python prints around an array that was saved in one cell.
_AROUND_A_LIST = r"array|tensor|dtype=[\w.]+|np\.\w+|[\[\](),;]"


class Table:
    def __init__(self, path: Path, options: LogOptions) -> None:
        self._sheet = sheet = open_sheet(path, options)
        self.totals = 0  # The rows of totals that the last pass dropped.
        self.columns = Columns.find(sheet.header.names, options)
        if step := self.columns.roles.get("step"):
            with self._sheet.reading():
                cells, numbers = next(self._sheet.batches(step), ({step[0]: pa.array([""])}, np.zeros(1, int)))
            times, is_spelled = self._sheet.times(cells[step[0]], step[0], numbers)
            if is_spelled and 2 * np.isfinite(times).any(1).sum() > len(times):
                self.columns = self.columns.without("step") if options.time else self.columns.with_step_as_time()

    def rows(self, columns: Columns, reading: int = 0) -> Iterator[Rows]:
        """Dates that are values too, as in an observation, are read in the order `DATE_ORDERS[reading]`."""
        sums, held = Sums(), None
        for rows, arrays in self._blocks(columns, reading):
            sums.add({name: arrays[name] for name in _summed(columns.only_steps())})
            if held:
                yield held
            held = rows
        # Only a last row whose action and reward add up is worth another pass.
        if held and sums.agree(_summed(columns.only_steps())) and self._ends_in_sums:
            self.totals += 1
            held = {role: values[:-1] for role, values in held.items()}
        if held and len(held["row"]):
            yield held

    @functools.cached_property
    def _ends_in_sums(self) -> bool:
        """Whether the last row is one of totals that has no label."""
        roles, sums, marks, totals = self.columns.roles, Sums(), np.zeros(0), self.totals
        for rows, arrays in self._blocks(self.columns, 0):
            sums.add(arrays | ({"": rows["time"][:, 0]} if "time" in rows else {}))
            marks = np.append(marks, rows.get("episode", []))[-2:]
        self.totals, summed = totals, _summed(self.columns)
        counters = [*roles.get("step", []), *([""] if "time" in roles else [])]
        is_blank = any(map(sums.is_first_blank, [*roles["obs"], *roles.get("episode", []), *counters]))
        if len(marks) == 2 and marks[0] == marks[1] and not is_blank:
            return False
        return sums.agree(summed + counters) and sums.convince(summed, looks_like_a_step=not is_blank)

    def _blocks(self, columns: Columns, reading: int) -> Iterator[tuple[Rows, dict[str, np.ndarray]]]:
        """The rows by role, and by their columns' names."""
        [episode], timed = columns.roles.get("episode", [""]), self.columns.roles.get("time", [])
        names = columns.of_values
        with self._sheet.reading():
            for cells, numbers in self._sheet.batches(columns.needed):
                filled = np.any([compute.binary_length(cells[name]).to_numpy() > 0 for name in names or cells], axis=0)
                if not filled.any():
                    continue
                times = {name: self._sheet.times(cells[name], name, numbers) for name in timed if name in cells}
                arrays = {}
                for name in names:
                    if name == episode:
                        arrays[name] = _marks(cells[name])[filled]
                    elif name in times and times[name][1]:
                        arrays[name] = times[name][0][filled, reading]
                    else:
                        arrays[name] = self._sheet.values(cells[name], name, numbers)[filled]
                rows = columns.gather(arrays, numbers[filled])
                if "time" in columns.roles:
                    time, is_spelled = joined_times(list(times.values()))
                    rows |= {"time": time[filled], "spelled": np.full(filled.sum(), is_spelled)}
                yield rows, arrays
        self.totals = self._sheet.totals


def _summed(columns: Columns) -> list[str]:
    return [name for role in ("obs", "action", "reward") for name in columns.roles.get(role, [])]


def _marks(cells: pa.Array) -> np.ndarray:
    """A number for each distinct text, the same throughout a file."""
    coded = cells.dictionary_encode()
    marks = [hash(text) >> 11 if text else math.nan for text in coded.dictionary.to_pylist()]
    return np.array(marks, np.float64)[coded.indices.to_numpy()]
