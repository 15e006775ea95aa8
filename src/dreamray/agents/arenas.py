"""Where a gradient-trained controller plays: the dream or the real env, as a vector env of C's own inputs."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from dreamray.agents.bundle import Bundle
from dreamray.core.errors import InputError, RunError
from dreamray.core.protocols import State, Step, World
from dreamray.core.spaces import BoxSpec, DiscreteSpec
from dreamray.core.tensor_file import under_prefix
from dreamray.envs.gym_world import WorldVectorEnv, WorldView
from dreamray.envs.pool import EnvPool
from dreamray.envs.real import RealWorld

Played = TypeVar("Played")


def arena(bundle: Bundle, world: World, rows: int) -> WorldVectorEnv:
    """Observations are standardised features. Actions count from 0, or lie in [-1, 1]."""
    space = gym.spaces.Box(-np.inf, np.inf, (bundle.dynamics.feature_size,), np.float32)
    view = WorldView(space, lambda state: bundle.controller.standardise(bundle.dynamics.features(state)).numpy())
    action = bundle.blueprint.spec.action
    if isinstance(action, DiscreteSpec):
        return WorldVectorEnv(world, view, DiscreteSpec(size=action.size), rows)
    return WorldVectorEnv(world, view, BoxSpec(shape=(action.size,), dtype="float32", low=(-1,), high=(1,)), rows)


class PerceivedWorld:
    """Real envs whose state is M's.

    It stands still once it `ran_dry` of its allowance of raw steps, or after a `failure`, which the library that
    steps it would otherwise hide. Its owner must look at both, and throw away what was learned meanwhile.
    """

    def __init__(self, bundle: Bundle, pool: EnvPool, allowance: int | None) -> None:
        self.allowance, self.ran_dry = allowance, False
        self.failure: InputError | RunError | None = None
        self._bundle, self._pool, self._real = bundle, pool, RealWorld(pool, bundle.blueprint.spec)

    @property
    def real_steps(self) -> int:
        return self._real.real_steps

    def reset(self, seeds: Sequence[int]) -> State:
        if real := self._attempt(lambda: self._real.reset(seeds)):
            return {"game": real["game"], "luck": real["luck"], **self._bundle.dynamics.start(self._code(real))}
        nothing = torch.zeros(len(seeds), self._bundle.codec.code_size)
        return {"game": nothing[:, 0].long(), "luck": nothing[:, 0].long(), **self._bundle.dynamics.start(nothing)}

    def step(self, state: State, action: Tensor) -> Step:
        most = len(action) * self._pool.config.action_repeat
        self.ran_dry |= self.allowance is not None and self.real_steps + most > self.allowance
        if not (played := self._attempt(lambda: self._real.step(state, action))):
            return Step(state, torch.zeros(len(action)), torch.zeros(len(action)))
        real, reward, p_end = played
        belief = self._bundle.dynamics.observe(state, action, self._code(real))
        return Step({"game": real["game"], "luck": real["luck"], **belief}, reward, p_end)

    def stopped(self, state: State) -> Tensor:
        return torch.zeros_like(state["game"], dtype=torch.bool) if self._stands_still else self._real.stopped(state)

    @property
    def _stands_still(self) -> bool:
        return self.ran_dry or self.failure is not None

    def _attempt(self, play: Callable[[], Played]) -> Played | None:
        try:
            return None if self._stands_still else self._pool.once(play)
        except (InputError, RunError) as error:
            self.failure = error
            return None

    def _code(self, state: State) -> Tensor:
        return self._bundle.codec.encode(under_prefix("obs", state)).mean
