"""Deciding whether a round's controller is paid for curiosity, and fitting the heads that pay it."""

import numpy as np
import torch

from dreamray.agents.agent import Agent
from dreamray.agents.starts import some_states
from dreamray.data.sampler import Sampler
from dreamray.data.store import EpisodeStore
from dreamray.models.curiosity import Curiosity

_STEPS = 8192


def has_reward_signal(episodes: EpisodeStore) -> bool:
    """A reward that never varies still is one if episodes end sooner or later, unless it is zero."""
    low, high = min(e.reward.min() for e in episodes), max(e.reward.max() for e in episodes)
    return bool(low < high or (low and any(episode.ending == "terminated" for episode in episodes)))


def curiosity_for(agent: Agent, codes: EpisodeStore, seed: int) -> Curiosity | None:
    weight = agent.config.dream.curiosity
    weight = float(not has_reward_signal(codes)) if weight == "auto" else weight
    if not weight:
        return None
    states, positions = some_states(agent, codes, _STEPS, np.random.default_rng(seed))
    batch = Sampler(codes.episodes).windows(positions, 1)
    steps, known = torch.cat([agent.dynamics.features(states), batch.action[:, 0]], dim=1), batch.has_next[:, 0]
    changes = batch.obs["mean"].diff(dim=1)[:, 0]
    return (
        Curiosity(steps[known], changes[known], weight * agent.dynamics.typical_reward(), seed) if known.any() else None
    )
