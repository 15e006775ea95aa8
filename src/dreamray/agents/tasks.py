"""Tasks that play whole episodes, in the real env or in the dream."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.network import Population
from dreamray.agents.policies import Exploring, Perceiving, taped
from dreamray.agents.rollout import rollout
from dreamray.agents.untried import UntriedFirst
from dreamray.agents.workers import Payload, Task, Workers
from dreamray.core.episode import Episode, Outcome
from dreamray.envs.dream import LockstepDream
from dreamray.envs.long_dream import for_scoring
from dreamray.envs.pool import EnvPool
from dreamray.envs.real import WHOLE, Bounds, RealWorld

_DREAMS_AT_ONCE = 1024


class Played(NamedTuple):
    returns: np.ndarray  # one an episode
    steps: int  # raw steps if real
    outcomes: Sequence[Outcome] = ()
    episodes: Sequence[Episode] = ()


@dataclass(frozen=True)
class RealTask:
    """One episode a seed. With `weights` `[P, D]`, each candidate plays an equal run of the seeds."""

    seeds: Sequence[int]
    weights: np.ndarray | None = None
    allowance: int | None = None
    random_share: float | None = None
    """None plays the agent as it is deployed. Otherwise it explores, and this share of its actions are random."""
    record: bool = False
    bounds: Bounds = WHOLE
    stickiness: float = 0.0
    untried: Tensor | None = None
    """Of `Tally`: the actions to play before the agent's own."""

    def __call__(self, pool: EnvPool, payload: Payload) -> Played:
        return pool.retrying(lambda: self._play(pool, payload))

    def _play(self, pool: EnvPool, payload: Payload) -> Played:
        agent, policy = (
            payload.agent,
            payload.agent.controller.policy(payload.agent.dynamics, self.random_share is not None),
        )
        if self.weights is not None:
            policy = Population(agent.controller, agent.dynamics, torch.tensor(self.weights))
        if self.untried is not None:
            policy = UntriedFirst(policy, agent.controller.layout, self.untried)
        policy = Perceiving(agent, policy)
        if self.random_share:
            policy = Exploring(
                agent.config, policy if self.random_share < 1 else None, self.random_share, self.stickiness
            )
        world = RealWorld(pool, agent.config.spec, self.allowance, self.record, self.bounds, agent.follows_goals)
        # What is untried changes from step to step, and is no part of a memory.
        rollout(world, taped(policy, agent) if self.untried is None else policy, self.seeds)
        outcomes = world.outcomes()
        returns = np.array([outcome.total_reward for outcome in outcomes])
        return Played(returns, world.real_steps, outcomes, world.episodes())


@dataclass(frozen=True)
class DreamTask:
    """As `RealTask`, in dreams of `horizon` steps from the payload's start states."""

    seeds: Sequence[int]
    weights: np.ndarray
    horizon: int

    def __call__(self, pool: EnvPool, payload: Payload) -> Played:
        agent = payload.agent
        dream = payload.dream(horizon=self.horizon)
        # A CUDA graph replays one step, so its noise must be drawn within it.
        world = dream if agent.device.type == "cuda" else LockstepDream(dream)
        returns, steps = rollout(
            world, Population(agent.controller, agent.dynamics, torch.tensor(self.weights)), self.seeds
        )
        return Played(returns.numpy().astype(np.float64), steps)


def dream_returns(agent: Agent, seeds: Sequence[int], weights: Tensor | None = None, **changes: Any) -> np.ndarray:
    """Of whole episodes in this process, with no penalty."""
    controller, dynamics = agent.controller, agent.dynamics
    policy = controller.dream_policy(dynamics) if weights is None else Population(controller, dynamics, weights[None])
    parts = [seeds[first : first + _DREAMS_AT_ONCE] for first in range(0, len(seeds), _DREAMS_AT_ONCE)]
    dream = for_scoring(agent.dream(**changes))
    return torch.cat([rollout(dream, policy, part).returns for part in parts]).double().numpy()


TaskMaker = Callable[[Sequence[int], np.ndarray], Task[Played]]


def score_population(
    workers: Workers, make_task: TaskMaker, rows: int, candidates: np.ndarray, seeds: list[int]
) -> Played:
    """Every candidate on every seed, in tasks of at most `rows` episodes. Returns are `[candidates, seeds]`."""
    width = min(len(seeds), rows)
    tiles = [
        (slice(top, top + rows // width), slice(left, left + width))
        for top in range(0, len(candidates), rows // width)
        for left in range(0, len(seeds), width)
    ]
    tasks = [make_task(seeds[across] * len(candidates[down]), candidates[down]) for down, across in tiles]
    returns, steps = np.empty((len(candidates), len(seeds))), 0
    episodes: list[Episode] = []
    for tile, played in zip(tiles, workers.map(tasks), strict=True):
        returns[tile] = played.returns.reshape(returns[tile].shape)
        steps += played.steps
        episodes += played.episodes
    return Played(returns, steps, episodes=episodes)
