"""A dynamics model's guesses of its own memory at stored steps, for windows and dreams to start from."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dreamray.core.episode import Batch
from dreamray.data.replay import Replay
from dreamray.models.base import DynamicsModel

# States lie in [-1, 1] and are only guesses, so a byte each is enough.
_LEVELS = 127


class StateTable:
    """A row for every `stride` observations of each episode, in the order of the store."""

    def __init__(self, size: int, stride: int = 1) -> None:
        self.guesses, self._stride = torch.zeros(0, size, dtype=torch.int8), stride

    def cover(self, lengths: np.ndarray) -> int:
        """Grow to episodes of these lengths. Gives the number of the first one that is new."""
        self._firsts, rows = torch.from_numpy(np.cumsum([0, *(lengths // self._stride + 1)])), len(self.guesses)
        self.guesses = functional.pad(self.guesses, (0, 0, 0, int(self._firsts[-1]) - rows))
        return int(torch.searchsorted(self._firsts, rows))

    def at(self, origin: Tensor, count: int = 1) -> Tensor:
        """`[B, count, size]` from each `(episode, step)` on; past an episode's end, anything."""
        return self.guesses[self._rows(origin, count).clamp(max=len(self.guesses) - 1)] / _LEVELS

    def read(self, batch: Batch) -> Tensor:
        return self.at(batch.origin, batch.valid.shape[1] // self._stride + 1)

    def write(self, batch: Batch, guesses: Tensor) -> None:
        """A window's first state was only read, so an episode's stays zero."""
        valid = batch.valid[:, self._stride - 1 :: self._stride]
        self._put(self._rows(batch.origin, guesses.shape[1])[:, 1:][valid], guesses[:, 1:][valid])

    @torch.no_grad()
    def follow(self, dynamics: DynamicsModel, replay: Replay, first: int) -> None:
        """Guess the states of the replay buffer's episodes, which are the table's from `first` on."""
        order = np.argsort(-replay.lengths, kind="stable")
        lengths, places, rows = replay.lengths[order], replay.firsts[order], self._firsts[first + order]
        state = dynamics.start(torch.from_numpy(replay.codes[places]))
        for step in range(1, lengths[0] // self._stride * self._stride + 1):
            if (count := np.count_nonzero(lengths >= step)) < len(places):
                state, places, rows = {key: value[:count] for key, value in state.items()}, places[:count], rows[:count]
            action, code = map(torch.from_numpy, (replay.actions[places + step - 1], replay.codes[places + step]))
            state = dynamics.observe(state, action, code)
            if step % self._stride == 0:
                self._put(rows + step // self._stride, dynamics.guess(state))

    def _put(self, rows: Tensor, guesses: Tensor) -> None:
        # Through numpy, where the last of overlapping windows always wins; with torch's threads any one may.
        self.guesses.numpy()[rows.numpy()] = (guesses * _LEVELS).round().to(torch.int8).numpy()

    def _rows(self, origin: Tensor, count: int) -> Tensor:
        episode, first = origin.unbind(1)
        return (self._firsts[episode] + first // self._stride).unsqueeze(1) + torch.arange(count)
