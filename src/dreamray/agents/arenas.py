"""The dream or the real env as a vector env of a controller's own inputs, for a library to train it in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.core.errors import InputError, RunError
from dreamray.core.layout import Layout
from dreamray.core.protocols import State, Step, World
from dreamray.core.spaces import BoxSpec, DiscreteSpec, MultiDiscreteSpec, TupleSpec
from dreamray.core.tensor_file import under_prefix
from dreamray.envs.gym_world import WorldVectorEnv, WorldView
from dreamray.envs.pool import EnvPool
from dreamray.envs.real import RealWorld


def arena(agent: Agent, world: World, rows: int, takes_parts: bool = True) -> WorldVectorEnv:
    """Observations are standardised features. Actions count from 0, or lie in [-1, 1], or are a pair of both."""
    space = gym.spaces.Box(-np.inf, np.inf, (agent.dynamics.feature_size,), np.float32)
    view = WorldView(space, lambda state: agent.network.standardise(agent.dynamics.features(state)).numpy())
    layout = agent.controller.layout
    count = len(layout.choices)
    if count == 1 and not layout.continuous:
        return WorldVectorEnv(world, view, DiscreteSpec(n=layout.size), rows)
    if not count or not takes_parts:
        return WorldVectorEnv(_Choosing(world, layout), view, _numbers(layout.size), rows)
    choices = MultiDiscreteSpec(shape=(count,), dtype="int64", nvec=layout.choices, start=(0,) * count)
    action = TupleSpec(parts=(choices, _numbers(layout.continuous))) if layout.continuous else choices
    return WorldVectorEnv(world, view, action, rows)


def _numbers(count: int) -> BoxSpec:
    return BoxSpec(shape=(count,), dtype="float32", low=(-1,), high=(1,))


@dataclass
class _Choosing:
    """Takes a score for each choice, since RLlib's SAC has no actions of several parts."""

    world: World
    layout: Layout

    def reset(self, seeds: Sequence[int]) -> State:
        return self.world.reset(seeds)

    def step(self, state: State, action: Tensor) -> Step:
        return self.world.step(state, self.layout.choose(*self.layout.split(action)))

    def stopped(self, state: State) -> Tensor:
        return self.world.stopped(state)


class PerceivedWorld:
    """Real envs whose state is the dynamics model's.

    It stands still once it `ran_dry` of its allowance of raw steps, or after a `failure`, which the library that
    steps it would otherwise hide. Its owner must look at both, and throw away what was learned meanwhile.
    """

    def __init__(self, agent: Agent, pool: EnvPool, allowance: int | None) -> None:
        self.allowance, self.ran_dry = allowance, False
        self.failure: InputError | RunError | None = None
        self._model, self._pool, self._real = agent.world_model(), pool, RealWorld(pool, agent.config.spec)

    @property
    def real_steps(self) -> int:
        return self._real.real_steps

    def reset(self, seeds: Sequence[int]) -> State:
        if real := self._attempt(lambda: self._real.reset(seeds)):
            return {"game": real["game"], "rng_key": real["rng_key"], **self._model.initial(under_prefix("obs", real))}
        nothing = torch.zeros(len(seeds), self._model.codec.code_size)
        return {"game": nothing[:, 0].long(), "rng_key": nothing[:, 0].long(), **self._model.dynamics.start(nothing)}

    def step(self, state: State, action: Tensor) -> Step:
        most = len(action) * self._pool.config.action_repeat
        self.ran_dry |= self.allowance is not None and self.real_steps + most > self.allowance
        if not (played := self._attempt(lambda: self._real.step(state, action))):
            return Step(state, torch.zeros(len(action)), torch.zeros(len(action)))
        real, reward, p_end = played
        following = self._model.observe(state, action, under_prefix("obs", real))
        return Step({"game": real["game"], "rng_key": real["rng_key"], **following}, reward, p_end)

    def stopped(self, state: State) -> Tensor:
        return torch.zeros_like(state["game"], dtype=torch.bool) if self._stands_still else self._real.stopped(state)

    @property
    def _stands_still(self) -> bool:
        return self.ran_dry or self.failure is not None

    def _attempt[Played](self, play: Callable[[], Played]) -> Played | None:
        try:
            return None if self._stands_still else self._pool.once(play)
        except (InputError, RunError) as error:
            self.failure = error
            return None
