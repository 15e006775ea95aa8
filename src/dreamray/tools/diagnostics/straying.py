"""How far the agent's dreams go from the data."""

import numpy as np
import torch

from dreamray.agents.agent import Agent
from dreamray.agents.policies import controller_policy
from dreamray.data.sampler import Sampler
from dreamray.data.store import EpisodeStore
from dreamray.models.coverage import SAMPLES, Coverage

_MOST_STEPS = 100
_LEAST_ALIVE = 0.05


def share_outside(agent: Agent, codes: EpisodeStore, dreams: int) -> list[float]:
    """At each step, of the dreams still alive, those farther from the stored codes than 98% of those themselves."""
    coverage = Coverage(agent.codec.code_size)
    coverage.calibrate(Sampler(codes.episodes).frames(SAMPLES, np.random.default_rng(0))["mean"])
    dream, policy = agent.dream(), controller_policy(agent)
    state, memory, alive, shares = dream.reset(range(dreams)), policy.begin(dreams), torch.ones(dreams), list[float]()
    while len(shares) < min(dream.horizon, _MOST_STEPS) and alive.mean() > _LEAST_ALIVE:
        shares.append(float(((coverage(agent.dynamics.code(state)) > 0) * alive).sum() / alive.sum()))
        action, memory = policy.act(state, memory)
        state, _, p_end = dream.step(state, action)
        alive *= 1 - p_end
    return shares
