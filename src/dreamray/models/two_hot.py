"""Predicting a number as a softmax over bins, so that a rare large reward leaves no noise on the usual ones."""

import torch
from torch import Tensor

BINS = 45
# The outermost bins lie this far from the centre, in the logarithm of the unit.
_REACH = 8.0


def spaced_bins(centre: Tensor, unit: Tensor) -> Tensor:
    """Their values, which lie closer together near the centre."""
    levels = torch.linspace(-_REACH, _REACH, BINS)
    return centre + unit * levels.sign() * levels.abs().expm1()


def two_hot_loss(logits: Tensor, values: Tensor, bins: Tensor) -> Tensor:
    """`[B]`: the cross-entropy with the two bins around each value, weighted so that their mean is that value.

    `bins` never fall, and may repeat at either end. Of equal bins, the innermost is used.
    """
    first, last = (bins == bins[0]).sum() - 1, (bins < bins[-1]).sum()
    above = torch.bucketize(values, bins).clamp(max=last).clamp(min=first + 1).clamp(max=len(bins) - 1)
    low, high = bins[above - 1], bins[above]
    share = torch.where(high > low, (values - low) / (high - low), 1).clamp(0, 1)
    of_low, of_high = logits.float().log_softmax(1).gather(1, torch.stack([above - 1, above], dim=1)).unbind(1)
    return -of_low.lerp(of_high, share)
