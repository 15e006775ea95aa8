"""States of M at real steps, for dreams to start from."""

import numpy as np
import torch

from dreamray.agents.agent import Agent
from dreamray.core.protocols import Dynamics, State
from dreamray.data.sampler import Sampler
from dreamray.data.store import EpisodeStore
from dreamray.models import coverage

_MOST_STATES = 32_768
_MOST_BYTES = 2**26
# Neighbouring states share one replay, so they are drawn in stretches, this many steps apart.
_STRIDE = 4
_ROWS_AT_ONCE = 512


def training_starts(agent: Agent, codes: EpisodeStore, rng: np.random.Generator) -> State:
    """Also sets the scale of the controller's inputs and what the data covers, from the stored episodes."""
    dynamics, agent_spec = agent.dynamics, agent.config
    stretch = agent_spec.dynamics.window
    positions = _positions(codes, _affordable(agent, _MOST_STATES), stretch, rng)
    states = replayed_states(dynamics, codes, positions, stretch)
    agent.controller.calibrate(dynamics.features(states))
    if agent.coverage is not None:
        steps = Sampler(codes.episodes).sample(coverage.SAMPLES, 1, rng)
        agent.coverage.calibrate(torch.cat([steps.obs["mean"][:, 0], steps.action[:, 0]], dim=1))
    controller = agent_spec.controller
    share = controller.fresh_starts if controller.kind == "actor_critic" else 1 - agent_spec.dream.replayed_starts
    fresh = round(len(positions) * share)
    for key, value in dynamics.start(agent.first_codes[torch.arange(fresh) % len(agent.first_codes)]).items():
        states[key][:fresh] = value
    return states


def some_states(agent: Agent, codes: EpisodeStore, most: int, rng: np.random.Generator) -> tuple[State, np.ndarray]:
    """M's states at steps drawn one by one, and where those are."""
    positions = Sampler(codes.episodes).positions(_affordable(agent, most), rng)
    return replayed_states(agent.dynamics, codes, positions, agent.config.dynamics.window), positions


@torch.no_grad()
def replayed_states(dynamics: Dynamics, codes: EpisodeStore, positions: np.ndarray, stretch: int) -> State:
    """The state at each `(episode, step)`, after following between one and two stretches of real steps before it."""
    firsts = np.maximum(positions[:, 1] // stretch - 1, 0) * stretch
    origins, rows = np.unique(np.stack([positions[:, 0], firsts], axis=1), axis=0, return_inverse=True)
    leads, sampler = positions[:, 1] - firsts, Sampler(codes.episodes)
    states = dynamics.start(torch.zeros(len(positions), codes.episodes[0].obs["mean"].shape[1]))
    for top in range(0, len(origins), _ROWS_AT_ONCE):
        wanted = np.flatnonzero((rows >= top) & (rows < top + _ROWS_AT_ONCE))
        batch = sampler.windows(origins[top : top + _ROWS_AT_ONCE], 2 * stretch)
        state = dynamics.start(batch.obs["mean"][:, 0])
        for step in range(leads[wanted].max() + 1):
            if step:
                state = dynamics.observe(state, batch.action[:, step - 1], batch.obs["mean"][:, step])
            due = wanted[leads[wanted] == step]
            for key, value in state.items():
                states[key][due] = value[rows[due] - top]
    return states


def _affordable(agent: Agent, states: int) -> int:
    state_bytes = sum(value.nbytes for value in agent.dynamics.start(agent.first_codes[:1]).values())
    return min(states, max(1, _MOST_BYTES // state_bytes))


def _positions(codes: EpisodeStore, most: int, stretch: int, rng: np.random.Generator) -> np.ndarray:
    """In random order, and all steps equally likely."""
    lengths = np.array([len(episode) for episode in codes])
    counts = -(-lengths // stretch)
    ends, stride = counts.cumsum(), int(np.clip(lengths.sum() // most, 1, min(_STRIDE, stretch)))
    chosen = rng.choice(ends[-1], min(ends[-1], -(-ends[-1] * most * stride // lengths.sum())), replace=False)
    episodes = np.searchsorted(ends, chosen, side="right")
    offsets = rng.integers(stride, size=(len(chosen), 1)) + np.arange(0, stretch, stride)
    steps = ((chosen - (ends - counts)[episodes]) * stretch)[:, None] + offsets
    rows, columns = np.nonzero((offsets < stretch) & (steps < lengths[episodes, None]))
    return rng.permutation(np.stack([episodes[rows], steps[rows, columns]], axis=1))[:most]
