"""Telling a failure from a time limit where an env sets `terminated` and `truncated` together."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from dreamray.core.episode import Episode

# Fewer episodes of one length may be chance.
LEAST_REPEATS = 3


def undeclared_limit(lengths: Counter[int]) -> int | None:
    """The longest length, if it recurs as only a time limit makes it."""
    longest = max(lengths, default=0)
    return longest if lengths[longest] >= LEAST_REPEATS else None


def under_limit(episodes: Iterable[Episode], limit: int | None) -> list[Episode]:
    """An episode that ended with both flags was truncated if it is as long as the limit, and else terminated."""
    return [
        replace(e, ending="truncated" if len(e) == limit else "terminated") if e.both_flags else e for e in episodes
    ]
