"""The mean return of some episodes, and when one agent's beats another's."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from dreamray.core.settings import Settings

# Of a later agent: as much as one episode that is this many standard deviations better.
_HEAD_START = 3.0


class Score(Settings):
    return_mean: float
    return_sem: float
    episodes: int
    success_rate: float | None = Field(None, exclude_if=lambda rate: rate is None)
    """The share of episodes whose last `info["is_success"]` was true, if the env gives that."""

    @classmethod
    def of(cls, returns: np.ndarray, successes: Sequence[float] = ()) -> Score:
        sem = returns.std(ddof=1) / math.sqrt(len(returns)) if len(returns) > 1 else 0.0
        rate = sum(successes) / len(returns) if successes else None
        return cls(return_mean=float(returns.mean()), return_sem=float(sem), episodes=len(returns), success_rate=rate)

    def replaces(self, earlier: Score, guessed_spread: float = 0.0) -> bool:
        """Compares means less a standard error at one spread, so a few lucky episodes do not beat many.

        A later agent's model has seen more, which counts where both have too few episodes to tell.
        """
        spread = max(earlier.return_sem * math.sqrt(earlier.episodes), guessed_spread if earlier.episodes < 3 else 0)
        doubt = self.episodes**-0.5 - earlier.episodes**-0.5 - _HEAD_START / max(self.episodes, earlier.episodes)
        return self.return_mean - earlier.return_mean >= spread * doubt

    def __str__(self) -> str:
        digits = 1 if abs(self.return_mean) >= 10 else 3
        text = f"{self.return_mean:,.{digits}f} +- {self.return_sem:,.{digits}f} over {self.episodes:,} episodes"
        return text if self.success_rate is None else f"{text} ({self.success_rate:.0%} successes)"
