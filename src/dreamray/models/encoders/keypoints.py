"""The places of the things that move in an image, found without labels.

A network shares each patch out among a few keypoints, and a keypoint is the centroid of its share of what differs from
the background. Places move smoothly, so their dynamics take far fewer updates to learn than those of a free code.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.models.encoders.patches import PATCH, Patches

COUNT = 12
# Each has a row, a column and a size.
SIZE = 3 * COUNT

_UNITS, _GAIN, _PLACE_GAIN = 16, 8.0, 3.0
# Pixels in one unit of a place, in an image of 64x64.
_UNIT = 16
# Of a pixel's range: a smaller difference is noise.
_FAINT = 0.02
# In pixels of full contrast: a keypoint with less is at the centre, and one with twice as much at its place.
_LEAST_MASS = 0.03
# In pixels: no keypoint gains from being narrower, and the width of its mark for the decoder.
_LEAST_WIDTH, _MARK_WIDTH = 1.5, 3.0
# What a nat of telling keypoints apart costs, against the logarithm of their variances.
_INFORMATION_COST = 0.55
# Against what has just changed.
_STILL_WEIGHT = 0.05
_MOST_LOGIT = 20.0


class Keypoints(nn.Module):
    """It takes patches `[B, patches, numbers]`, as differences from the background in shares of their range."""

    centres: Tensor
    moments: Tensor

    def __init__(self, height: int, width: int, colours: int) -> None:
        super().__init__()
        self.stem, self.merging = nn.Linear(PATCH**2 * colours, _UNITS), nn.Linear(4 * _UNITS, 2 * _UNITS)
        self.by_patch, self.by_square = nn.Linear(_UNITS, COUNT), nn.Linear(2 * _UNITS, 4 * COUNT)
        self.by_place = nn.Parameter(torch.zeros(4, COUNT))
        self._unit = _UNIT * max(height, width) / 64
        axes = (torch.arange(side) - (side - 1) / 2 for side in (height, width))
        places = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=2)
        pixels = Patches(height, width)(places[None])[0].unflatten(1, (-1, 2))
        self.register_buffer("centres", pixels.mean(1).T.contiguous(), persistent=False)
        # From a patch's numbers to its mass, and to that mass's first and second moments about its centre.
        offsets = pixels[0] - pixels[0].mean(0)
        powers = torch.cat([torch.ones(len(offsets), 1), offsets, offsets.square().sum(1, keepdim=True)], dim=1)
        self.register_buffer("moments", powers.T.repeat_interleave(colours, dim=1) / colours, persistent=False)

    @torch.no_grad()
    def forward(self, patches: Tensor) -> Tensor:
        """`[B, SIZE]`: all rows, all columns, and all sizes."""
        mass, places = (self._moments(patches)[:, :3] @ self._shares(patches)).float().split([1, 2], dim=1)
        places = places / (mass.clamp(min=_LEAST_MASS) * self._unit) * (mass / _LEAST_MASS - 1).clamp(0, 1)
        return torch.cat([places, (mass * 10).log1p() / 3], dim=1).flatten(1)

    def loss(self, patches: Tensor, earlier: Tensor) -> Tensor:
        """An information bottleneck: keypoints are to be narrow, and to say little about which patch is theirs."""
        moments, shares = self._moments(patches), self._shares(patches)
        mass, changed = moments[:, :1], self._moments(patches - earlier)[:, :1]
        weight = _STILL_WEIGHT + (changed / (mass + 1e-3)).clamp(max=1)
        # By its root, so that a ball counts beside a wall.
        moments = moments * (weight * (mass * weight + 0.1).rsqrt())
        moments = moments / moments[:, 0].sum().clamp(min=1e-6)
        with torch.autocast("cuda", enabled=False):
            own, first, second = (moments @ shares).split([1, 2, 1], dim=1)
        own = own + 1e-9
        variance = (second / own - (first / own).square().sum(1, keepdim=True)).clamp(min=0) / 2
        usual = own.sum(0)
        information = (moments[:, :1] @ (shares * shares.log())).sum() - (usual * usual.log()).sum()
        return (own * (variance + _LEAST_WIDTH**2).log()).sum() + _INFORMATION_COST * information

    def marks(self, points: Tensor) -> Tensor:
        """`[B, SIZE, patches]`: how near each keypoint is to each patch, and on which side of it."""
        places, sizes = points.detach().view(-1, 3, COUNT, 1).split([2, 1], dim=1)
        offsets = places * (self._unit / _MARK_WIDTH) - self.centres.unsqueeze(1) / _MARK_WIDTH
        nearness = offsets.square().sum(1, keepdim=True).clamp_(max=30).mul_(-0.5).exp_() * (sizes * 4).clamp(0, 2)
        return torch.cat([nearness, nearness * offsets], dim=1).flatten(1, 2)

    def _shares(self, patches: Tensor) -> Tensor:
        """`[B, patches, COUNT]`. The softmax is written out, since torch's is slow over a short last axis."""
        units = functional.hardswish(functional.linear(patches, self.stem.weight * _GAIN, self.stem.bias))
        around = self.by_square(functional.hardswish(self.merging(units.unflatten(1, (-1, 4)).flatten(2))))
        places = self.centres / self._unit
        by_place = torch.cat([places, places.square() - 1.3]).T @ (self.by_place * _PLACE_GAIN)
        logits = self.by_patch(units).float().add_(around.view(len(units), -1, COUNT)).add_(by_place)
        powers = logits.clamp(-_MOST_LOGIT, _MOST_LOGIT).exp()
        return powers / (powers @ powers.new_ones(COUNT, COUNT))

    def _moments(self, patches: Tensor) -> Tensor:
        """`[B, 4, patches]`: of what clearly differs, about the image's centre."""
        clear = patches.abs().sub_(_FAINT).relu_().flatten(0, 1)
        with torch.autocast("cuda", enabled=False):
            moments = (self.moments @ clear.T).unflatten(1, (len(patches), -1)).transpose(0, 1)
        mass, first, second = moments.split([1, 2, 1], dim=1)
        moved = torch.addcmul(first, mass, self.centres)
        return torch.cat([mass, moved, second + ((first + moved) * self.centres).sum(1, keepdim=True)], dim=1)
