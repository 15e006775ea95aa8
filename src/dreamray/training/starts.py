"""States of M at real steps, for dreams to start from."""

import numpy as np
import torch

from dreamray.core.protocols import Dynamics, State, select_rows
from dreamray.data.sampler import Sampler
from dreamray.data.store import EpisodeStore

_ROWS_AT_ONCE = 512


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
