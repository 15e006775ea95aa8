"""Telling when collected episodes teach little, because nothing moves in them."""

import numpy as np

from dreamray.data.sampler import Sampler
from dreamray.data.store import EpisodeStore

_WINDOWS, _STEPS = 256, 4
# Of a number's spread over the data.
_STILL = 1e-3


def stuck_share(store: EpisodeStore) -> float:
    """Of the stretches of steps in which the action changes, those in which neither observation nor reward does."""
    sampler = Sampler(store.episodes)
    batch = sampler.windows(sampler.positions(_WINDOWS, np.random.default_rng(0)), _STEPS)
    tried = (batch.action.diff(dim=1).any(2) & batch.has_next[:, 1:]).any(1)
    moved = ((batch.reward.diff(dim=1) != 0) & batch.valid[:, 1:]).any(1)
    for values in batch.obs.values():
        values = values.flatten(2)
        least = _STILL * values[:, 0].double().std(0) if values.is_floating_point() else 0
        moved |= ((values.diff(dim=1).abs() > least).any(2) & batch.has_next).any(1)
    return float((tried & ~moved).sum() / tried.sum().clamp(min=1))
