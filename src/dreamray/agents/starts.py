"""States of the dynamics model at real steps, for dreams to start from."""

from dataclasses import replace

import numpy as np
import torch

from dreamray.agents.agent import Agent
from dreamray.agents.base import Cycle
from dreamray.agents.workers import Payload
from dreamray.core.protocols import State
from dreamray.data.replay import Replay
from dreamray.models.base import DynamicsModel

_MOST_STATES = 32_768
_MOST_BYTES = 2**26
# Neighbouring states share one replay, so they are drawn in stretches, this many steps apart.
_STRIDE = 4
_ROWS_AT_ONCE = 512


def with_starts(cycle: Cycle, fresh_share: float) -> Payload:
    """The cycle's payload with states for dreams to start from. Also sets the units of a new controller's inputs."""
    agent, rng = cycle.payload.agent, np.random.default_rng(cycle.seed)
    dynamics, stretch = agent.dynamics, agent.config.dynamics.window
    positions = _positions(cycle.replay.lengths, affordable(agent, _MOST_STATES), stretch, rng)
    states = replayed_states(dynamics, cycle.replay, positions)
    agent.network.calibrate(dynamics.features(states))
    fresh = round(len(positions) * fresh_share)
    for key, value in dynamics.start(agent.first_codes[torch.arange(fresh) % len(agent.first_codes)]).items():
        states[key][:fresh] = value
    return replace(cycle.payload, starts=states)


def some_states(agent: Agent, replay: Replay, most: int, rng: np.random.Generator) -> tuple[State, np.ndarray]:
    """The dynamics model's states at steps drawn one by one, and where those are."""
    positions = replay.positions(affordable(agent, most), rng)
    return replayed_states(agent.dynamics, replay, positions), positions


@torch.no_grad()
def replayed_states(dynamics: DynamicsModel, replay: Replay, positions: np.ndarray) -> State:
    """The state at each `(episode, step)`, after following between one and two windows of real steps before it.

    An excerpt is followed from its beginning, where the memory is known.
    """
    states = dynamics.start(torch.from_numpy(replay.codes[replay.firsts[positions[:, 0]] + positions[:, 1]]))
    if not dynamics.has_memory:
        return states
    stretch = int(replay.lengths.max()) if replay.excerpted else dynamics.config.window
    firsts = np.maximum(positions[:, 1] // stretch - 1, 0) * stretch
    origins, rows = np.unique(np.stack([positions[:, 0], firsts], axis=1), axis=0, return_inverse=True)
    leads = positions[:, 1] - firsts
    for top in range(0, len(origins), _ROWS_AT_ONCE):
        wanted = np.flatnonzero((rows >= top) & (rows < top + _ROWS_AT_ONCE))
        batch = replay.windows(origins[top : top + _ROWS_AT_ONCE], leads[wanted].max())
        if replay.excerpted:
            state = dynamics.resume(batch.obs["mean"][:, 0], replay.excerpted.guesses[batch.origin[:, 0]])
        else:
            state = dynamics.start(batch.obs["mean"][:, 0])
        for step in range(leads[wanted].max() + 1):
            if step:
                state = dynamics.observe(state, batch.action[:, step - 1], batch.obs["mean"][:, step])
            due = wanted[leads[wanted] == step]
            for key, value in state.items():
                states[key][due] = value[rows[due] - top]
    return states


def affordable(agent: Agent, states: int) -> int:
    state_bytes = sum(value.nbytes for value in agent.dynamics.start(agent.first_codes[:1]).values())
    return min(states, max(1, _MOST_BYTES // state_bytes))


def _positions(lengths: np.ndarray, most: int, stretch: int, rng: np.random.Generator) -> np.ndarray:
    """In random order, and all steps equally likely."""
    counts = -(-lengths // stretch)
    ends, stride = counts.cumsum(), int(np.clip(lengths.sum() // most, 1, min(_STRIDE, stretch)))
    chosen = rng.choice(ends[-1], min(ends[-1], -(-ends[-1] * most * stride // lengths.sum())), replace=False)
    episodes = np.searchsorted(ends, chosen, side="right")
    offsets = rng.integers(stride, size=(len(chosen), 1)) + np.arange(0, stretch, stride)
    steps = ((chosen - (ends - counts)[episodes]) * stretch)[:, None] + offsets
    rows, columns = np.nonzero((offsets < stretch) & (steps < lengths[episodes, None]))
    return rng.permutation(np.stack([episodes[rows], steps[rows, columns]], axis=1))[:most]
