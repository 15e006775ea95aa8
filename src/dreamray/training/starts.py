"""States of M at real steps, for dreams to start from."""

import numpy as np
import torch

from dreamray.agents.bundle import Bundle
from dreamray.core.protocols import Dynamics, State, select_rows
from dreamray.data.sampler import Sampler
from dreamray.data.store import EpisodeStore

_START_STATES = 4096
_ROWS_AT_ONCE = 512


def training_starts(bundle: Bundle, codes: EpisodeStore, rng: np.random.Generator) -> State:
    """Also sets the scale of the controller's inputs, from states along the stored episodes."""
    dynamics, blueprint = bundle.dynamics, bundle.blueprint
    positions = Sampler(codes.episodes).positions(_START_STATES, rng)
    states = replayed_states(dynamics, codes, positions, memory_steps=2 * blueprint.dynamics.window)
    bundle.controller.calibrate(dynamics.features(states))
    fresh = round(_START_STATES * (1 - blueprint.dream.replayed_starts))
    firsts = dynamics.start(bundle.first_codes[torch.arange(fresh) % len(bundle.first_codes)])
    for key, value in firsts.items():
        states[key][:fresh] = value
    return states


def replayed_states(dynamics: Dynamics, codes: EpisodeStore, positions: np.ndarray, memory_steps: int) -> State:
    """The state at each `(episode, step)`, after following up to `memory_steps` real steps before it."""
    sampler = Sampler(codes.episodes)
    parts = [
        _replay(dynamics, sampler, positions[first : first + _ROWS_AT_ONCE], memory_steps)
        for first in range(0, len(positions), _ROWS_AT_ONCE)
    ]
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}


@torch.no_grad()
def _replay(dynamics: Dynamics, sampler: Sampler, positions: np.ndarray, memory_steps: int) -> State:
    leads = np.minimum(positions[:, 1], memory_steps)
    batch = sampler.windows(np.stack([positions[:, 0], positions[:, 1] - leads], axis=1), memory_steps)
    codes = batch.obs["mean"]
    state = dynamics.start(codes[:, 0])
    arrived = select_rows(state, torch.arange(len(positions)))
    for step in range(1, leads.max() + 1):
        state = dynamics.observe(state, batch.action[:, step - 1], codes[:, step])
        due = torch.from_numpy(leads == step)
        for key, value in state.items():
            arrived[key][due] = value[due]
    return arrived
