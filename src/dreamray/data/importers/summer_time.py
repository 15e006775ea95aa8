"""Undoing the changes to and from summer time in times that name no zone.

A change is believed only where a whole hour is missing or doubled, early on a Sunday on which clocks do change.
"""

from dataclasses import dataclass

import numpy as np

from dreamray.core.names import DAY
from dreamray.data.importers.times import HOUR

# The month, and the first day of the week that holds the Sunday: Europe, North America, Australia and New Zealand.
_FORWARD, _BACK = ((3, 25), (3, 8), (10, 1), (9, 24)), ((10, 25), (11, 1), (4, 1))


@dataclass(frozen=True)
class SummerTime:
    """The starts of the hours, on the log's clock, that never were and that came twice."""

    skipped: tuple[float, ...] = ()
    doubled: tuple[float, ...] = ()

    @classmethod
    def find(cls, times: np.ndarray) -> SummerTime:
        """From the times of all cells, sorted."""
        skipped, doubled = [], []
        for year in np.unique(times.astype("datetime64[s]").astype("datetime64[Y]")):
            for hour in _early_hours(year, _FORWARD):
                before, within, after = np.diff(times.searchsorted(hour + HOUR * np.arange(-1, 3)))
                skipped += [hour] * bool(not within and 0 < before <= 1.25 * after <= 1.25**2 * before)
            for hour in _early_hours(year, _BACK):
                before, within, after = np.diff(times.searchsorted(hour + HOUR * np.arange(-1, 3)))
                doubled += [hour] * bool(before and after and within >= 1.6 * max(before, after))
        return cls(tuple(skipped), tuple(doubled))

    def elapsed(self, times: np.ndarray) -> np.ndarray:
        """On a clock that never changes, for one column's times in the order of its rows, oldest first."""
        hours = -np.searchsorted(np.sort(self.skipped), times)
        for hour in self.doubled:
            hours[times >= hour + HOUR] += 1
            within = np.flatnonzero((times >= hour) & (times < hour + HOUR))
            steps = np.diff(times[within], prepend=-np.inf)
            # Rows that were sorted by their time have the two passes mixed.
            hours[within] += (steps < 0).cumsum() > 0 if (steps < 0).any() else steps == 0
        return times + hours * HOUR

    def on_the_clock(self, elapsed: np.ndarray) -> np.ndarray:
        times = elapsed.copy()
        for hour in sorted(self.skipped + self.doubled):
            shift = HOUR if hour in self.skipped else -HOUR
            times[times >= hour - min(shift, 0)] += shift
        return times


def _early_hours(year: np.datetime64, weeks: tuple[tuple[int, int], ...]) -> list[float]:
    days = [np.datetime64(f"{year}-{month:02}-{day:02}") for month, day in weeks]
    sundays = np.busday_offset(days, 0, roll="forward", weekmask="Sun").astype(np.int64).tolist()
    return [sunday * DAY + hour * HOUR for sunday in sundays for hour in (1, 2, 3)]
