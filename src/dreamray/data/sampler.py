"""Drawing windows and single frames from episodes."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dreamray.core.episode import Batch, Episode

HELD_OUT_EVERY = 16
_RECENT_STEPS = 2500
_LONGEST_BEGINNING = 1000


def split_numbers(episodes: Sequence[Episode]) -> tuple[list[int], list[int]]:
    """Of training and of held-out episodes. An episode stays on its side as the store grows."""
    held_out = set(range(HELD_OUT_EVERY - 1, len(episodes), HELD_OUT_EVERY))
    # The first to show another reward or ending than all before it may stay the only one for long.
    usual = {(float(e.reward[0]), e.ending == "terminated") for e in episodes[:1]}
    for number, episode in enumerate(episodes):
        if {(float(r), episode.ending == "terminated") for r in (episode.reward.min(), episode.reward.max())} != usual:
            held_out.discard(number)
            break
    return [number for number in range(len(episodes)) if number not in held_out], sorted(held_out)


def some_episodes(episodes: Sequence[Episode], steps: int) -> list[Episode]:
    """The beginnings of a seeded choice of them, with about so many steps."""
    chosen = []
    for number in np.random.default_rng(0).permutation(len(episodes)).tolist():
        chosen.append(episodes[number].part(0, min(len(episodes[number]), _LONGEST_BEGINNING)))
        if (steps := steps - len(chosen[-1])) <= 0:
            break
    return chosen


def frames_at(episodes: Sequence[Episode], positions: np.ndarray) -> dict[str, Tensor]:
    places = positions.tolist()
    return {
        key: torch.from_numpy(np.array([episodes[number].obs[key][step] for number, step in places]))
        for key in episodes[0].obs
    }


class Sampler:
    def __init__(self, episodes: Sequence[Episode]) -> None:
        self.follow(episodes)

    def follow(self, episodes: Sequence[Episode]) -> None:
        """Draw from these from now on."""
        self.episodes = list(episodes)
        self.lengths = np.array([len(episode) for episode in episodes], np.int64)
        self.terminated = np.array([episode.ending == "terminated" for episode in episodes], bool)
        self._has_last_obs = np.array([episode.has_last_obs for episode in episodes], bool)
        self._numbers = np.arange(len(episodes))

    def split(self) -> tuple[Self, Self | None]:
        """Samplers of the training episodes, and of the held-out ones if there are any."""
        training, held_out = copy.copy(self), copy.copy(self)
        training._numbers, held_out._numbers = map(np.array, split_numbers(self.episodes))
        return training, held_out if len(held_out._numbers) else None

    def positions(
        self, count: int, rng: np.random.Generator, extra_firsts: int = 0, recent_share: float = 0.0
    ) -> np.ndarray:
        """`[count, 2]` of episode number and step. All steps are equally likely, but for the two options."""
        lengths = self.lengths[self._numbers]
        ends = np.cumsum(lengths + extra_firsts)
        draws = rng.integers(ends[-1], size=count)
        if recent := int(count * recent_share):
            draws[:recent] = rng.integers(max(0, ends[-1] - _RECENT_STEPS), ends[-1], size=recent)
        chosen = np.searchsorted(ends, draws, side="right")
        steps = np.maximum(draws - ends[chosen] + lengths[chosen], 0)
        return np.stack([self._numbers[chosen], steps], axis=1)

    def frames(self, count: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Observations that were acted on, so never an episode's last."""
        return frames_at(self.episodes, self.positions(count, rng))

    def sample(
        self, rows: int, steps: int, rng: np.random.Generator, earliest: int = 0, recent_share: float = 0.0
    ) -> Batch:
        """Windows of up to `steps` steps, which start no sooner than `earliest` where their episode is that long.

        Where a window starts never depends on where its episode ends, or a model would learn to count up to an
        ending. First steps are drawn more often, since no other window covers them.
        """
        origin = self.positions(rows, rng, steps // 4, recent_share)
        origin[:, 1] = np.maximum(origin[:, 1], np.minimum(earliest, self.lengths[origin[:, 0]] - 1))
        return self.windows(origin, steps)

    def windows(self, origin: np.ndarray, steps: int) -> Batch:
        numbers, firsts = origin.T
        left = (self.lengths[numbers] - firsts)[:, None] - np.arange(steps)
        valid, is_last = left > 0, left == 1
        terminated = is_last & self.terminated[numbers, None]
        has_next = valid & (~is_last | self._has_last_obs[numbers, None])
        obs, action, reward = self._read(origin, valid)
        return Batch(
            {key: torch.from_numpy(values) for key, values in obs.items()},
            *map(torch.from_numpy, (action, reward, terminated, valid, has_next, origin)),
        )

    def _read(self, origin: np.ndarray, valid: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        (rows, steps), example = valid.shape, self.episodes[0]
        # Logs and an env may give a vector in different precisions.
        dtypes = {key: np.result_type(v.dtype, self.episodes[-1].obs[key].dtype) for key, v in example.obs.items()}
        obs = {key: np.zeros((rows, steps + 1, *v.shape[1:]), dtypes[key]) for key, v in example.obs.items()}
        action = np.zeros((rows, steps, example.action.shape[1]), np.float32)
        reward = np.zeros((rows, steps), np.float32)
        for row, ((number, first), length) in enumerate(zip(origin.tolist(), valid.sum(1).tolist(), strict=True)):
            episode = self.episodes[number]
            for key, values in episode.obs.items():
                obs[key][row, : length + 1] = values[first : first + length + 1]
            action[row, :length] = episode.action[first : first + length]
            reward[row, :length] = episode.reward[first : first + length]
        return obs, action, reward
