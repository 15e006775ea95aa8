"""The base of the codecs that are trained with a dynamics model. A code lies on a sphere, and has a fixed noise."""

import torch
from torch import Tensor, nn

from dreamray.core.protocols import Gaussian
from dreamray.models.config import CodecConfig

UNITS = 256

_NOISE = 0.25


def on_sphere(values: Tensor) -> Gaussian:
    values = values.float()
    mean = values * (values.square().mean(1, keepdim=True) + 1e-6).rsqrt()
    return Gaussian(mean, torch.full_like(mean, _NOISE))


class Latent(nn.Module):
    """`error` may be given the observations of the step before."""

    def __init__(self, config: CodecConfig) -> None:
        super().__init__()
        self.code_size = config.code_size

    def calibrate(self, obs: Tensor) -> None:
        pass

    def embed(self, obs: Tensor) -> Tensor:
        raise NotImplementedError

    def error(self, code: Tensor, obs: Tensor, earlier: Tensor | None = None) -> Tensor:
        raise NotImplementedError

    def encode(self, obs: Tensor) -> Gaussian:
        return on_sphere(self.embed(obs))

    def loss(self, obs: Tensor) -> dict[str, Tensor]:
        return {"reconstruction": self.error(self.encode(obs).sample(), obs) / len(obs)}
