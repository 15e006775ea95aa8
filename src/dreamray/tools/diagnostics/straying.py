"""How far the agent's dreams go from the data."""

import torch

from dreamray.agents.agent import Agent
from dreamray.core.seeds import seeded
from dreamray.data.replay import Replay
from dreamray.models.ensemble import FIRST_UPDATES, steps_and_changes
from dreamray.training.model_fits import some_steps

_MOST_STEPS = 100
_LEAST_ALIVE = 0.05


def share_outside(agent: Agent, codes: Replay, dreams: int) -> list[float]:
    """At each step, of the dreams still alive, those on which the ensemble disagrees more than on 98% of the data."""
    with seeded(0):
        ensemble = agent.new_ensemble()
        ensemble.fit(*steps_and_changes(some_steps(codes)), FIRST_UPDATES // 2)
    dream, policy = agent.dream(), agent.controller.dream_policy(agent.dynamics)
    state, memory, alive, shares = dream.reset(range(dreams)), policy.initial(dreams), torch.ones(dreams), list[float]()
    while len(shares) < min(dream.horizon, _MOST_STEPS) and alive.mean() > _LEAST_ALIVE:
        action, memory = policy.act(state, memory)
        shares.append(float(((ensemble.outside(agent.dynamics.code(state), action) > 0) * alive).sum() / alive.sum()))
        state, _, p_end = dream.step(state, action)
        alive *= 1 - p_end
    return shares
