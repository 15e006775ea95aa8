"""The dream as a World."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dreamray.core.protocols import Dynamics, State, Step, select_rows
from dreamray.core.seeds import first_luck, uniform


@dataclass(frozen=True)
class Dream:
    """An episode's seed picks its start state and all its noise, so rows with one seed share their luck."""

    dynamics: Dynamics
    starts: State
    horizon: int
    temperature: float
    sample_endings: bool = False
    """Draw each ending, as a real env would, in place of reporting its chance."""

    def reset(self, seeds: Sequence[int]) -> State:
        luck = torch.from_numpy(first_luck(seeds))
        state = select_rows(self.starts, luck % len(next(iter(self.starts.values()))))
        return {**state, "luck": luck, "age": torch.zeros_like(luck)}

    def step(self, state: State, action: Tensor) -> Step:
        keys, rows = np.unique(state["luck"].numpy(), return_inverse=True)
        draws, spread = torch.from_numpy(uniform(keys, self.dynamics.noise_size + 1)), torch.from_numpy(rows)
        noise = self.dynamics.shape_noise(draws[:, 1:]).index_select(0, spread)
        following, reward, p_end = self.dynamics.imagine(state, action, noise, self.temperature)
        if self.sample_endings:
            p_end = (draws[spread, 0] < p_end).float()
        return Step({**following, "luck": state["luck"] + 1, "age": state["age"] + 1}, reward, p_end)

    def stopped(self, state: State) -> Tensor:
        return state["age"] >= self.horizon
