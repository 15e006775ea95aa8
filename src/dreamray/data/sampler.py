"""Drawing windows and single frames from episodes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dreamray.core.episode import Batch, Episode

_HELD_OUT_EVERY = 16


def split_numbers(count: int) -> tuple[Sequence[int], Sequence[int]]:
    """Of training and of held-out episodes. An episode stays on its side as the store grows."""
    held_out = range(_HELD_OUT_EVERY - 1, count, _HELD_OUT_EVERY)
    return [number for number in range(count) if number not in held_out], held_out


def frames_at(episodes: Sequence[Episode], positions: np.ndarray) -> dict[str, Tensor]:
    places = positions.tolist()
    return {
        key: torch.from_numpy(np.array([episodes[number].obs[key][step] for number, step in places]))
        for key in episodes[0].obs
    }


class Sampler:
    """Draws from the episodes with the given numbers, or from all."""

    def __init__(self, episodes: Sequence[Episode], numbers: Sequence[int] | None = None) -> None:
        self._episodes = episodes
        self._numbers = np.arange(len(episodes)) if numbers is None else np.asarray(numbers)
        self._lengths = np.array([len(episodes[number]) for number in self._numbers.tolist()])
        self._ends: dict[int, np.ndarray] = {}

    @classmethod
    def split(cls, episodes: Sequence[Episode]) -> tuple[Sampler, Sampler | None]:
        training, held_out = split_numbers(len(episodes))
        return cls(episodes, training), cls(episodes, held_out) if held_out else None

    def positions(self, count: int, rng: np.random.Generator, extra_firsts: int = 0) -> np.ndarray:
        """`[count, 2]` of episode number and step. All steps are equally likely, but for `extra_firsts`."""
        if extra_firsts not in self._ends:
            self._ends[extra_firsts] = np.cumsum(self._lengths + extra_firsts)
        ends = self._ends[extra_firsts]
        draws = rng.integers(ends[-1], size=count)
        chosen = np.searchsorted(ends, draws, side="right")
        steps = np.maximum(draws - ends[chosen] + self._lengths[chosen], 0)
        return np.stack([self._numbers[chosen], steps], axis=1)

    def frames(self, count: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Observations that were acted on, so never an episode's last."""
        return frames_at(self._episodes, self.positions(count, rng))

    def sample(self, rows: int, steps: int, rng: np.random.Generator, earliest: int = 0) -> Batch:
        """Windows of up to `steps` steps, which start no sooner than `earliest` where their episode is that long.

        Where a window starts never depends on where its episode ends, or M would learn to count up to an
        ending. First steps are drawn more often, since no other window covers them.
        """
        origin = self.positions(rows, rng, extra_firsts=steps // 4)
        if earliest:
            origin[:, 1] = [max(step, min(earliest, len(self._episodes[number]) - 1)) for number, step in origin]
        return self.windows(origin, steps)

    def windows(self, origin: np.ndarray, steps: int) -> Batch:
        rows, example = len(origin), self._episodes[0]
        # Logs and an env may give a vector in different precisions.
        dtypes = {key: np.result_type(v.dtype, self._episodes[-1].obs[key].dtype) for key, v in example.obs.items()}
        obs = {key: np.zeros((rows, steps + 1, *v.shape[1:]), dtypes[key]) for key, v in example.obs.items()}
        action = np.zeros((rows, steps, example.action.shape[1]), np.float32)
        reward = np.zeros((rows, steps), np.float32)
        terminated, valid, has_next = np.zeros((3, rows, steps), bool)
        for row, (number, first) in enumerate(origin.tolist()):
            episode = self._episodes[number]
            length = min(steps, len(episode) - first)
            for key, values in episode.obs.items():
                obs[key][row, : length + 1] = values[first : first + length + 1]
            action[row, :length] = episode.action[first : first + length]
            reward[row, :length] = episode.reward[first : first + length]
            valid[row, :length] = has_next[row, :length] = True
            if first + length == len(episode):
                terminated[row, length - 1] = episode.ending == "terminated"
                has_next[row, length - 1] = episode.has_last_obs
        return Batch(
            {key: torch.from_numpy(values) for key, values in obs.items()},
            *map(torch.from_numpy, (action, reward, terminated, valid, has_next, origin)),
        )
