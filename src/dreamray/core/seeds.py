"""Randomness as a pure function of labels, so that no result depends on order, worker or restart."""

import contextlib
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

# Training plays env seeds from here up and scoring plays seeds below, so the two never meet.
FIRST_TRAINING_SEED = 2**30

# Words are signed and wrap around, since torch has no unsigned arithmetic.
_GOLDEN, _STRIDE, _FIRST_MIX, _SECOND_MIX = (
    word - 2**64 for word in (0x9E3779B97F4A7C15, 0xD1342543DE82EF95, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


def derive_seed(*labels: int | str) -> int:
    """A 63-bit seed that depends on the labels alone."""
    digest = hashlib.blake2b("/".join(map(str, labels)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def training_seed(*labels: int | str) -> int:
    """A seed for one training episode. It fits 31 bits, as some simulators need."""
    return FIRST_TRAINING_SEED + derive_seed(*labels) % FIRST_TRAINING_SEED


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For torch's own generator, which is left as the caller had it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def first_rng_key(seeds: ArrayLike) -> np.ndarray:
    """The noise key of each episode's first step. Step t's key is this plus t."""
    return _shifted(_scramble(np.asarray(seeds, dtype=np.int64) + _GOLDEN), 2)


def uniform[Array: (np.ndarray, torch.Tensor)](rng_key: Array, count: int) -> Array:
    """`[rows, count]` floats strictly inside (0, 1), the same on any device. A row depends on its own key alone."""
    library: Any = np if isinstance(rng_key, np.ndarray) else torch
    # Each 64-bit word gives two numbers.
    offsets = library.arange(1, (count + 1) // 2 + 1, dtype=library.int64, device=rng_key.device) * _GOLDEN
    halves = _scramble(rng_key[:, None] * _STRIDE + offsets).view(library.int32)[:, :count]
    return (library.asarray(_shifted(halves, 9), dtype=library.float32) + 0.5) * 2.0**-23


def uniform_rows(rng_key: torch.Tensor, count: int) -> torch.Tensor:
    """`uniform` for tensors, by way of numpy on a CPU, where that is faster. A tape can record only torch's calls."""
    if rng_key.is_cpu and not torch.overrides.has_torch_function((rng_key,)):
        return torch.from_numpy(uniform(rng_key.numpy(), count))
    return uniform(rng_key, count)


def _scramble[Array: (np.ndarray, torch.Tensor)](words: Array) -> Array:
    """The SplitMix64 output function."""
    words = (words ^ _shifted(words, 30)) * _FIRST_MIX
    words = (words ^ _shifted(words, 27)) * _SECOND_MIX
    return words ^ _shifted(words, 31)


def _shifted[Array: (np.ndarray, torch.Tensor)](words: Array, places: int) -> Array:
    """To the right, as if unsigned."""
    return (words >> places) & (2 ** (8 * words.itemsize - places) - 1)
