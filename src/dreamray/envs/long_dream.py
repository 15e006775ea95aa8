"""The expected return of a very long dream, from its beginning."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from dreamray.core.protocols import State, Step, World
from dreamray.envs.dream import Dream, LockstepDream

MOST_DREAMED_STEPS = 2000


def for_scoring(dream: Dream) -> World:
    return LockstepDream(dream) if dream.horizon <= MOST_DREAMED_STEPS else _Extrapolated(dream)


class _Extrapolated:
    """The last step dreamed also pays for the rest, at the mean reward and chance of ending of the later half."""

    def __init__(self, dream: Dream) -> None:
        self._beginning = LockstepDream(replace(dream, horizon=MOST_DREAMED_STEPS))
        self._steps_left = dream.horizon - MOST_DREAMED_STEPS

    def reset(self, seeds: Sequence[int]) -> State:
        self._steps = 0
        state = self._beginning.reset(seeds)
        return state | {"sums": state["rng_key"].new_zeros(len(seeds), 2, dtype=torch.float64)}

    def step(self, state: State, action: Tensor) -> Step:
        following, reward, p_end = self._beginning.step(state, action)
        self._steps, sums = self._steps + 1, state["sums"]
        if (counted := self._steps - MOST_DREAMED_STEPS // 2) > 0:
            sums = sums + torch.stack([reward, p_end], dim=1)
        if self._steps == MOST_DREAMED_STEPS:
            mean_reward, hazard = (sums / counted).unbind(1)
            lifetime = -torch.expm1(self._steps_left * torch.log1p(-hazard)) / hazard
            reward = reward + ((1 - p_end) * mean_reward * lifetime.nan_to_num(self._steps_left)).float()
        return Step(following | {"sums": sums}, reward, p_end)

    def stopped(self, state: State) -> Tensor:
        return self._beginning.stopped(state)
