"""Measuring whether one observation tells what comes next, or only several together do, as with positions alone."""

import numpy as np
import torch

from dreamray.core.seeds import seeded
from dreamray.data.sampler import Sampler
from dreamray.data.stacking import stacked
from dreamray.data.store import EpisodeStore
from dreamray.models.encoders.vector import spread
from dreamray.models.ensemble import FIRST_UPDATES, Ensemble

STACKED_FRAMES = 4

_MOST_STEPS, _LEAST_STEPS = 4096, 100
# Errors are shares of the variance. A stack must leave no more than a small part of a large one.
_LARGE_ERROR, _SMALL_PART = 0.2, 0.25


def needs_frames(store: EpisodeStore, seed: int) -> bool:
    """Two ensembles predict the next change and the reward, one from the newest frame and one from the stack."""
    sampler = Sampler(stacked(store, dict.fromkeys(store.spec.shapes, STACKED_FRAMES)).episodes)
    positions = np.unique(sampler.positions(_MOST_STEPS, np.random.default_rng(seed)), axis=0)
    batch = sampler.windows(positions, 1)
    known = batch.has_next[:, 0] | batch.terminated[:, 0]
    if known.sum() < _LEAST_STEPS:
        return False
    frames = torch.cat([values.unflatten(2, (STACKED_FRAMES, -1)) for values in batch.obs.values()], dim=3)[known]
    frames = (frames - frames[:, 0, -1].mean(0)).float()
    newest = torch.cat([frames[:, 0, -1], batch.action[known, 0]], dim=1)
    targets = torch.cat([frames.diff(dim=1)[:, 0, -1] * batch.has_next[known], batch.reward[known]], dim=1)
    varies = targets.amax(0) > targets.amin(0)
    targets = (targets - targets.mean(0)) / spread(targets)
    # Short stretches are held out, since neighbouring steps are nearly the same.
    held_out, errors = torch.arange(len(targets)) // 10 % 4 == 0, []
    for inputs in (newest, torch.cat([newest, frames[:, 0].diff(dim=1).flatten(1)], dim=1)):
        with seeded(seed), torch.no_grad():
            ensemble = Ensemble(inputs.shape[1], targets.shape[1])
            ensemble.fit(inputs[~held_out], targets[~held_out], FIRST_UPDATES // 2)
            error = (ensemble(inputs[held_out]).mean(0) - targets[held_out]).square().mean(0)
        errors.append(torch.stack([error[:-1][varies[:-1]].mean(), error[-1]]))
    return bool(((errors[0] > _LARGE_ERROR) & (errors[1] < _SMALL_PART * errors[0])).any())
