"""The codecs of what is not an image. By default nothing is lost, so nothing is learned but a scale."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from dreamray.core.protocols import Gaussian
from dreamray.models.config import CodecConfig

# As shares of a value: two steps of float32, and what a long computation in float64 gathers.
_FLOAT32_ROUNDING, _FLOAT64_ROUNDING = 2.0**-22, 1e-12


class ChoiceCodec(nn.Module):
    """One-hot choices are their own code, and the dynamics model draws them as choices."""

    def __init__(self, choices: tuple[int, ...]) -> None:
        super().__init__()
        self.choices, self.code_size = choices, sum(choices)

    def calibrate(self, obs: Tensor) -> None:
        pass

    def encode(self, obs: Tensor) -> Gaussian:
        return Gaussian(obs, torch.zeros_like(obs))

    def decode(self, code: Tensor) -> Tensor:
        return code


class VectorCodec(nn.Module):
    """It centres in float64, so that small changes around a large value survive."""

    centre: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.code_size = size
        self.register_buffer("centre", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(size))

    def calibrate(self, obs: Tensor) -> None:
        self.centre.copy_(obs.double().mean(0))
        self.scale.copy_(spread(obs))

    def encode(self, obs: Tensor) -> Gaussian:
        code = (obs - self.centre).float() / self.scale
        return Gaussian(code, torch.zeros_like(code))

    def decode(self, code: Tensor) -> Tensor:
        return code * self.scale + self.centre


class VectorAutoencoder(VectorCodec):
    """A perceptron on the standardised vector, and its mirror image."""

    def __init__(self, size: int, config: CodecConfig) -> None:
        super().__init__(size)
        self.code_size = config.code_size
        sizes = [size, *config.layers, config.code_size]
        self.encoder, self.decoder = _perceptron(sizes), _perceptron(sizes[::-1])

    def encode(self, obs: Tensor) -> Gaussian:
        code = self.encoder(super().encode(obs).mean).float()
        return Gaussian(code, torch.zeros_like(code))

    def decode(self, code: Tensor) -> Tensor:
        return super().decode(self.decoder(code).float())

    def loss(self, obs: Tensor) -> dict[str, Tensor]:
        return {"reconstruction": self.error(self.encode(obs).mean, obs) / len(obs)}

    def error(self, code: Tensor, obs: Tensor, earlier: Tensor | None = None) -> Tensor:
        return (self.decoder(code).float() - VectorCodec.encode(self, obs).mean).square().sum()


def spread(samples: Tensor) -> Tensor:
    """The standard deviation over rows, or 1 for what varies by no more than rounding."""
    low, high = samples.aminmax(dim=0)
    was_float32 = (samples == samples.float()).all(0)
    varies = high - low > torch.where(was_float32, _FLOAT32_ROUNDING, _FLOAT64_ROUNDING) * high.abs()
    return torch.where(varies, samples.double().std(0, correction=0).float(), 1.0)


def _perceptron(sizes: list[int]) -> nn.Sequential:
    return nn.Sequential(*[part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.SiLU())][:-1])
