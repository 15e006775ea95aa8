"""Randomness as a pure function of labels, so that no result depends on order, worker or restart."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike

# Training plays env seeds from here up and scoring plays seeds below, so the two never meet.
FIRST_TRAINING_SEED = 2**30

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def derive_seed(*labels: int | str) -> int:
    """A 63-bit seed that depends on the labels alone."""
    digest = hashlib.blake2b("/".join(map(str, labels)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def training_seed(*labels: int | str) -> int:
    """A seed for one training episode. It fits 31 bits, as some simulators need."""
    return FIRST_TRAINING_SEED + derive_seed(*labels) % FIRST_TRAINING_SEED


def first_luck(seeds: ArrayLike) -> np.ndarray:
    """The noise key of each episode's first step. Step t's key is this plus t."""
    return (_scramble(np.asarray(seeds, dtype=np.uint64) + _GOLDEN) >> np.uint64(2)).astype(np.int64)


def uniform(luck: np.ndarray, count: int) -> np.ndarray:
    """`[rows, count]` floats strictly inside (0, 1). A row depends on its own key alone."""
    # Each 64-bit word gives two numbers.
    offsets = np.arange(1, (count + 1) // 2 + 1, dtype=np.uint64) * _GOLDEN
    words = _scramble(luck.astype(np.uint64)[:, None] * np.uint64(0xD1342543DE82EF95) + offsets)
    bits = (words.view(np.uint32)[:, :count] >> np.uint32(9)).view(np.int32)
    return (bits.astype(np.float32) + np.float32(0.5)) * np.float32(2.0**-23)


def _scramble(words: np.ndarray) -> np.ndarray:
    """The SplitMix64 output function."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
