"""The names of an observation's and an action's numbers."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from pydantic import NonNegativeInt, PositiveFloat

from dreamray.core.errors import InputError, did_you_mean
from dreamray.core.settings import Settings

DAY = 86_400
UNITS = {"d": DAY, "h": 3600, "min": 60, "s": 1, "ms": 1e-3}
# The label that holds each frame's time, in a store whose names have a period.
TIME = "time"


class Names(Settings):
    """One for each raw number, in the order of the spaces."""

    obs: tuple[str, ...] = ()
    action: tuple[str, ...] = ()
    exogenous: tuple[NonNegativeInt, ...] = ()
    """The places in `obs` of what no action affects."""
    period: PositiveFloat | None = None
    """The time from one step to the next, if the episodes are stretches of one log."""
    is_dated: bool = False
    """Its times are seconds since 1970, on the log's own clock."""

    def duration(self, steps: float) -> str:
        if not self.period:
            return f"{steps:,.0f} steps"
        span = steps * self.period
        unit = next((name for name, size in UNITS.items() if span >= 2 * size or span == size), "ms")
        return f"{span / UNITS[unit]:,.4g} {unit}" if self.is_dated else f"{span:,.6g}"


def matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name.lower(), pattern.strip().lower().replace("[", "[[]"))


def named(names: Sequence[str], patterns: Sequence[str], option: str) -> list[str]:
    """In the order of the patterns, which may have a `*` and any letter case."""
    found = []
    for pattern in patterns:
        if not (matching := [pattern] if pattern in names else [name for name in names if matches(name, pattern)]):
            hint = did_you_mean(pattern, names, f"choose from {','.join(names):.300}")
            raise InputError(f"{option}: nothing is named {pattern!r}; {hint}")
        found += matching
    return found


def places_of(names: Sequence[str], patterns: Sequence[str], option: str) -> tuple[int, ...]:
    found = set(named(names, patterns, option))
    return tuple(place for place, name in enumerate(names) if name in found)
