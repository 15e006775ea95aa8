"""From columns that were sampled at any times to rows that are one period apart."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dreamray.core.errors import InputError

MAX_CELLS = 200_000_000
_ROUND_PERIODS = np.array([1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30]) * np.array([[1e-3], [1e-2], [0.1], [1], [60], [3600]])
# In periods: a sample this near to a row's time is that row's, and no value is bridged over a wait this long.
_JITTER, _LONG_WAIT = 0.2, 1.9
# A column is sampled evenly if this share of its waits are about the usual one, or a multiple of that.
_EVEN_SHARE = 0.8
_MOST_CHOICES = 32


class Series(NamedTuple):
    """Oldest first, with no time twice. A blank is NaN."""

    times: np.ndarray
    values: np.ndarray

    def filled(self) -> Series:
        return Series(*(part[np.isfinite(self.values)] for part in self))

    @property
    def usual_wait(self) -> float:
        return float(np.median(np.diff(self.times))) if len(self.times) > 1 else np.inf


@dataclass(frozen=True)
class Grid:
    period: float
    times: np.ndarray
    firsts: np.ndarray  # flags of the rows after an outage, and of the very first
    columns: dict[str, np.ndarray]
    is_uneven: bool


def find_period(columns: Collection[Series]) -> float:
    """That of the columns that are sampled most often, as a round number if it is near one."""
    waits = np.array([series.usual_wait for series in columns])
    if np.isinf(waits.min()):
        raise InputError("it has only one time, so there is no step; check --time")
    period = float(np.median(waits[waits <= max(np.sort(waits)[(len(waits) - 1) // 2], 1.5 * waits.min())]))
    nearest = float(_ROUND_PERIODS.flat[abs(np.log(_ROUND_PERIODS / period)).argmin()])
    return nearest if abs(nearest / period - 1) < 0.05 else float(f"{period:.6g}")


def resample(columns: Mapping[str, Series], held: Collection[str], period: float) -> Grid:
    """A `held` column, such as an action, lasts until its next sample. A row has its mean over the step."""
    every = np.unique(np.concatenate([series.times for series in columns.values()]))
    usual = max(period, min(series.usual_wait for series in columns.values()))
    turn = np.exp(2j * np.pi * (every - every[0]) / period).mean()
    # Stamps that lag a round time by a moment belong to that time.
    origin = every[0] + np.angle(turn) / (2 * np.pi) * period * (abs(turn) > 0.5)
    is_round = abs(origin / period - round(origin / period)) < _JITTER or abs(turn) <= 0.5
    origin = round(origin / period) * period if is_round else origin
    places = (every - origin) / period
    is_even = np.mean(abs(places - places.round()) < _JITTER) >= _EVEN_SHARE

    def in_periods(times: np.ndarray) -> np.ndarray:
        places = (times - origin) / period
        return np.where(abs(places - places.round()) < (_JITTER if is_even else 1e-6), places.round(), places)

    places = in_periods(every)
    breaks = np.flatnonzero(np.diff(places) >= _LONG_WAIT * usual / period)
    starts, stops = np.ceil(places[np.append(0, breaks + 1)]), np.floor(places[np.append(breaks, -1)])
    counts = (stops - starts + 1).astype(np.int64)
    if counts.sum() * len(columns) > MAX_CELLS:
        raise InputError(f"it would have over {MAX_CELLS:,} values, the limit; give a longer --period")
    within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    rows, sampled = np.repeat(starts, counts) + within, {}
    for name, series in columns.items():
        placed = Series(in_periods(series.times), series.values)
        sampled[name] = _at(placed, rows, name in held)
    return Grid(period, origin + rows * period, within == 0, sampled, not is_even)


def _at(series: Series, rows: np.ndarray, is_held: bool) -> np.ndarray:
    """All times are in periods."""
    times, values = filled = series.filled()
    if not len(times):
        return np.full(len(rows), np.nan)
    before = (times.searchsorted(rows, side="right") - 1).clip(0)
    age, waits = rows - times[before], np.diff(times, append=np.inf)
    usual = filled.usual_wait
    # A historian stores some tags only when they change, and leaves the rows between them out or blank.
    is_on_change = np.mean(waits[:-1] < _LONG_WAIT * max(1, usual)) < _EVEN_SHARE if len(times) > 1 else False
    is_slow = is_on_change or usual >= _LONG_WAIT
    is_known = (age >= 0) & ((age == 0) | (waits[before] < _LONG_WAIT * max(1, usual)))
    if is_slow:
        is_known = (age >= 0) & (is_on_change | (age < usual + _JITTER))
    if is_held:
        is_choice = len(np.unique(values)) <= _MOST_CHOICES and not (values % 1).any()
        sampled = values[before] if is_choice else _means(filled, rows, before)
    else:
        sampled = values[before] if is_slow else np.interp(rows, times, values)
    return np.where(is_known, sampled, np.nan)


def _means(series: Series, rows: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Over each row's step. It is exact where no sample falls within the step."""
    times, values = np.append(series.times, series.times[-1] + 1), series.values
    sums = np.append(0, (np.diff(times) * (values - values[0])).cumsum())
    means = np.interp(rows + 1, times, sums) - np.interp(rows, times, sums) + values[0]
    return np.where(times[before + 1] >= rows + 1, values[before], means)
