"""Experience, as played and as batched.

    (o_t) --a_t--> r_t, terminated_t, (o_t+1)

T actions go with T+1 observations. One step is one action of the agent, with all its repeats.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

# "truncated" is the env's time limit; "cut" is ours, when the step budget runs out.
Ending = Literal["terminated", "truncated", "cut"]


@dataclass(frozen=True)
class Outcome:
    """How an episode went. `real_steps` counts steps of the raw env."""

    total_reward: float
    real_steps: int
    ending: Ending
    success: bool | None = None  # the last `info["is_success"]`


@dataclass(frozen=True)
class Episode:
    obs: dict[str, np.ndarray]  # [T+1, ...]
    action: np.ndarray  # [T, A]: one-hot choices, then numbers scaled to [-1, 1]
    reward: np.ndarray  # [T]
    ending: Ending
    has_last_obs: bool = True  # if not, the last row of `obs` is filler
    labels: dict[str, np.ndarray] = field(default_factory=dict)  # [T+1, width], NaN where a frame has none
    # It ended with terminated and truncated both set, short of any known time limit. Its store decides its `ending`.
    both_flags: bool = False

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def known_frames(self) -> int:
        return len(self) + self.has_last_obs

    def part(self, first: int, end: int) -> Episode:
        """These steps as an episode of their own."""
        obs, labels = ({key: v[first : end + 1] for key, v in each.items()} for each in (self.obs, self.labels))
        part = replace(self, obs=obs, labels=labels, action=self.action[first:end], reward=self.reward[first:end])
        return part if end == len(self) else replace(part, ending="cut", has_last_obs=True, both_flags=False)


@dataclass(frozen=True)
class Batch:
    """Windows of episodes, padded at the end with zeros."""

    obs: dict[str, Tensor]  # [B, T+1, ...]
    action: Tensor  # [B, T, A]
    reward: Tensor  # [B, T]
    terminated: Tensor  # [B, T]: a true ending, never a time limit
    valid: Tensor  # [B, T]: the step happened
    has_next: Tensor  # [B, T]: and the observation after it is known
    origin: Tensor  # [B, 2]: the episode's number and the window's first step

    @property
    def seen(self) -> Tensor:
        """`[B, T+1]` flags of the observations that are known."""
        seen = self.valid.new_empty(len(self.valid), self.valid.shape[1] + 1)
        seen[:, :1], seen[:, 1:] = self.valid[:, :1], self.has_next
        return seen
