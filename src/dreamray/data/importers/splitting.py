"""From a stream of rows to whole episodes. This is the one place that shifts actions or endings in time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from dreamray.core.episode import Ending
from dreamray.core.errors import InputError
from dreamray.data.importers.columns import Rows
from dreamray.data.importers.options import LogOptions
from dreamray.data.importers.times import falls

# A longer episode is stored in pieces, so that memory stays flat.
MAX_EPISODE_BYTES = 2**27
ENDINGS: tuple[Ending, ...] = ("cut", "terminated", "truncated")
_FLAGS = ("terminated", "truncated", "done")


@dataclass(frozen=True)
class Episodes:
    """Each has `steps` rows from its first. If it `has_last_row`, one more holds its last observation."""

    rows: Rows
    firsts: np.ndarray
    steps: np.ndarray
    has_last_row: np.ndarray
    endings: np.ndarray  # places in ENDINGS
    both_flags: np.ndarray  # as in Episode
    dropped: int  # rows, at gaps

    @property
    def acting(self) -> np.ndarray:
        """The rows that are steps."""
        return np.arange(self.steps.sum()) + np.repeat(self.firsts - (self.steps.cumsum() - self.steps), self.steps)


class Splitter:
    """For one file."""

    def __init__(self, options: LogOptions) -> None:
        self._options = options
        self._stride: float | None = None
        self._first_time: float | None = None
        self._names: list[np.ndarray] = []  # of each episode: its mark, its first row, and whether a flag ended it

    def split(self, blocks: Iterable[Rows]) -> Iterator[Episodes]:
        waiting: Rows = {}
        fresh: list[Rows] = []
        for block in chain(blocks, [None]):
            fresh += [block] if block else []
            # Waiting rows are looked at again only once as many have come, so that a long episode stays linear.
            if not fresh or (block and sum(map(_count, fresh)) < _count(waiting)):
                continue
            rows, fresh = _joined([waiting, *fresh]), []
            ends = self._ends(rows)
            done = np.flatnonzero(ends)[-1] + 1 if ends.any() else 0
            waiting = _part(rows, slice(done, None))
            if done:
                yield self._episodes(_part(rows, slice(done)), ends[:done])
            elif len(ends) > 3 and sum(values.nbytes for values in rows.values()) > MAX_EPISODE_BYTES:
                waiting = _part(rows, slice(-3, None))
                yield self._episodes(_part(rows, slice(-2)), ends[:-2], goes_on=True)
        if waiting:
            yield self._episodes(waiting, self._ends(waiting))
        self._refuse_interleaving()

    def _ends(self, rows: Rows) -> np.ndarray:
        """The rows after which an episode begins."""
        if "episode" in rows:
            # A blank belongs to the episode above, as in a spreadsheet that names each once.
            marks = np.nan_to_num(filled_down(rows["episode"]))
            ends = _next(marks) != marks
        else:
            flagged, blank = flagged_rows(rows), self._is_blank(rows)
            ends = np.where(blank, flagged | _previous(flagged), flagged & ~_next(blank))
            if "step" in rows:
                ends |= _next(rows["step"]) <= np.minimum(rows["step"], 1)
            elif "time" in rows:
                self._first_time = float(rows["time"][0]) if self._first_time is None else self._first_time
                ends |= _time_falls(rows) & (_next(rows["time"]) == self._first_time)
        if "first" in rows:
            ends |= _next(rows["first"]) > 0
        ends[-1] = False
        return ends

    def _is_blank(self, rows: Rows) -> np.ndarray:
        """Holding an observation and no step."""
        if "action" not in rows or self._options.layout not in (None, "steps"):
            return np.zeros(len(rows["row"]), bool)
        return np.isnan(rows["action"]).all(1) & np.isnan(rows.get("reward", np.nan))

    def _episodes(self, rows: Rows, ends: np.ndarray, goes_on: bool = False) -> Episodes:
        layout, ends = self._options.layout or "steps", np.append(ends[:-1], True)
        if layout == "dreamer":
            rows = rows | {role: np.roll(rows[role], -1, axis=0) for role in ("action", "reward") if role in rows}
        only_ends = ends & self._is_blank(rows) if layout == "steps" else ends.copy()
        only_ends[-1] |= goes_on
        flags: Rows = {role: rows[role] > 0 for role in _FLAGS if role in rows}
        flags = {role: (flag | _next(flag & only_ends) & ~ends) & ~only_ends for role, flag in flags.items()}
        flagged = np.any([np.zeros_like(ends), *flags.values()], axis=0)
        if "episode" in rows and not goes_on:
            firsts = np.flatnonzero(np.roll(ends, 1))
            was_flagged = np.logical_or.reduceat(flagged, firsts)
            self._names.append(np.stack([rows["episode"][firsts], rows["row"][firsts], was_flagged]))
        broken, jumps = self._gaps(rows, ends, only_ends, flagged)
        kept = np.flatnonzero(~broken)
        lasts = np.flatnonzero(((ends | jumps | _next(broken)) & ~broken)[kept])
        firsts, lasts = kept[np.append(0, lasts + 1)[:-1]], kept[lasts]
        steps = lasts + 1 - firsts - only_ends[lasts]
        firsts, steps, has_last_row = firsts[steps > 0], steps[steps > 0], only_ends[lasts][steps > 0]
        last_steps = firsts + steps - 1
        last_flags = {role: flag[last_steps] for role, flag in flags.items()}
        endings, both_flags = self._endings(last_flags, steps, rows["row"][last_steps])
        return Episodes(rows, firsts, steps, has_last_row, endings, both_flags, int(broken.sum()))

    def _gaps(self, rows: Rows, ends: np.ndarray, only_ends: np.ndarray, flagged: np.ndarray) -> tuple[np.ndarray, ...]:
        """The rows that cannot be used, and those that the next row does not follow from."""
        split = "--gaps split, which ends the episode there"
        broken = {
            f"{_role(r)} is blank, NaN or infinite; give {split}": _is_bad(v)
            for r, v in rows.items()
            if r[:4] == "obs:"
        }
        for role in rows.keys() & {"action", "reward", *_FLAGS}:
            other = " or --layout dreamer, if each row's action led to its observation" if role == "action" else ""
            broken[f"the {role} is blank, NaN or infinite; give {split}{other}"] = _is_bad(rows[role]) & ~only_ends
        jumps = {f"the episode ends here, yet its rows go on; give {split}": flagged & ~_next(only_ends)}
        if "step" in rows and not ends.all():
            strides = _next(rows["step"]) - rows["step"]
            self._stride = self._stride or float(np.median(np.nan_to_num(strides[~ends], nan=1)))
            astray = (abs(strides - self._stride) > abs(self._stride) / 2) | (strides <= 0)
            jumps[f"the next row's step does not follow this one's; give {split}, or --step none"] = astray
        if "time" in rows:
            cause = "time goes back after this row, within an episode; sort the rows by episode and time"
            jumps[f"{cause}, or give {split}, or --time none"] = _time_falls(rows)
        for role, values in rows.items():
            if role.startswith("next:"):
                after = _next(rows[f"obs:{role[5:]}"])
                same = np.isclose(values, after, 1e-4, 1e-6) if values.dtype.kind == "f" else values == after
                cause = f"{_role(role)} differs from the next row's; give {split}, or --next-obs none"
                jumps[cause] = ~same.reshape(len(same), -1).all(1) & ~_is_bad(values) & ~_is_bad(after)
        jumps = {cause: where & ~ends for cause, where in jumps.items()}
        faults = [(where.argmax(), cause) for cause, where in (broken | jumps).items() if where.any()]
        if faults and self._options.gaps == "refuse":
            place, cause = min(faults)
            raise InputError(f"row {rows['row'][place]}: {cause}")
        return np.any(list(broken.values()), axis=0), np.any(list(jumps.values()), axis=0)

    def _endings(self, flags: dict[str, np.ndarray], steps: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
        options, never = self._options, np.zeros(len(steps), bool)
        terminated, truncated, done = (flags.get(role, never) for role in _FLAGS)
        if list(flags) == ["done"] and done.any() and not (options.done_means or options.time_limit):
            raise InputError(
                f"row {numbers[done.argmax()]}: done may mean a true ending or a time limit; give --done-means "
                "terminated, --done-means truncated, or --time-limit STEPS if it is both"
            )
        if "terminated" in flags or ("truncated" not in flags and options.done_means == "truncated"):
            truncated = truncated | (done & ~terminated)
        at_limit = steps >= (options.time_limit or np.inf)
        both = terminated & truncated & ~at_limit
        return np.where((truncated & ~both) | at_limit, 2, terminated | done), both

    def _refuse_interleaving(self) -> None:
        if not self._names or self._options.gaps == "split":
            return
        marks, numbers, flagged = np.concatenate(self._names, axis=1)
        order = np.argsort(marks, kind="stable")
        if len(resumed := order[1:][(np.diff(marks[order]) == 0) & (flagged[order[:-1]] == 0)]):
            raise InputError(
                f"row {int(numbers[resumed].min())}: an episode goes on after the rows of another; sort the rows by "
                "episode, or give --gaps split if it is a new one"
            )


def _joined(blocks: list[Rows]) -> Rows:
    first, *others = filter(None, blocks)
    for block in others:
        if any(first[role].shape[1:] != block[role].shape[1:] for role in first):
            raise InputError(f"from about row {block['row'][0]} on, a cell's list has another length; mend it")
    return {role: np.concatenate([first[role], *(block[role] for block in others)]) for role in first}


def _count(rows: Rows) -> int:
    return len(rows.get("row", ()))


def _part(rows: Rows, which: slice) -> Rows:
    return {role: values[which] for role, values in rows.items()}


def _next(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[1:], np.zeros_like(values[:1])])


def _previous(values: np.ndarray) -> np.ndarray:
    return _next(values[::-1])[::-1]


def filled_down(values: np.ndarray) -> np.ndarray:
    """A NaN takes the value above it."""
    return values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))]


def _time_falls(rows: Rows) -> np.ndarray:
    time = filled_down(rows["time"])
    return np.append(falls(time[:-1], time[1:], rows["spelled"][1:]), False)


def flagged_rows(rows: Rows) -> np.ndarray:
    return np.any([np.zeros(len(rows["row"]), bool), *(rows[role] > 0 for role in _FLAGS if role in rows)], axis=0)


def _is_bad(values: np.ndarray) -> np.ndarray:
    """Models compute in float32, so what overflows that is infinite too."""
    if values.dtype.kind != "f":
        return np.zeros(len(values), bool)
    return np.logical_not((abs(values) <= np.finfo(np.float32).max).reshape(len(values), -1).all(1))


def _role(role: str) -> str:
    kind, _, key = role.partition(":")
    return f"the {'next ' if kind == 'next' else ''}observation{'' if key == 'obs' else f' {key}'}"
