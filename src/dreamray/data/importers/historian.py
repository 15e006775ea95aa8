"""One long log with times and no episodes, as stretches of evenly spaced steps."""

import re
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import numpy as np

from dreamray.core.episode import Episode
from dreamray.core.errors import InputError
from dreamray.core.names import DAY, TIME, UNITS, Names, named
from dreamray.core.spaces import ONLY_KEY, EnvSpec
from dreamray.data.importers.columns import Columns
from dreamray.data.importers.flat import files_in, naming, to_episodes
from dreamray.data.importers.options import NONE, LogOptions
from dreamray.data.importers.resampling import Series, find_period, resample
from dreamray.data.importers.sheets import open_sheet
from dreamray.data.importers.spaces import chosen_spaces, guess_observation_space
from dreamray.data.importers.splitting import Episodes
from dreamray.data.importers.summer_time import SummerTime
from dreamray.data.importers.tags import LongForm, Samples
from dreamray.data.importers.times import LEAST_UNIX_TIME, as_date
from dreamray.envs.wording import Line

_OF_EPISODES = {"episode", "step", "first", "terminated", "truncated", "done", "next_obs"}
# Spreadsheets count days from 1899, and these are of the years 1970 to 2100.
_SPREADSHEET_DAYS = (25_569, 73_051)
_MOST_UNTIMED_SHARE = 0.05


class Historian:
    """`stored` are the names and episodes of a store that the log is added to, whose times are left out."""

    dropped = totals = 0
    reversed_files: tuple[str, ...] = ()

    @classmethod
    def find(cls, places: list[Path], options: LogOptions, stored: tuple[Names, list[Episode]]) -> Historian | None:
        """None unless the logs are tables with `--time`, in which nothing marks episodes."""
        files = [file for place in places for file in files_in(place)]
        is_plain = not (options.layout or options.time_limit or any(f.suffix.lower() == ".npz" for f in files))
        if (options.time or NONE).lower() == NONE or not is_plain:
            return None
        sheets, forms, offered = {}, {}, {}
        for file in files:
            with naming(file):
                sheets[file] = sheet = open_sheet(file, options)
                forms[file] = form = LongForm.find(sheet.header.names, options)
                timed = named(sheet.header.names, str(options.time).split(","), "--time")
                offered[file] = [*timed, *form.tags(sheet)] if form else sheet.header.names
        with naming(files[0]):
            names = list(dict.fromkeys(name for own in offered.values() for name in own))
            columns = Columns.find(names if files[1:] else offered[files[0]], options)
        if columns.roles.keys() & _OF_EPISODES:
            return None
        samples = Samples(columns.roles["time"])
        for file, sheet in sheets.items():
            with naming(file):
                if missing := [n for n in samples.time_names if n not in sheet.header.names]:
                    raise InputError(f"it has no column {missing[0]!r}, as {files[0].name} has; rename it")
                samples.read(sheet, forms[file], [name for name in columns.of_values if name in offered[file]])
        with naming(files[0] if len(files) == 1 else files[0].parent):
            return None if _starts_again(samples) else cls(columns, samples, options, *stored)

    def __init__(
        self, columns: Columns, samples: Samples, options: LogOptions, stored: Names, earlier: list[Episode]
    ) -> None:
        self.columns, self._counts = columns, {"untimed": samples.untimed_rows, "repeated": 0}
        series = self._in_order(samples)
        steps = [series[name].filled() for role in ("obs", "action") for name in columns.roles.get(role, [])]
        period = _seconds(options.period) if options.period else stored.period or find_period(steps)
        self._grid = grid = resample(series, columns.roles.get("action", []) + columns.roles.get("reward", []), period)
        self.period, self._times = period, self._summer.on_the_clock(grid.times)
        self._rows = columns.gather(grid.columns, np.arange(len(grid.times)))
        self._rows |= {"row": self._times, f"label:{TIME}": self._times[:, None]}
        if self.is_dated:
            self._rows["row"] = as_date(self._times)
        self._part = self._split(earlier)

    @property
    def notes(self) -> list[Line]:
        grid, counts, names = self._grid, self._counts, Names(period=self.period, is_dated=self.is_dated)
        first, last = self._rows["row"][[0, -1]]
        lost = (grid.times[-1] - grid.times[0]) / self.period + 1 - len(grid.times)
        blanks = sum(int(np.isnan(values).sum()) for name, values in grid.columns.items() if name in self._needed)
        lines = {
            "period": names.duration(1) + ", resampled from uneven times" * grid.is_uneven,
            "time": f"{first} to {last}".replace("T", " "),
            "outages": f"{grid.firsts.sum() - 1:,}" + f", {names.duration(lost)} in all" * bool(lost > 0.5),
            "blank cells": f"{blanks:,}",
            "repeated rows": counts["repeated"] and f"{counts['repeated']:,}; the last of each is kept",
            "without a time": counts["untimed"] and f"{counts['untimed']:,} row(s) dropped",
            "stored already": counts["stored"] and f"{counts['stored']:,} row(s) left out",
            "summer time": (changes := len(self._summer.skipped + self._summer.doubled)) and f"{changes} change(s)",
        }
        return [(title, text) for title, text in lines.items() if isinstance(text, str)]

    def spaces(self, observation: gym.Space | str | None, action: gym.Space | str | None) -> tuple[gym.Space, ...]:
        guessed = guess_observation_space({ONLY_KEY: self._rows[f"obs:{ONLY_KEY}"]})
        logged = self._rows.get("action")
        return chosen_spaces(
            observation, action, guessed, logged, [] if logged is None else [logged[self._part.acting]]
        )

    def episodes(self, spec: EnvSpec) -> Iterator[list[Episode]]:
        if len(self._part.steps):
            yield to_episodes(self._part, spec)

    @property
    def _needed(self) -> list[str]:
        return [name for role in ("obs", "action", "reward") for name in self.columns.roles.get(role, [])]

    def _in_order(self, samples: Samples) -> dict[str, Series]:
        every = np.concatenate([np.empty((0, 2)), *(times for parts in samples.parts.values() for times, _ in parts)])
        rows = max((sum(len(values) for _, values in parts) for parts in samples.parts.values()), default=0)
        if samples.untimed_rows > max(1, _MOST_UNTIMED_SHARE * rows) or not rows:
            raise InputError(
                f"--time: {samples.untimed_rows:,} row(s) have no date or number in {samples.time_names[0]}, and "
                f"{rows:,} have; mend them, or give --date-order"
            )
        # The wrong one of day first and month first fails on some dates, or spreads a week over months.
        reading = min((0, 1), key=lambda way: (np.isnan(every[:, way]).sum(), np.ptp(np.nan_to_num(every[:, way]))))
        every = np.sort(every[np.isfinite(every[:, reading]), reading])
        unit, zero, self.is_dated = _unit(every, samples.is_spelled)
        self._summer, series = SummerTime.find(every) if samples.is_spelled else SummerTime(), {}
        for name in self.columns.of_values:
            is_time = name in samples.time_names
            parts = [_oldest_first(t[:, reading], t[:, reading] if is_time else v) for t, v in samples.parts[name]]
            times, values = map(np.concatenate, zip(np.empty((2, 0)), *parts, strict=True))
            times = self._summer.elapsed(((times - zero) * unit).round(3 if unit == DAY else 9))
            # Of the rows of one time, the last one that has a value counts.
            order = np.lexsort((np.isfinite(values), times))
            kept = order[np.diff(times[order], append=np.inf) > 0]
            self._counts["repeated"] = max(self._counts["repeated"], len(order) - len(kept))
            series[name] = Series(times[kept], np.where(abs(values[kept]) < np.finfo("f").max, values[kept], np.nan))
            if name in self._needed and np.isnan(series[name].values).all():
                raise InputError(f"{name} holds no number; leave it out")
        return series

    def _split(self, earlier: list[Episode]) -> Episodes:
        """A row with a blank observation is lost, and one with a blank action only ends the step before it."""
        rows, is_stored = self._rows, np.zeros(len(self._times), bool)
        if earlier:
            known = np.sort(np.concatenate([episode.labels[TIME][:-1, 0] for episode in earlier]))
            before, after = (known.searchsorted(self._times + side * self.period / 2) for side in (-1, 1))
            is_stored = after > before
        self._counts["stored"] = int(is_stored.sum())
        is_seen = np.isfinite(rows[f"obs:{ONLY_KEY}"]).all(1)
        acted = [
            np.isfinite(rows[role]).reshape(len(is_seen), -1).all(1) for role in ("action", "reward") if role in rows
        ]
        is_step = np.all([is_seen, ~is_stored, *acted], axis=0)
        has_next = np.append(is_seen[1:] & ~self._grid.firsts[1:], False)
        goes_on = is_step & has_next & np.roll(is_step, -1)
        firsts, lasts = np.flatnonzero(is_step & ~np.roll(goes_on, 1)), np.flatnonzero(is_step & ~goes_on)
        cut = np.zeros(len(firsts), int)
        return Episodes(rows, firsts, lasts + 1 - firsts, has_next[lasts], cut, cut > 0, 0)


def _starts_again(samples: Samples) -> bool:
    """Times that are no dates, and that go back to the first one, are those of episodes."""
    firsts = [times[:, 0] for parts in list(samples.parts.values())[:1] for times, _ in parts if len(times)]
    times = np.concatenate([np.empty(0), *firsts])
    is_first = times == times[:1]
    return bool(len(times) and times[0] < LEAST_UNIX_TIME and (is_first[1:] & ~is_first[:-1]).any())


def _oldest_first(times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    times, values = times[np.isfinite(times)], values[np.isfinite(times)]
    return (times[::-1], values[::-1]) if np.sign(np.diff(times)).sum() < 0 else (times, values)


def _unit(times: np.ndarray, is_spelled: bool) -> tuple[float, float, bool]:
    """The seconds in one of these times, the one at which 1970 began, and whether they are dates at all."""
    if is_spelled:
        return 1, 0, True
    if times[0] >= LEAST_UNIX_TIME:
        return 1e-3 ** max(0, (np.log10(times[0]) - 8) // 3), 0, True
    if (
        _SPREADSHEET_DAYS[0] < times[0] < times[-1] < _SPREADSHEET_DAYS[1]
        and np.median(np.diff(np.unique(times))) < 0.05
    ):
        return DAY, _SPREADSHEET_DAYS[0], True
    return 1, 0, False


def _seconds(text: str) -> float:
    match = re.fullmatch(r"(\d*\.?\d+) ?(ms|s|min|h|d)?(?:ec|econd|ute|our|ay)?s?", text.strip().lower())
    if not (match and float(match[1])):
        raise InputError(f"--period cannot be {text!r:.80}; give one like 30s, 15min or 1h")
    return float(match[1]) * UNITS[match[2] or "s"]
