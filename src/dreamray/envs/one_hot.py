"""Between choices as an env numbers them and as models see them."""

import numpy as np

from dreamray.core.spaces import LeafSpec


class OneHot:
    """Converts batches. `to_model` raises ValueError for what is outside the space."""

    def __init__(self, space: LeafSpec) -> None:
        self.space = space
        self._sizes, self._starts = np.array(space.choices), np.array(space.starts)
        self._firsts, self._size = self._sizes.cumsum() - self._sizes, space.size
        # The value that each column stands for, and the number that it belongs to.
        self.values = np.arange(self._size) + np.repeat(self._starts - self._firsts, self._sizes)
        self.owners = np.repeat(np.arange(len(self._sizes)), self._sizes)

    def to_model(self, raw: np.ndarray, rows: int) -> np.ndarray:
        one_hot = raw.reshape(rows, len(self._sizes))[:, self.owners] == self.values
        if np.count_nonzero(one_hot) != raw.size:
            raise ValueError(f"{raw.tolist()!s:.200} is outside the space")
        return one_hot.astype(np.float32)

    def to_raw(self, batch: np.ndarray) -> np.ndarray:
        """A group of zeros gives its first value."""
        if len(self._sizes) == 1:
            return self.values[(batch > 0.5).argmax(1)].reshape(-1, *self.space.shape).astype(self.space.dtype)
        places = np.add.reduceat((batch > 0.5) * (self.values - self._starts[self.owners]), self._firsts, axis=1)
        return (places + self._starts).reshape(-1, *self.space.shape).astype(self.space.dtype)
