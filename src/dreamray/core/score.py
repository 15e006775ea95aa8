"""The mean return of some episodes, and when one agent's beats another's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field, model_validator

from dreamray.core.settings import Settings

# Of a later agent: as much as one episode that is this many standard deviations better.
_HEAD_START = 3.0


class Score(Settings):
    return_mean: float
    return_sem: float | None
    """None for one episode, which has no spread."""
    episodes: int
    success_rate: float | None = Field(None, exclude_if=lambda rate: rate is None)
    """The share of episodes whose last `info["is_success"]` was true, if the env gives that."""

    @model_validator(mode="before")
    @classmethod
    def _one_episode_has_no_error(cls, values: Any) -> Any:
        return values | {"return_sem": None} if isinstance(values, dict) and values.get("episodes") == 1 else values

    @classmethod
    def of(cls, returns: np.ndarray, successes: Sequence[float] = ()) -> Score:
        sem = returns.std(ddof=1) / math.sqrt(len(returns)) if len(returns) > 1 else None
        rate = sum(successes) / len(returns) if successes else None
        return cls(return_mean=float(returns.mean()), return_sem=sem, episodes=len(returns), success_rate=rate)

    @property
    def error(self) -> float:
        """The standard error for rules that need a number, where one episode counts as it is."""
        return self.return_sem or 0.0

    def pooled(self, other: Score) -> Score:
        """As if of both scores' episodes."""
        count, both = self.episodes + other.episodes, (self, other)
        mean = sum(s.episodes * s.return_mean for s in both) / count
        squares = sum(s.episodes * ((s.episodes - 1) * s.error**2 + (s.return_mean - mean) ** 2) for s in both)
        rates = [s.episodes * s.success_rate / count for s in both if s.success_rate is not None]
        sem = math.sqrt(squares / (count - 1) / count)
        return Score(return_mean=mean, return_sem=sem, episodes=count, success_rate=sum(rates) if rates else None)

    def replaces(self, earlier: Score, guessed_spread: float = 0.0, usual: float = 0.0) -> bool:
        """Compares means less a standard error at one spread, so a few lucky episodes do not beat many.

        A later agent's model has seen more, which counts where both have too few episodes to tell. A few episodes that
        all went well say little about their spread, so it is at least half the `usual` one.
        """
        spread = max(
            earlier.error * math.sqrt(earlier.episodes), guessed_spread if earlier.episodes < 3 else 0, usual / 2
        )
        doubt = self.episodes**-0.5 - earlier.episodes**-0.5 - _HEAD_START / max(self.episodes, earlier.episodes)
        return self.return_mean - earlier.return_mean >= spread * doubt

    def __str__(self) -> str:
        digits = 1 if abs(self.return_mean) >= 10 else 3
        count = "in 1 episode" if self.episodes == 1 else f"+- {self.error:,.{digits}f} over {self.episodes:,} episodes"
        text = f"{self.return_mean:,.{digits}f} {count}"
        return text if self.success_rate is None else f"{text} ({self.success_rate:.0%} successes)"


def usual_spread(scores: Sequence[Score]) -> float:
    """The standard deviation of an episode's return around its own agent's mean."""
    squares = sum(score.error**2 * score.episodes * (score.episodes - 1) for score in scores)
    return math.sqrt(squares / max(1, sum(score.episodes - 1 for score in scores)))
