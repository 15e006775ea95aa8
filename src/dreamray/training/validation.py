"""Keeping a controller from exploiting its dream, with a few real episodes during its training."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.base import Trainer
from dreamray.agents.tasks import Played, dream_returns
from dreamray.core.job import Metrics
from dreamray.core.score import Score
from dreamray.core.seeds import training_seed

TEMPERATURES = (0.8, 0.9, 1.0, 1.1, 1.2, 1.3)
_DREAM_EPISODES = 64

# Plays the same real episodes each time, with the given weights.
Check = Callable[[Tensor], Played]


class Validation:
    """Pauses a trainer `checks` times, evenly spaced and the last at its end, to play the real env.

    `weights` is the newest checkpoint that is not a standard error behind the best. Training ends early once the
    dream's return has risen since the best checkpoint and the real one has not.
    """

    def __init__(self, trainer: Trainer, check: Check, checks: int, last_start: float = math.inf) -> None:
        """No check begins after `last_start` real steps."""
        self._trainer, self._agent, self._check, self._checks = trainer, trainer.agent, check, checks
        self._last_start = last_start
        self._checkpoints: list[Tensor] = []
        self._returns: list[np.ndarray] = []
        self._checked_at, self.real_steps, self.drifted = 0, 0, False
        self.total = trainer.total

    @property
    def done(self) -> int:
        return self._trainer.done

    @property
    def finished(self) -> bool:
        return self.drifted or (self._trainer.finished and not self._is_due())

    @property
    def weights(self) -> Tensor:
        if not self._checkpoints:
            return self._agent.network.weights
        gains = np.array(self._returns) - self._returns[self._best()]
        return self._checkpoints[max(n for n, gain in enumerate(gains) if gain.mean() >= -_error(gain))]

    def update(self) -> Metrics:
        if not self._is_due():
            return self._trainer.update()
        weights = self._agent.network.weights.clone()
        played, dreamed = self._check(weights), self._dream(weights)
        if self._checkpoints:
            best = self._best()
            real, dream = played.returns - self._returns[best], dreamed - self._dream(self._checkpoints[best])
            apart = dream.mean() - real.mean() > 2 * math.hypot(_error(real), _error(dream))
            self.drifted = (
                bool(apart and real.mean() <= 0 and dream.mean() > 2 * _error(dream)) and not self._trainer.finished
            )
        self._checkpoints.append(weights)
        self._returns.append(played.returns)
        self._checked_at, self.real_steps = self.done, self.real_steps + played.steps
        if self._agent.config.dream.temperature == "auto":
            self._choose_temperature(weights, played.returns, dreamed)
        self._trainer.refresh()
        returns = {"real_return": float(played.returns.mean()), "dream_return": float(dreamed.mean())}
        return returns | {"temperature": self._agent.temperature}

    def state_dict(self) -> dict[str, Tensor]:
        saved = {"counts": torch.tensor([self._checked_at, self.real_steps, self.drifted])}
        if self._checkpoints:
            saved |= {"checkpoints": torch.stack(self._checkpoints), "returns": torch.tensor(np.array(self._returns))}
        return saved

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        self._checked_at, self.real_steps, self.drifted = saved["counts"].tolist()
        if "checkpoints" in saved:
            self._checkpoints, self._returns = (
                list(saved["checkpoints"].clone()),
                list(saved["returns"].clone().numpy()),
            )

    def _is_due(self) -> bool:
        passed, checked = (min(done, self.total) * self._checks // self.total for done in (self.done, self._checked_at))
        # One checkpoint alone leaves nothing to choose.
        has_choice = bool(self._checkpoints) or not self._trainer.finished
        return passed > checked and has_choice and self.real_steps <= self._last_start

    def _best(self) -> int:
        return max(range(len(self._returns)), key=lambda number: (self._returns[number].mean(), number))

    def _dream(self, weights: Tensor, **changes: float) -> np.ndarray:
        seeds = [training_seed("guard", episode) for episode in range(_DREAM_EPISODES)]
        return dream_returns(self._agent, seeds, weights, **changes)

    def _choose_temperature(self, weights: Tensor, real: np.ndarray, dreamed: np.ndarray) -> None:
        """One notch hotter if the dream flatters, or cooler if it is too hard, where that brings it nearer."""
        gap = dreamed.mean() - real.mean()
        notch = TEMPERATURES.index(self._agent.temperature) + (1 if gap > 0 else -1)
        if abs(gap) <= 2 * math.hypot(_error(real), _error(dreamed)) or not 0 <= notch < len(TEMPERATURES):
            return
        other = self._dream(weights, temperature=TEMPERATURES[notch])
        if abs(other.mean() - real.mean()) < abs(gap) - _error(other - dreamed):
            self._agent.chosen_temperature.fill_(TEMPERATURES[notch])


def _error(values: np.ndarray) -> float:
    return Score.of(values).error
