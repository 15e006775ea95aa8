"""The dream as a World."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dreamray.core.protocols import Dynamics, State, Step, select_rows
from dreamray.core.seeds import first_rng_key, uniform_rows
from dreamray.core.tape import Taped

_ROWS_OF_NOISE_AT_ONCE = 1024


@dataclass(frozen=True)
class Dream:
    """An episode's seed picks its start state and all its noise, so rows with one seed share their luck."""

    dynamics: Dynamics
    starts: State
    horizon: int
    temperature: float
    sample_endings: bool = False
    """Draw each ending, as a real env would, in place of reporting its chance."""
    penalty: Callable[[Tensor, Tensor], Tensor] | None = None
    """Of a code and an action, taken off its reward."""
    reward_cap: float | None = None
    reward_offset: float = 0.0
    """Taken off every reward."""

    def reset(self, seeds: Sequence[int]) -> State:
        example = next(iter(self.starts.values()))
        rng_key = torch.from_numpy(first_rng_key(seeds)).to(example.device)
        state = select_rows(self.starts, rng_key % len(example))
        return {**state, "rng_key": rng_key, "age": torch.zeros_like(rng_key)}

    def step(self, state: State, action: Tensor) -> Step:
        return self.step_with(state, action, self.noise(state["rng_key"]))

    def noise(self, rng_key: Tensor) -> Tensor:
        """For each key, a uniform number for the ending and then the model's noise."""
        draws = uniform_rows(rng_key, self.dynamics.noise_size + 1)
        return torch.cat([draws[:, :1], self.dynamics.shape_noise(draws[:, 1:])], dim=1)

    def step_with(self, state: State, action: Tensor, noise: Tensor) -> Step:
        end_noise = noise[:, 0] if self.sample_endings else None
        following, reward, p_end = self.dynamics.imagine(state, action, noise[:, 1:], self.temperature, end_noise)
        reward = self.shaped(state, action, reward)
        return Step({**following, "rng_key": state["rng_key"] + 1, "age": state["age"] + 1}, reward, p_end)

    def shaped(self, state: State, action: Tensor, reward: Tensor) -> Tensor:
        """What a step's reward is worth to a controller in training."""
        reward = reward if self.reward_cap is None else self.reward_cap - (reward - self.reward_cap).abs()
        reward = reward - self.penalty(self.dynamics.code(state), action) if self.penalty else reward
        return reward - self.reward_offset if self.reward_offset else reward

    def stopped(self, state: State) -> Tensor:
        return state["age"] >= self.horizon


class LockstepDream:
    """The same dream for rows that all start together: noise is drawn once a seed, for many steps at a time.

    With `taped`, many steps of a few rows are quicker, and the weights must stay as they are meanwhile.
    """

    def __init__(self, dream: Dream, taped: bool = False) -> None:
        self._dream = dream
        self._advance = Taped(self._step_with) if taped else self._step_with

    def reset(self, seeds: Sequence[int]) -> State:
        state = self._dream.reset(seeds)
        self._keys, places = state["rng_key"].unique(return_inverse=True)
        self._ahead: list[Tensor] = []
        return {**state, "place": places}

    def step(self, state: State, action: Tensor) -> Step:
        if not self._ahead:
            steps = max(1, min(self._dream.horizon, _ROWS_OF_NOISE_AT_ONCE // len(self._keys)))
            keys = self._keys + torch.arange(steps, device=self._keys.device).flip(0).unsqueeze(1)
            self._ahead, self._keys = list(self._dream.noise(keys.flatten()).chunk(steps)), self._keys + steps
        following, outcome = self._advance(state, {"action": action, "noise": self._ahead.pop()})
        return Step(following, **outcome)

    def stopped(self, state: State) -> Tensor:
        return self._dream.stopped(state)

    def _step_with(self, state: State, given: State) -> Sequence[State]:
        step = self._dream.step_with(state, given["action"], given["noise"].index_select(0, state["place"]))
        return step.state | {"place": state["place"]}, {"reward": step.reward, "p_end": step.p_end}
