"""The one loop that collects, evaluates and dreams."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dreamray.core.devices import run_and_record
from dreamray.core.protocols import Policy, State, World, select_rows

# A row this unlikely to be alive counts as finished.
MIN_SURVIVAL = 0.02
# Finished rows are masked, and dropped once they are this share of the batch.
_DROP_AT = 0.2
# Asking a GPU whether any row is alive stalls it.
_REPLAYS_BETWEEN_CHECKS = 8


class Rollout(NamedTuple):
    returns: Tensor  # [rows]
    steps: int  # of rows that were alive


class _Rows:
    """Episodes under way."""

    def __init__(self, world: World, policy: Policy, seeds: Sequence[int]) -> None:
        self._world, self._policy = world, policy
        self.state, self.memory = world.reset(seeds), policy.initial(len(seeds))
        self.numbers = torch.arange(len(seeds), device=self.state["rng_key"].device)
        self.returns = torch.zeros_like(self.numbers, dtype=torch.float32)
        self.survival = torch.ones_like(self.returns)

    def advance(self) -> None:
        action, self.memory = self._policy.act(self.state, self.memory)
        self.state, reward, p_end = self._world.step(self.state, action)
        self.returns.index_add_(0, self.numbers, self.survival * reward)
        self.survival.addcmul_(self.survival, p_end, value=-1)
        self.survival.masked_fill_((self.survival < MIN_SURVIVAL) | self._world.stopped(self.state), 0)

    def drop_finished(self) -> None:
        keep = self.survival.nonzero().squeeze(1)
        self.state, self.memory = select_rows(self.state, keep), select_rows(self.memory, keep)
        self.survival, self.numbers = self.survival[keep], self.numbers[keep]


@torch.inference_mode()
def rollout(world: World, policy: Policy, seeds: Sequence[int], cuda_graph: bool = True) -> Rollout:
    """Play one episode a seed, all as one batch.

    Each reward is weighted by the chance of having survived until then. In a real env that is the plain
    return; in the dream it is the expected one, which is far less noisy than drawing each ending.
    """
    rows = _Rows(world, policy, seeds)
    steps = _replay(rows) if cuda_graph and rows.returns.is_cuda else _step(rows)
    return Rollout(rows.returns.cpu(), steps)


def _step(rows: _Rows) -> int:
    alive, steps = len(rows.numbers), 0
    while alive:
        rows.advance()
        steps += alive
        alive = int(rows.survival.count_nonzero())
        if alive <= (1 - _DROP_AT) * len(rows.numbers):
            rows.drop_finished()
    return steps


def _replay(rows: _Rows) -> int:
    """On a GPU, launching a step's kernels costs more than its finished rows do, so the batch keeps its shape."""
    steps = rows.numbers.new_zeros(())

    def advance_in_place() -> None:
        state, memory = rows.state, rows.memory
        steps.add_(rows.survival.count_nonzero())
        rows.advance()
        rows.state, rows.memory = _overwrite(state, rows.state), _overwrite(memory, rows.memory)

    again = run_and_record(advance_in_place)
    while rows.survival.any():
        for _ in range(_REPLAYS_BETWEEN_CHECKS):
            again()
    return int(steps)


def _overwrite(old: State, new: State) -> State:
    for key, value in new.items():
        old[key].copy_(value)
    return old
