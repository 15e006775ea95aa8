"""How good the agent is: against random play, its target, what the rewards allow, and its earlier rounds."""

import statistics
from dataclasses import dataclass
from typing import Literal

from dreamray.core.score import usual_spread
from dreamray.tools.report.figures import Figures
from dreamray.tools.report.wording import number

# These are shares of the way from random play: to the target, and to the most that the rewards seen allow.
_NEAR_TARGET, _NEAR_CEILING, _FAIR = 0.85, 0.8, 0.5
# These are shares of the span.
_LEAST_RISE, _LEAST_LEAD, _NEAR_IDLE = 0.1, 0.1, 0.1
_LEAST_ROUNDS = 3


@dataclass(frozen=True)
class Standing:
    figures: Figures

    @property
    def score(self) -> float:
        returns = self.figures.returns
        return returns.real.return_mean if returns.real else returns.dream

    @property
    def span(self) -> float:
        """From random play to the best that is known, in or out of the dream."""
        returns = self.figures.returns
        low = min(self.score, returns.dream) if self._floor is None else self._floor
        target = self.score if returns.target is None else returns.target
        high = max(returns.dream, self.score, returns.new_controller_dream.return_mean, target)
        return max(high - low, (returns.best_episode - low) / 2, 1e-9)

    @property
    def reaches_target(self) -> bool:
        return self._share_of(self.figures.returns.target) == 1

    @property
    def has_little_to_gain(self) -> bool:
        if (target := self.figures.returns.target) is not None:
            return (self._share_of(target) or 0) >= _NEAR_TARGET
        # Until a reward has been found, doing nothing is at the ceiling.
        return (self._share_of(self.figures.rewards.ceiling) or 0) >= _NEAR_CEILING and not self.is_poor

    @property
    def is_fair(self) -> bool:
        """It is halfway to the most that the rewards allow, or to the best episode if that is all there is to go by."""
        rewards = self.figures.rewards
        goes_by_episodes = rewards.idle_return is not None or self.trend == "level"
        marks = [rewards.ceiling, *[self.figures.returns.best_episode] * goes_by_episodes]
        return any((self._share_of(mark) or 0) >= _FAIR for mark in marks)

    @property
    def is_poor(self) -> bool:
        return self.is_like_random or self.is_idle

    @property
    def is_like_random(self) -> bool:
        real, random = self.figures.returns.real, self.figures.returns.random
        if real is None or random is None:
            return False
        return real.return_mean - random <= max(2 * real.error, _LEAST_LEAD * self.span)

    @property
    def is_idle(self) -> bool:
        returns, idle = self.figures.returns, self.figures.rewards.idle_return
        if idle is None or returns.real is None:
            return False
        return abs(self.score - idle) <= _NEAR_IDLE * abs(idle or self.figures.returns.best_episode)

    @property
    def rise(self) -> float | None:
        """Of the last third of the scored rounds over the best before them, less its error, as a share of the span."""
        scores = [record.selection for record in self.figures.rounds if record.selection]
        if len(scores) < _LEAST_ROUNDS:
            return None
        earlier, last = scores[: -(len(scores) // 3)], scores[-(len(scores) // 3) :]
        gain = statistics.fmean(score.return_mean for score in last) - max(score.return_mean for score in earlier)
        return (gain - usual_spread(scores) / sum(score.episodes for score in last) ** 0.5) / self.span

    @property
    def trend(self) -> Literal["rising", "level", "unknown"]:
        return "unknown" if self.rise is None else "rising" if self.rise > _LEAST_RISE else "level"

    def __str__(self) -> str:
        returns = self.figures.returns
        if not self.figures.has_controller:
            return "The run has no agent yet, so only the encoder and the dynamics model are judged."
        if returns.real is None:
            return f"The agent scores {number(returns.dream)} in its dream. No real episode has checked that."
        marks = {"random play scores": returns.random, "the target is": returns.target}
        beside = " and ".join(f"{name} {number(value)}" for name, value in marks.items() if value is not None)
        text = f"{self._opening()} scores {number(self.score)}{f', where {beside}' if beside else ''}."
        trend = {
            "rising": "It was still rising.",
            "level": "It had levelled off.",
            "unknown": "Too few rounds were scored to tell whether it was still rising.",
        }[self.trend]
        if returns.target is None and not self.is_poor:
            return f"{text} With no target_return to judge by, that score may still be poor. {trend}"
        return text if self.reaches_target else f"{text} {trend}"

    @property
    def _floor(self) -> float | None:
        """An agent that only stays out of harm's way has not come any of the way."""
        random, idle = self.figures.returns.random, self.figures.rewards.idle_return
        return random if random is None or idle is None else max(random, idle)

    def _share_of(self, mark: float | None) -> float | None:
        if self.figures.returns.real is None or mark is None:
            return None
        if self.score >= mark:
            return 1.0
        floor = self._floor
        return None if floor is None or floor >= mark else (self.score - floor) / (mark - floor)

    def _opening(self) -> str:
        returns = self.figures.returns
        share = self._share_of(returns.target)
        if share is not None and share >= _NEAR_TARGET:
            return "The agent reaches its target: it" if share >= 1 else "The agent is near its target: it"
        if self.is_idle:
            return "The agent earns what doing nothing would: it"
        if self.is_like_random:
            return "The agent is hardly better than random play, if at all: it"
        if share is not None:
            return f"The agent gets {max(0, share):.0%} of the way to its target: it"
        if returns.target is not None:
            return "The agent is below its target: it"
        return "The agent beats random play: it" if returns.random is not None else "The agent"
