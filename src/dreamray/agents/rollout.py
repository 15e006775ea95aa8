"""The one loop that collects, evaluates and dreams."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dreamray.core.protocols import Policy, World, select_rows

# A row this unlikely to be alive counts as finished.
MIN_SURVIVAL = 0.02
# Finished rows are masked, and dropped once they are this share of the batch.
_DROP_AT = 0.2


class Rollout(NamedTuple):
    returns: Tensor  # [rows]
    steps: int  # of rows that were alive


@torch.inference_mode()
def rollout(world: World, policy: Policy, seeds: Sequence[int]) -> Rollout:
    """Play one episode a seed, all as one batch.

    Each reward is weighted by the chance of having survived until then. In a real env that is the plain
    return; in the dream it is the expected one, which is far less noisy than drawing each ending.
    """
    state, memory = world.reset(seeds), policy.begin(len(seeds))
    returns, rows = torch.zeros(len(seeds)), torch.arange(len(seeds))
    survival, alive, steps = torch.ones(len(seeds)), len(seeds), 0
    while alive:
        action, memory = policy.act(state, memory)
        state, reward, p_end = world.step(state, action)
        steps += alive
        returns.index_add_(0, rows, survival * reward)
        survival.addcmul_(survival, p_end, value=-1)
        survival.masked_fill_((survival < MIN_SURVIVAL) | world.stopped(state), 0)
        alive = int(survival.count_nonzero())
        if alive <= (1 - _DROP_AT) * len(rows):
            keep = survival.nonzero().squeeze(1)
            state, memory = select_rows(state, keep), select_rows(memory, keep)
            survival, rows = survival[keep], rows[keep]
    return Rollout(returns, steps)
