"""The codec of a vector: nothing is lost, so nothing is learned but a scale."""

import torch
from torch import Tensor, nn

from dreamray.core.protocols import Gaussian


class VectorCodec(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.code_size = size
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def calibrate(self, obs: Tensor) -> None:
        self.centre.copy_(obs.mean(0))
        self.scale.copy_(spread(obs))

    def encode(self, obs: Tensor) -> Gaussian:
        return Gaussian((obs - self.centre) / self.scale, torch.zeros_like(obs))

    def decode(self, code: Tensor) -> Tensor:
        return code * self.scale + self.centre


def spread(samples: Tensor) -> Tensor:
    """The standard deviation over rows, or 1 for what varies by no more than rounding."""
    low, high = samples.aminmax(dim=0)
    varies = high - low > 1e-6 * high.abs()
    return torch.where(varies, samples.double().std(0, correction=0).float(), 1.0)
