"""Where real episodes start and what they aim for, which resets show at no cost in steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from dreamray.agents.workers import Payload
from dreamray.core.protocols import State
from dreamray.core.tensor_file import under_prefix
from dreamray.data.replay import Replay
from dreamray.envs.pool import EnvPool
from dreamray.envs.real import RealWorld


@dataclass(frozen=True)
class Openings:
    """A task that gives the codes of first observations as `obs`, and of goals as `goal` if the env names them."""

    seeds: Sequence[int]

    @torch.no_grad()
    def __call__(self, pool: EnvPool, payload: Payload) -> State:
        agent = payload.agent
        world = RealWorld(pool, agent.config.spec, with_goals=agent.follows_goals)
        state = pool.retrying(lambda: world.reset(self.seeds))
        parts = {name: under_prefix(name, state) for name in ("obs", "goal")}
        return {name: agent.codec.encode_alone(obs) for name, obs in parts.items() if obs}


def best_rewarded_code(replay: Replay) -> torch.Tensor:
    """Of the observation that followed the highest reward."""
    rewards = [episode.reward[: episode.known_frames - 1] for episode in replay.episodes]
    number = int(np.argmax([each.max(initial=-np.inf) for each in rewards]))
    step = int(rewards[number].argmax()) + 1 if len(rewards[number]) else 0
    return torch.tensor(replay.codes[replay.firsts[number] + step])
