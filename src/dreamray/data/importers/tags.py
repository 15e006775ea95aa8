"""Reading the columns of a historian's export, whether it is wide or has a row for each time, tag and value."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from pyarrow import compute

from dreamray.core.errors import InputError
from dreamray.core.names import named
from dreamray.data.importers.columns import plain_name
from dreamray.data.importers.options import LogOptions
from dreamray.data.importers.resampling import MAX_CELLS
from dreamray.data.importers.sheets import Sheet
from dreamray.data.importers.times import joined_times

_TAG = r"(tag|variable|signal|sensor|point|item|channel|metric|parameter|measurement|series)_?(name|id|path)?|name|key"
_VALUE, _QUALITY = "(tag_?)?(value|val|reading|wert|valeur|valor)", "(opc_?)?(quality|status)"
_BAD = "(?i)^(bad|uncertain|questionable|error|fail|invalid)"


@dataclass(frozen=True)
class LongForm:
    """The names of its columns."""

    tag: str
    value: str
    quality: list[str]

    @classmethod
    def find(cls, names: list[str], options: LogOptions) -> LongForm | None:
        def find(asked: str | None, usual: str, option: str) -> list[str]:
            return named(names, [asked], option) if asked else [n for n in names if re.fullmatch(usual, plain_name(n))]

        tags, values = find(options.tag, _TAG, "--tag"), find(options.value, _VALUE, "--value")
        if bool(tags) != bool(values) and (options.tag or options.value):
            raise InputError("a table with a row for each tag needs both --tag and --value")
        return cls(tags[0], values[0], find(None, _QUALITY, "")[:1]) if tags and values else None

    def tags(self, sheet: Sheet) -> list[str]:
        with sheet.reading():
            found = (compute.unique(cells[self.tag]).to_pylist() for cells, _ in sheet.batches([self.tag]))
            return list(filter(None, dict.fromkeys(tag for batch in found for tag in batch)))


@dataclass
class Samples:
    """Of each column in each file: times `[rows, 2]`, as `read_times` gives them, and values."""

    time_names: list[str]
    parts: dict[str, list[tuple[np.ndarray, np.ndarray]]] = field(default_factory=lambda: defaultdict(list))
    is_spelled: bool = False
    untimed_rows: int = 0
    _cells: int = 0

    def read(self, sheet: Sheet, form: LongForm | None, wanted: list[str]) -> None:
        blocks = defaultdict(list)
        with sheet.reading():
            for name, times, values in self._blocks(sheet, form, wanted):
                blocks[name].append((times, values))
                self._cells += len(values)
                if self._cells > MAX_CELLS:
                    raise InputError(f"it has over {MAX_CELLS:,} values, the limit; import a part of it")
        for name, parts in blocks.items():
            times, values = map(np.concatenate, zip(*parts, strict=True))
            self.parts[name].append((times, values))

    def _blocks(
        self, sheet: Sheet, form: LongForm | None, wanted: list[str]
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        own = [form.tag, form.value, *form.quality] if form else wanted
        for cells, numbers in sheet.batches(list(dict.fromkeys(self.time_names + own))):
            times, is_spelled = joined_times([sheet.times(cells[name], name, numbers) for name in self.time_names])
            self.is_spelled |= is_spelled
            is_filled = np.any([compute.binary_length(cells[name]).to_numpy() > 0 for name in own], axis=0)
            is_timed = np.isfinite(times).any(1)
            self.untimed_rows += int((is_filled & ~is_timed).sum())
            if form is None:
                times, numbers = times[is_timed], numbers[is_timed]
                for name in wanted:
                    if name not in self.time_names:
                        yield name, times, sheet.values(cells[name].filter(is_timed), name, numbers, True)
                    else:
                        yield name, times, times[:, 0]
                continue
            places = compute.index_in(cells[form.tag], pa.array(wanted)).fill_null(-1).to_numpy()
            rows = np.flatnonzero((places >= 0) & is_timed)
            values = sheet.values(cells[form.value].take(rows), form.value, numbers[rows], True)
            for name in form.quality:
                values = np.where(compute.match_substring_regex(cells[name].take(rows), _BAD), np.nan, values)
            for place in np.unique(places[rows]):
                chosen = places[rows] == place
                yield wanted[place], times[rows[chosen]], values[chosen]
