"""V for a whole observation: one codec a key, their codes side by side."""

import torch
from torch import Tensor, nn

from dreamray.core.protocols import Gaussian
from dreamray.core.spaces import EnvSpec
from dreamray.models.codecs.conv_vae import ConvVae
from dreamray.models.codecs.vector import VectorCodec
from dreamray.models.config import CodecConfig


class Codec(nn.Module):
    """Observations are dicts of `[B, ...]`; codes are `[B, code_size]`."""

    def __init__(self, spec: EnvSpec, config: CodecConfig) -> None:
        super().__init__()
        self._by_key: dict[str, ConvVae | VectorCodec] = {
            key: ConvVae(shape, config) if key in spec.image_keys else VectorCodec(shape[0])
            for key, shape in spec.shapes.items()
        }
        # A list, because an env's key need not be a legal module name.
        self.parts = nn.ModuleList(self._by_key.values())
        self._sizes = [part.code_size for part in self._by_key.values()]
        self.code_size = sum(self._sizes)

    def calibrate(self, obs: dict[str, Tensor]) -> None:
        """Set the fixed scales from a sample of observations."""
        for key, part in self._by_key.items():
            part.calibrate(obs[key])

    def encode(self, obs: dict[str, Tensor]) -> Gaussian:
        means, stds = zip(*(part.encode(obs[key]) for key, part in self._by_key.items()), strict=True)
        return Gaussian(torch.cat(means, dim=1), torch.cat(stds, dim=1))

    def decode(self, code: Tensor) -> dict[str, Tensor]:
        pieces = zip(self._by_key.items(), code.split(self._sizes, dim=1), strict=True)
        return {key: part.decode(piece) for (key, part), piece in pieces}

    def loss(self, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Weighted terms, summed over the images."""
        losses = [part.loss(obs[key]) for key, part in self._by_key.items() if isinstance(part, ConvVae)]
        return {name: torch.stack([loss[name] for loss in losses]).sum() for name in losses[0]}
