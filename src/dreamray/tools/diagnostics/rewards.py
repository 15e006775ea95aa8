"""What the rewards seen so far say of the returns that an env can give."""

from dataclasses import dataclass

import numpy as np

from dreamray.agents.agent import Agent
from dreamray.data.store import EpisodeStore
from dreamray.training.curiosity import rarity

_COMMON = 0.3


@dataclass(frozen=True)
class Rewards:
    has_signal: bool
    ceiling: float
    """The return of an episode in which each step pays the most that one has."""
    idle_return: float | None
    """Of an episode in which nothing happens, if many steps pay the same and that is no gain."""
    prizes: int
    """Steps that paid more than the usual one, or that ended its cost."""


def examine_rewards(agent: Agent, store: EpisodeStore) -> Rewards:
    paid, steps = np.concatenate([episode.reward for episode in store]), int(agent.episode_steps)
    values, counts = np.unique(paid, return_counts=True)
    common, endings = values[counts >= _COMMON * len(paid)], sum(episode.ending == "terminated" for episode in store)
    usual = float(common.max(initial=-np.inf))
    ordinary, last = agent.dynamics.reward_range[1].tolist()
    ended = max(0.0, ordinary * (steps - 1)) + last if endings else -np.inf
    # Where there are only fines, an episode in which nothing happens is the best one.
    is_sparse = (paid == 0).mean() >= 0.5 and (paid.max() > 0 or not paid.any())
    is_idle = len(common) and (usual < 0 or (usual == 0 and is_sparse))
    return Rewards(
        has_signal=rarity(store.episodes, agent.controller.layout)[0] < 1,
        ceiling=max(ordinary * steps, ended),
        idle_return=usual * steps if is_idle else None,
        prizes=max(int((paid > usual).sum()), endings * (usual < 0)),
    )
