"""Novelty as the distance of a code from its nearest neighbours in a sample of the data.

It needs no training, so it suits codes that change with every fit. An ensemble never catches up with those, and then
disagrees most wherever they change most.
"""

import torch
from torch import Tensor, nn

SAMPLE_SIZE = 512

_NEIGHBOURS = 8
# Dreams can stay in a rare place for long, and must not find that better than a prize that ends the episode.
_MOST_NOVELTY = 0.2


class Density(nn.Module):
    codes: Tensor
    usual_distance: Tensor

    def __init__(self, codes: Tensor) -> None:
        super().__init__()
        self.register_buffer("codes", codes)
        self.register_buffer("usual_distance", (2 * codes.var(0, correction=0).sum()).clamp(min=1e-6))

    def novelty(self, code: Tensor, action: Tensor) -> Tensor:
        """About 0 where the data is dense."""
        partial = torch.addmm(self.codes.square().sum(1), code, self.codes.T, alpha=-2)
        nearest = partial.topk(min(_NEIGHBOURS, len(self.codes)), dim=1, largest=False, sorted=False).values
        return ((nearest.mean(1) + code.square().sum(1)) / self.usual_distance).clamp_(0, 1) * _MOST_NOVELTY
