"""Learned codes of many choices, and of grids of categories."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.core.layout import Layout
from dreamray.models.config import CodecConfig
from dreamray.models.encoders.latent import UNITS, Latent
from dreamray.models.perceptron import Perceptron

# Of a grid of whole numbers: the values that one number can be told to have, and the size of a cell's embedding.
_LEVELS, _CELL_SIZE = 16, 8


class ChoicesLatent(Latent):
    """Of many one-hot groups, such as the planes of a board."""

    usual: Tensor

    def __init__(self, choices: tuple[int, ...], config: CodecConfig) -> None:
        super().__init__(config)
        self._layout, self._are_bits = Layout(choices), set(choices) == {2}
        size = len(choices) if self._are_bits else sum(choices)
        self.encoder = Perceptron([size, UNITS, self.code_size], last_gain=1)
        self.decoder = Perceptron([self.code_size, UNITS, UNITS, size])
        self.register_buffer("usual", torch.full((size,), 0.5))

    def calibrate(self, obs: Tensor) -> None:
        self.usual.copy_(self._values(obs).mean(0).clamp(0.01, 0.99))

    def embed(self, obs: Tensor) -> Tensor:
        # Few values differ from the usual ones, so they need a gain to stand out.
        return self.encoder((self._values(obs) - self.usual) * 4)

    def decode(self, code: Tensor) -> Tensor:
        logits = self._logits(code)
        logits = torch.stack([-logits, logits], dim=2).flatten(1) if self._are_bits else logits
        return self._layout.choose(logits, code[:, :0])

    def error(self, code: Tensor, obs: Tensor, earlier: Tensor | None = None) -> Tensor:
        if self._are_bits:
            return functional.binary_cross_entropy_with_logits(self._logits(code), self._values(obs), reduction="sum")
        return -(self._layout.log_probs(self._logits(code)) * obs.T).sum()

    def _values(self, obs: Tensor) -> Tensor:
        return obs[:, 1::2] if self._are_bits else obs

    def _logits(self, code: Tensor) -> Tensor:
        return self.decoder(code).float() + (self.usual.logit() if self._are_bits else self.usual.log())


class GridLatent(Latent):
    """Of cells that hold whole numbers, which are read as categories. A wider range is cut into as many levels."""

    lowest_and_step: Tensor

    def __init__(self, count: int, channels: int, config: CodecConfig) -> None:
        super().__init__(config)
        self._channels, size = channels, count // channels * _CELL_SIZE
        self.cell_encoder, self.cell_decoder = (
            nn.Linear(channels * _LEVELS, _CELL_SIZE, bias=False),
            nn.Linear(_CELL_SIZE, channels * _LEVELS),
        )
        nn.init.normal_(self.cell_encoder.weight, std=channels**-0.5)
        self.encoder = Perceptron([size, UNITS, self.code_size], last_gain=1)
        self.decoder = Perceptron([self.code_size, UNITS, UNITS, size], last_gain=1)
        self.register_buffer("lowest_and_step", torch.tensor([[0.0], [1.0]]).repeat(1, channels))

    def calibrate(self, obs: Tensor) -> None:
        low, high = obs.float().reshape(-1, self._channels).aminmax(dim=0)
        # Categories count from zero, and some may not have been seen yet.
        low = torch.where((low > 0) & (high < _LEVELS), 0, low)
        self.lowest_and_step.copy_(torch.stack([low, ((high - low) / (_LEVELS - 1)).clamp(min=1)]))

    def embed(self, obs: Tensor) -> Tensor:
        levels = self._levels(obs).unsqueeze(3)
        one_hot = levels.new_zeros(*levels.shape[:3], _LEVELS, dtype=torch.float32).scatter_(3, levels, 1.0)
        return self.encoder(self.cell_encoder(one_hot.flatten(2)).flatten(1))

    def decode(self, code: Tensor) -> Tensor:
        levels = self._logits(code).argmax(1).T.reshape(len(code), -1, self._channels)
        return (levels * self.lowest_and_step[1] + self.lowest_and_step[0]).flatten(1)

    def error(self, code: Tensor, obs: Tensor, earlier: Tensor | None = None) -> Tensor:
        return functional.cross_entropy(self._logits(code), self._levels(obs).flatten(0, 1).T, reduction="sum")

    def _levels(self, obs: Tensor) -> Tensor:
        """`[B, cells, channels]`."""
        lowest, step = self.lowest_and_step
        return ((obs.unflatten(1, (-1, self._channels)) - lowest) / step).round().clamp(0, _LEVELS - 1).long()

    def _logits(self, code: Tensor) -> Tensor:
        """`[channels, levels, B * cells]`, since a softmax over a short last axis is several times slower."""
        cells, layer = self.decoder(code).reshape(-1, _CELL_SIZE), self.cell_decoder
        return torch.addmm(layer.bias.unsqueeze(1), layer.weight, cells.T).float().unflatten(0, (self._channels, -1))
