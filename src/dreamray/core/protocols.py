"""The interfaces between the parts.

    (z_t, h_t) --a_t--> r_t, p_end_t, (z_t+1, h_t+1)

z_t encodes o_t, h_t covers everything before o_t, and h_0 = 0.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

# Batch-first tensors. A call may overwrite the state that it is given.
State = dict[str, Tensor]


def select_rows(state: State, rows: Tensor) -> State:
    return {key: value.index_select(0, rows) for key, value in state.items()}


def copied(state: State) -> State:
    return {key: value.clone() for key, value in state.items()}


class Gaussian(NamedTuple):
    mean: Tensor
    std: Tensor

    def sample(self) -> Tensor:
        return torch.addcmul(self.mean, self.std, torch.randn_like(self.std))

    def kl(self) -> Tensor:
        """From the standard normal, for each number."""
        return 0.5 * (self.mean.square() + self.std.square() - 1) - self.std.log()


class Step(NamedTuple):
    """What one action led to. In a real env `p_end` is 0 or 1."""

    state: State
    reward: Tensor  # [B]
    p_end: Tensor  # [B]: the chance that the episode terminated


class Dynamics(Protocol):
    """The dynamics model, as its users see it."""

    @property
    def noise_size(self) -> int: ...

    def start(self, code: Tensor) -> State:
        """The state at an episode's first observation."""

    def observe(self, state: State, action: Tensor, next_code: Tensor) -> State:
        """Follow a real step."""

    def shape_noise(self, uniform: Tensor) -> Tensor:
        """Turn `[B, noise_size]` numbers in (0, 1) into the noise that `imagine` takes."""

    def imagine(
        self, state: State, action: Tensor, noise: Tensor, temperature: float, end_noise: Tensor | None = None
    ) -> Step:
        """Dream a step. With `end_noise`, uniform and one a row, the ending is drawn and the reward is that draw's."""

    def features(self, state: State) -> Tensor:
        """What a controller sees."""

    def code(self, state: State) -> Tensor:
        """What the codec can decode."""


class World(Protocol):
    """Real envs or the dream: one episode a row.

    Every state has `rng_key`, the noise key of that row's step, which depends on the episode's seed alone.
    """

    def reset(self, seeds: Sequence[int]) -> State: ...

    def step(self, state: State, action: Tensor) -> Step: ...

    def stopped(self, state: State) -> Tensor:
        """`[B]` flags of the rows whose time is up."""


class Policy(Protocol):
    def initial(self, rows: int) -> State:
        """The memory of fresh episodes."""

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        """`[B, A]` actions in their `Layout`, and the next memory."""
