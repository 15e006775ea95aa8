"""The form of an action or a code as models see it: one-hot groups first, then continuous numbers."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import torch
from torch import Tensor

from dreamray.core.spaces import BoxSpec, SpaceSpec, leaves


@dataclass(frozen=True)
class Layout:
    choices: tuple[int, ...] = ()  # the size of each group
    continuous: int = 0
    exogenous: tuple[int, ...] = ()  # the places in a code of what no action affects
    coordinates: tuple[int, ...] = ()  # the places in a code of where things are in an image

    @classmethod
    def of(cls, space: SpaceSpec) -> Layout:
        parts = leaves(space).values()
        choices = tuple(size for part in parts for size in part.choices)
        return cls(choices, sum(part.count for part in parts if not part.choices))

    def __post_init__(self) -> None:
        _ = self.one_hot_size, self._runs  # a traced graph may not fill a cache

    @cached_property
    def one_hot_size(self) -> int:
        return sum(self.choices)

    @property
    def size(self) -> int:
        return self.one_hot_size + self.continuous

    def entropy(self, choice_share: float, of_a_number: float) -> float:
        """In all, if each choice has that share of the most that it can have."""
        return of_a_number * self.continuous + choice_share * sum(map(math.log, self.choices))

    def split(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return values[..., : self.one_hot_size], values[..., self.one_hot_size :]

    def choose(self, scores: Tensor, continuous: Tensor) -> Tensor:
        """`[B, size]`, with the highest of each group's scores chosen."""
        pieces = []
        for columns, size in self._runs:
            groups = scores[:, columns].unflatten(1, (-1, size))
            if size == 2:  # argmax is slow over many short rows
                second = groups[..., 1] > groups[..., 0]
                pieces.append(torch.stack([~second, second], dim=2).flatten(1).float())
            else:
                pieces.append(torch.zeros_like(groups).scatter_(2, groups.argmax(2, keepdim=True), 1.0).flatten(1))
        return torch.cat([*pieces, continuous], dim=1) if pieces else continuous

    def log_probs(self, logits: Tensor) -> Tensor:
        """`[one_hot_size, B]`. Rows come last, since a softmax over a short last axis is several times slower."""
        across = logits.T.contiguous()
        pieces = [across[columns].unflatten(0, (-1, size)).log_softmax(1).flatten(0, 1) for columns, size in self._runs]
        return torch.cat(pieces) if pieces else across

    @cached_property
    def _runs(self) -> list[tuple[slice, int]]:
        """Neighbouring groups of one size are handled together."""
        runs, first = [], 0
        for size, equal in groupby(self.choices):
            runs.append((slice(first, first := first + sum(equal)), size))
        return runs


def pedals(space: SpaceSpec, has_pedals: bool) -> Tensor:
    """Flags of the actions that rest at their lower limit: with `env.pedals`, the numbers that go from zero upwards."""
    boxes = [part for part in leaves(space).values() if isinstance(part, BoxSpec) and not part.choices]
    lows = [low for box in boxes for low in box.low * (box.count // len(box.low))]
    return torch.tensor([has_pedals and low == 0 for low in lows], dtype=torch.bool)


def gumbel(uniform: Tensor) -> Tensor:
    """Added to logits, this noise makes the highest one a draw from their softmax."""
    return uniform.log().neg_().log_().neg_()
