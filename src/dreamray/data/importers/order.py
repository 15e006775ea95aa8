"""Finding out whether a file has its newest row first, and reading it oldest first."""

import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from dreamray.core.errors import InputError
from dreamray.data.importers.arrays import Arrays
from dreamray.data.importers.columns import Rows, is_surely_time
from dreamray.data.importers.options import LogOptions
from dreamray.data.importers.splitting import filled_down, flagged_rows
from dreamray.data.importers.tables import Table
from dreamray.data.importers.times import DATE_ORDERS, LEAST_UNIX_TIME, falls

# As plain numbers, these may be a clock or something else. They can turn a file round, but never stop an import.
_MAY_BE_A_CLOCK = re.compile(r"t|(?i:.*elapsed.*)")


@dataclass
class _Trend:
    """How often a column rises and falls from one row to the next, within episodes."""

    rises: int = 0
    falls: int = 0
    falls_at_ends: int = 0  # Those of the falls where an episode ends, if the file runs forwards.
    known: int = 0
    first_fall: int = 0  # Its row.

    def add(self, values: np.ndarray, rose: np.ndarray, fell: np.ndarray, numbers: np.ndarray) -> None:
        self.first_fall = self.first_fall or (int(numbers[1:][fell][0]) if fell.any() else 0)
        self.rises, self.falls = self.rises + int(rose.sum()), self.falls + int(fell.sum())
        self.known += int(np.isfinite(values).sum())

    @property
    def is_backwards(self) -> bool:
        return self.falls > self.rises

    @property
    def exceptions(self) -> int:
        return min(self.rises, self.falls)


@dataclass
class _Survey:
    """What one pass over a file's times, steps and flags shows."""

    step: _Trend = field(default_factory=_Trend)
    times: list[_Trend] = field(default_factory=lambda: [_Trend() for _ in DATE_ORDERS])
    is_dated: bool = False  # The times are spelled as times, or are as large as Unix time.
    is_even: bool | None = None  # The first block's times, once sorted, advance by a steady amount.
    first_ambiguous: int = 0  # The first row whose date can be read in two ways.
    flags_last: int = 0  # How many more episodes have a flag in their last row than in their first.

    def read(self, blocks: Iterable[Rows]) -> None:
        last: Rows = {}
        for block in blocks:
            self.flags_last -= 0 if last else int(flagged_rows(block)[0])
            rows = {role: np.concatenate([last.get(role, v[:0]), v]) for role, v in block.items()}
            last = self._add(rows)
        self.flags_last += int(flagged_rows(last)[0]) if last else 0
        if self.flags_last >= 0 and not self.step.is_backwards:
            for trend in self.times:
                trend.falls -= trend.falls_at_ends

    def _add(self, rows: Rows) -> Rows:
        """Returns the last row, for the next block to be compared with."""
        flagged, numbers = flagged_rows(rows), rows["row"]
        if "episode" in rows:
            rows["episode"] = filled_down(rows["episode"])
            inner = np.diff(np.nan_to_num(rows["episode"])) == 0
            self.flags_last += int(flagged[:-1][~inner].sum() - flagged[1:][~inner].sum())
        else:
            # Between two rows with flags, an episode ends whichever way the file runs.
            inner = ~(flagged[1:] & flagged[:-1])
        ends = np.zeros_like(inner) if "episode" in rows else _may_end(rows)
        if "step" in rows:
            change = np.diff(rows["step"])
            self.step.add(rows["step"], (change > 0) & inner, (change < 0) & inner, numbers)
        if "time" in rows:
            times, is_spelled = rows["time"], rows["spelled"]
            self.is_dated |= bool(is_spelled.any() or (times >= LEAST_UNIX_TIME).any())
            if self.is_even is None and len(gaps := np.diff(np.unique(times[np.isfinite(times)]))):
                self.is_even = bool(np.mean(abs(gaps / np.median(gaps) - 1) < 0.3) >= 0.8)
            ambiguous = numbers[abs(times[:, 0] - times[:, 1]) > 0]
            self.first_ambiguous = self.first_ambiguous or int(ambiguous[0] if len(ambiguous) else 0)
            rows["time"] = np.stack([filled_down(reading) for reading in times.T], axis=1)
            for trend, given, time in zip(self.times, times.T, rows["time"].T, strict=True):
                rose, fell = falls(time[1:], time[:-1], is_spelled[1:]), falls(time[:-1], time[1:], is_spelled[1:])
                trend.add(given, rose & inner, fell & inner, numbers)
                trend.falls_at_ends += int((fell & inner & ends).sum())
        return {role: values[-1:] for role, values in rows.items()}


class OldestFirst:
    """A file's rows in the order of time. Rows that go to and fro are left for the splitter to refuse."""

    def __init__(self, reader: Table | Arrays, options: LogOptions) -> None:
        self.reader, self.columns, self.is_reversed = reader, reader.columns, False
        self._reading = 0
        if self.columns.roles.keys() & {"time", "step"}:
            survey = _Survey()
            survey.read(reader.rows(self.columns.only_steps()))
            self._decide(survey, options)

    def rows(self, only_steps: bool = False) -> Iterator[Rows]:
        blocks = self.top_down(only_steps)
        return _from_the_bottom(blocks) if self.is_reversed else blocks

    def top_down(self, only_steps: bool = False) -> Iterator[Rows]:
        for rows in self.reader.rows(self.columns.only_steps() if only_steps else self.columns, self._reading):
            yield rows | ({"time": rows["time"][:, self._reading]} if "time" in rows else {})

    def _decide(self, survey: _Survey, options: LogOptions) -> None:
        names, step, time = self.columns.roles.get("time", []), survey.step, self._time(survey)
        if options.time and names and not time.known:
            raise InputError(f"--time: {names[0]} holds no dates, clock times or numbers; name another, or none")
        if not (options.time or survey.is_dated):
            is_countdown = time.is_backwards and survey.flags_last > 0
            is_duration = not survey.is_even and 4 * time.exceptions >= time.rises + time.falls > 0
            is_sure = all(map(is_surely_time, names))
            is_likely = all(map(_MAY_BE_A_CLOCK.fullmatch, names)) and not time.exceptions
            step_disagrees = (step.rises or step.falls) and (time.exceptions or time.is_backwards > step.is_backwards)
            if is_countdown or is_duration or step_disagrees or not (is_sure or is_likely):
                time = _Trend()
        if not time.known:
            self.columns = self.columns.without("time")
        if time.rises or time.falls:
            self.is_reversed = time.is_backwards
            if self.is_reversed and step.rises > step.falls:
                raise InputError(
                    f"row {time.first_fall}: {' and '.join(names)} falls while the step rises; give --step none if "
                    "the newest row is first, or --time none if the oldest is"
                )
        else:
            self.is_reversed = step.is_backwards and survey.flags_last <= 0
        if self.is_reversed and isinstance(self.reader, Arrays) and self.reader.has_last_row:
            raise InputError(
                f"row {time.first_fall or step.first_fall}: time falls, and the observations have one row more than "
                "the actions; save the arrays oldest first, or give --time none and --step none"
            )

    def _time(self, survey: _Survey) -> _Trend:
        """Of the two readings of a date such as 01/02/2024, the one that puts the rows in an order."""
        ranks = [(-trend.known, trend.exceptions) for trend in survey.times]
        self._reading = ranks.index(min(ranks))
        day_first, month_first = survey.times
        names = self.columns.roles.get("time", [])
        is_a_value = any(set(names) & set(found) for role, found in self.columns.roles.items() if role != "time")
        orders_differ = ranks[0] == ranks[1] and day_first.is_backwards != month_first.is_backwards
        if survey.first_ambiguous and day_first.known == month_first.known and (orders_differ or is_a_value):
            raise InputError(
                f"row {survey.first_ambiguous}: {names[0]} may have the day or the month first; "
                "give --date-order dmy or --date-order mdy"
            )
        return survey.times[self._reading]


def _may_end(rows: Rows) -> np.ndarray:
    """After each row but the last, whether a flag, a blank action or a falling step says that an episode ends."""
    ends = flagged_rows(rows)[:-1]
    if "action" in rows:
        ends |= np.isnan(rows["action"][:-1]).all(1)
    if "first" in rows:
        ends |= rows["first"][1:] > 0
    return ends | (np.diff(rows["step"]) < 0) if "step" in rows else ends


def _from_the_bottom(blocks: Iterable[Rows]) -> Iterator[Rows]:
    """The blocks wait in a temporary file, so that memory stays flat."""
    with tempfile.TemporaryFile() as file:
        places, mark = list[tuple[int, list[str]]](), np.nan
        for rows in blocks:
            # An episode that is named once is named in its top row, unless the file's top row has no name.
            if "episode" in rows and not np.isnan(mark if places else rows["episode"][0]):
                rows["episode"] = filled_down(np.append(mark, rows["episode"]))[1:]
                mark = rows["episode"][-1]
            places.append((file.tell(), list(rows)))
            for values in rows.values():
                np.save(file, values)
        for place, roles in reversed(places):
            file.seek(place)
            yield {role: np.load(file)[::-1] for role in roles}
