"""Frames that stay compressed until they are read."""

from collections.abc import Callable
from compression import zstd
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# Neighbouring frames compress well together, yet reading one unpacks them all.
BLOCK = 8
# Smaller frames are not worth unpacking, and nor are those that keep more than this share of their size.
_LEAST_FRAME_BYTES, _MOST_KEPT = 512, 0.75


def compress(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The bytes of all blocks and where each begins, with the end last. None where that would gain little."""
    if frames[0].nbytes < _LEAST_FRAME_BYTES:
        return None
    blocks = [zstd.compress(frames[first : first + BLOCK].tobytes(), 1) for first in range(0, len(frames), BLOCK)]
    edges = np.cumsum([0, *map(len, blocks)])
    return (
        (np.frombuffer(bytearray().join(blocks), np.uint8), edges) if edges[-1] < _MOST_KEPT * frames.nbytes else None
    )


@dataclass(frozen=True, eq=False)
class Compressed(NDArrayOperatorsMixin):
    """As much of an array as its readers use. `damaged` makes the error to raise, from its cause."""

    data: np.ndarray
    edges: np.ndarray
    shape: tuple[int, ...]
    dtype: np.dtype
    damaged: Callable[[str], Exception]
    first: int = 0

    def view(self, frames: slice) -> Compressed:
        """It holds only its own blocks, so that it travels light."""
        first, end = self.first + frames.start, self.first + frames.stop
        edges = self.edges[first // BLOCK : -(-end // BLOCK) + 1]
        data, shape = self.data[edges[0] : edges[-1]], (end - first, *self.shape[1:])
        return replace(self, data=data, edges=edges - edges[0], shape=shape, first=first % BLOCK)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, tuple):
            return self[:][index]
        places = np.asarray(range(len(self))[index] if isinstance(index, int | slice) else np.arange(len(self))[index])
        blocks, within = np.divmod(places.ravel() + self.first, BLOCK)
        frames = np.empty((places.size, *self.shape[1:]), self.dtype)
        for block in set(blocks.tolist()):
            wanted = blocks == block
            frames[wanted] = self._unpack(block, within[wanted])
        return frames.reshape(*places.shape, *self.shape[1:])

    def _unpack(self, block: int, frames: np.ndarray) -> np.ndarray:
        size = self.dtype.itemsize * int(np.prod(self.shape[1:]))
        data = self.data[self.edges[block] : self.edges[block + 1]].data
        try:
            # Only as far as is needed, which also bounds what a damaged file can ask for.
            content = zstd.ZstdDecompressor().decompress(data, (int(frames.max()) + 1) * size)
            return np.frombuffer(content, self.dtype).reshape(-1, *self.shape[1:])[frames]
        except (zstd.ZstdError, ValueError, IndexError) as error:
            raise self.damaged("its frames cannot be unpacked") from error
