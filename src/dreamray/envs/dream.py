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
        example = next(iter(self.starts.values()))
        luck = torch.from_numpy(first_luck(seeds)).to(example.device)
        state = select_rows(self.starts, luck % len(example))
        return {**state, "luck": luck, "age": torch.zeros_like(luck)}

    def step(self, state: State, action: Tensor) -> Step:
        draws, spread = self._draw(state["luck"])
        noise = self.dynamics.shape_noise(draws[:, 1:])
        noise = noise if spread is None else noise.index_select(0, spread)
        following, reward, p_end = self.dynamics.imagine(state, action, noise, self.temperature)
        if self.sample_endings:
            p_end = ((draws[:, 0] if spread is None else draws[spread, 0]) < p_end).float()
        return Step({**following, "luck": state["luck"] + 1, "age": state["age"] + 1}, reward, p_end)

    def stopped(self, state: State) -> Tensor:
        return state["age"] >= self.horizon

    def _draw(self, luck: Tensor) -> tuple[Tensor, Tensor | None]:
        """Uniform numbers for each distinct key, and each row's place among them; on a GPU, simply for each row."""
        count = self.dynamics.noise_size + 1
        if luck.is_cuda:
            return uniform(luck, count), None
        keys, places = np.unique(luck.numpy(), return_inverse=True)
        return torch.from_numpy(uniform(keys, count)), torch.from_numpy(places)
