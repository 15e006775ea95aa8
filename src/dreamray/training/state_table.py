"""World Machine's guess of its own state at every stored step."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dreamray.core.episode import Batch

# States lie in [-1, 1] and are only guesses, so a byte each is enough.
_LEVELS = 127


class StateTable:
    """A row for each observation, in the order of the store."""

    def __init__(self, size: int) -> None:
        self.guesses = torch.zeros(0, size, dtype=torch.int8)

    def cover(self, lengths: np.ndarray) -> None:
        """Grow to episodes of these lengths."""
        self._firsts = torch.from_numpy(np.cumsum([0, *(lengths + 1)]))
        self.guesses = functional.pad(self.guesses, (0, 0, 0, int(self._firsts[-1]) - len(self.guesses)))

    def read(self, batch: Batch) -> Tensor:
        """`[B, T+1, size]`; past an episode's end, anything."""
        return self.guesses[self._rows(batch).clamp(max=len(self.guesses) - 1)] / _LEVELS

    def write(self, batch: Batch, guesses: Tensor) -> None:
        """A window's first state was only read, so an episode's stays zero."""
        rows, values = self._rows(batch)[:, 1:][batch.valid], (guesses[:, 1:][batch.valid] * _LEVELS).round()
        # Through numpy, where the last of overlapping windows always wins; with torch's threads any one may.
        self.guesses.numpy()[rows.numpy()] = values.to(torch.int8).numpy()

    def _rows(self, batch: Batch) -> Tensor:
        episode, first = batch.origin.unbind(1)
        return (self._firsts[episode] + first).unsqueeze(1) + torch.arange(batch.valid.shape[1] + 1)
