"""Codecs that are trained with a dynamics model. Their codes lie on a sphere, with noise of a fixed size."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.core.layout import Layout
from dreamray.core.protocols import Gaussian
from dreamray.core.spaces import EnvSpec
from dreamray.models.config import CodecConfig
from dreamray.models.encoders.codec import Codec
from dreamray.models.perceptron import Perceptron

_NOISE = 0.25
_UNITS = 256
# With more groups than this, choices that are drawn one by one seldom fit together.
_MOST_PLAIN_GROUPS = 8
# Of a grid of whole numbers: the values that one number can be told to have, and the size of a cell's embedding.
_LEVELS, _CELL_SIZE = 16, 8
_PIXEL_WEIGHT, _CHANGE_WEIGHT, _COLOUR_WEIGHT = 8.0, 8.0, 32.0
# As a share of a pixel's range.
_CLEAR_CHANGE = 0.03
_PATCH, _PIXEL_GAIN = 4, 8.0


class _Latent(nn.Module):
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
        values = self.embed(obs).float()
        mean = values * (values.square().mean(1, keepdim=True) + 1e-6).rsqrt()
        return Gaussian(mean, torch.full_like(mean, _NOISE))

    def loss(self, obs: Tensor) -> dict[str, Tensor]:
        return {"reconstruction": self.error(self.encode(obs).sample(), obs) / len(obs)}


class ChoicesLatent(_Latent):
    """Of many one-hot groups, such as the planes of a board."""

    def __init__(self, choices: tuple[int, ...], config: CodecConfig) -> None:
        super().__init__(config)
        self._layout, self._are_bits = Layout(choices), set(choices) == {2}
        size = len(choices) if self._are_bits else sum(choices)
        self.encoder = Perceptron([size, _UNITS, self.code_size], last_gain=1)
        self.decoder = Perceptron([self.code_size, _UNITS, _UNITS, size])
        self.register_buffer("usual", torch.full((size,), 0.5))

    usual: Tensor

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


class GridLatent(_Latent):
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
        self.encoder = Perceptron([size, _UNITS, self.code_size], last_gain=1)
        self.decoder = Perceptron([self.code_size, _UNITS, _UNITS, size], last_gain=1)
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


class FrameLatent(_Latent):
    """Of images `[B, H, W, C]`, as they differ from the median image.

    Layers work on patches that do not overlap, so each is one matrix product. A pixel is decoded as two chances, of
    being brighter and darker, whose cross-entropy keeps small things. Colour is decoded at half the resolution.
    """

    median: Tensor
    step: Tensor
    averages: Tensor

    def __init__(self, shape: tuple[int, ...], config: CodecConfig, takes_floats: bool) -> None:
        super().__init__(config)
        (height, width, colours), units, pixels = shape, config.channels, _PATCH**2
        self._takes_floats, self._shape, patches = takes_floats, shape, height * width // pixels
        self.stem, self.merging = nn.Linear(pixels * colours, units), nn.Linear(4 * units, units)
        self.encoder = Perceptron([patches // 4 * units, _UNITS, self.code_size], last_gain=1)
        self.decoder = Perceptron([self.code_size, _UNITS, patches // 4 * units], last_gain=1)
        self.splitting, self.pixels = nn.Linear(units, 4 * units), nn.Linear(units, 2 * pixels + 4 * colours)
        nn.init.constant_(self.pixels.bias[: 2 * pixels], -4.0)
        self.register_buffer("median", torch.zeros(patches, pixels * colours))
        # The range of each of a patch's numbers.
        self.register_buffer("step", torch.full((pixels * colours,), 255.0))
        self.register_buffer("averages", _averages(colours), persistent=False)

    def calibrate(self, obs: Tensor) -> None:
        if self._takes_floats:
            low, high = obs.flatten(0, 2).aminmax(dim=0)
            self.step.copy_(torch.where(high > low, high - low, 1).repeat(_PATCH**2))
        self.median.copy_(_in_patches(obs[:: -(-len(obs) // 256)]).median(0).values)

    def embed(self, obs: Tensor) -> Tensor:
        patches = functional.linear(self._centred(obs), self.stem.weight * (_PIXEL_GAIN / self.step), self.stem.bias)
        merged = self.merging(functional.hardswish(patches).unflatten(1, (-1, 4)).flatten(2))
        return self.encoder(functional.hardswish(merged).flatten(1))

    def decode(self, code: Tensor) -> Tensor:
        brighter, darker, colour = self._outputs(code)
        grey, (of_grey, of_colour) = brighter.sigmoid() - darker.sigmoid(), self.averages.tensor_split([_PATCH**2], 1)
        shares = grey @ (of_grey.T > 0).float() + colour @ (of_colour.T > 0).float()
        image = _as_images(shares * self.step + self.median, self._shape)
        return image if self._takes_floats else image.round().clamp(0, 255).to(torch.uint8)

    def error(self, code: Tensor, obs: Tensor, earlier: Tensor | None = None) -> Tensor:
        (brighter, darker, colour), averages = self._outputs(code), self.averages / self.step.unsqueeze(1)
        (grey, true_colour), weight = (self._centred(obs) @ averages).tensor_split([_PATCH**2], dim=2), None
        if earlier is not None:
            change = (self._centred(earlier) @ averages[:, : _PATCH**2]).sub_(grey).abs_()
            weight = change.gt_(_CLEAR_CHANGE).mul_(_CHANGE_WEIGHT - 1).add_(1)
        of_brighter, of_darker = (
            functional.binary_cross_entropy_with_logits(logits, shares.clamp(0, 1), weight, reduction="sum")
            for logits, shares in ((brighter, grey), (darker, -grey))
        )
        return _PIXEL_WEIGHT * (of_brighter + of_darker) + _COLOUR_WEIGHT * (colour - true_colour).square().sum()

    def _centred(self, obs: Tensor) -> Tensor:
        return _in_patches(obs).to(torch.float32, copy=True).sub_(self.median)

    def _outputs(self, code: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each patch: the logits of being brighter, those of being darker, and the colours of its quarters."""
        merged = functional.hardswish(self.decoder(code)).unflatten(1, (-1, self.splitting.in_features))
        outputs = self.pixels(functional.hardswish(self.splitting(merged)).unflatten(2, (4, -1)).flatten(1, 2)).float()
        brighter, darker, colour = outputs.tensor_split([_PATCH**2, 2 * _PATCH**2], dim=2)
        return brighter, darker, colour * 0.1


def _averages(colours: int) -> Tensor:
    """The matrix from a patch to the grey of each pixel, and then to how each quarter's colour differs from grey."""
    halves = torch.eye(2).repeat_interleave(_PATCH // 2, dim=0) / (_PATCH // 2)
    grey = torch.kron(torch.eye(_PATCH**2), torch.full((colours, 1), 1 / colours))
    return torch.cat([grey, torch.kron(torch.kron(halves, halves), torch.eye(colours) - 1 / colours)], dim=1)


def _in_patches(images: Tensor) -> Tensor:
    """`[B, patches, numbers]`, with the four patches of each square side by side."""
    rows = images.flatten(2).unflatten(2, (-1, 2, _PATCH * images.shape[3])).unflatten(1, (-1, 2, _PATCH))
    return rows.permute(0, 1, 4, 2, 5, 3, 6).flatten(5).flatten(1, 4)


def _as_images(patches: Tensor, shape: tuple[int, ...]) -> Tensor:
    squares = patches.unflatten(2, (_PATCH, -1)).unflatten(1, (shape[0] // _PATCH // 2, -1, 2, 2))
    return squares.permute(0, 1, 3, 5, 2, 4, 6).reshape(len(patches), *shape)


class LatentCodec(Codec):
    """Images, grids and many choices get a learned code. A few choices and plain numbers stay their own."""

    @staticmethod
    def learns(key: str, spec: EnvSpec) -> bool:
        return key in spec.image_keys + spec.grid_keys or len(spec.parts[key].choices) > _MOST_PLAIN_GROUPS

    def make_part(self, key: str, shape: tuple[int, ...], spec: EnvSpec, config: CodecConfig) -> nn.Module:
        space = spec.parts[key]
        if not self.learns(key, spec):
            return super().make_part(key, shape, spec, config)
        if len(shape) == 3:
            return FrameLatent(shape, config, takes_floats=key in spec.float_image_keys)
        if space.choices:
            return ChoicesLatent(space.choices, config)
        return GridLatent(shape[0], min(space.shape[0], space.shape[-1]) if len(space.shape) > 2 else 1, config)
