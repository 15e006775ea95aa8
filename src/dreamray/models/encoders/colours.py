"""Weighing a pixel by how rare its colour is, which keeps small things in a code."""

from collections.abc import Iterable

import torch
from torch import Tensor

_BITS = 3
_MOST_WEIGHT = 30.0


def even_weights(colours: int) -> Tensor:
    return torch.ones(2 ** (_BITS * min(colours, 3)))


def rarity_weights(images: Iterable[Tensor], bins: int, power: float) -> Tensor:
    """For each of `colour_bins`, with a mean of about 1 over the pixels of these batches."""
    counts = torch.stack([torch.bincount(colour_bins(part).flatten(), minlength=bins) for part in images]).sum(0)
    frequency = counts / counts.sum()
    weight = (frequency + 1e-9) ** -power
    return (weight / (weight * frequency).sum()).clamp(max=_MOST_WEIGHT)


def colour_bins(obs: Tensor) -> Tensor:
    """Of pixels `[..., C]` in levels of a byte: coarse colours, from the last three channels at most."""
    levels = (obs if obs.dtype == torch.uint8 else obs.clamp(0, 255).to(torch.uint8)) >> (8 - _BITS)
    first, *others = levels[..., -3:].unbind(-1)
    bins = first.int()
    for level in others:
        bins.mul_(2**_BITS).add_(level)
    return bins
