"""The learned code of an image, for a model that trains its encoder all the time."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.models.config import CodecConfig
from dreamray.models.encoders.colours import colour_bins, even_weights, rarity_weights
from dreamray.models.encoders.latent import UNITS, Latent
from dreamray.models.perceptron import Perceptron

_PATCH, _PIXEL_GAIN = 4, 8.0
_PIXEL_WEIGHT, _COLOUR_WEIGHT = 8.0, 64.0
# A pixel that changes by this share of its range weighs so much more, while no more than so many of them do.
_CLEAR_CHANGE, _CHANGE_WEIGHT, _FEW_PIXELS = 0.03, 7.0, 0.03


class FrameLatent(Latent):
    """Of images `[B, H, W, C]`, as they differ from the median image.

    Layers work on patches that do not overlap, so each is one matrix product. A pixel is decoded as two chances, of
    being brighter and darker, whose cross-entropy keeps small things. Colour is decoded at half the resolution.
    """

    median: Tensor
    step: Tensor
    lowest: Tensor
    averages: Tensor
    colour_weight: Tensor

    def __init__(self, shape: tuple[int, ...], config: CodecConfig, takes_floats: bool) -> None:
        super().__init__(config)
        (height, width, colours), units, pixels = shape, config.channels, _PATCH**2
        self._takes_floats, self._shape, patches = takes_floats, shape, height * width // pixels
        self.stem, self.merging = nn.Linear(pixels * colours, units), nn.Linear(4 * units, units)
        self.encoder = Perceptron([patches // 4 * units, UNITS, self.code_size], last_gain=1)
        self.decoder = Perceptron([self.code_size, UNITS, patches // 4 * units], last_gain=1)
        self.splitting, self.pixels = nn.Linear(units, 4 * units), nn.Linear(units, 2 * pixels + 4 * colours)
        nn.init.constant_(self.pixels.bias[: 2 * pixels], -4.0)
        self.register_buffer("median", torch.zeros(patches, pixels * colours))
        self._rarity = config.rare_colour_weight
        self.register_buffer("colour_weight", even_weights(colours))
        # The range of each of a patch's numbers.
        self.register_buffer("lowest", torch.zeros(pixels * colours))
        self.register_buffer("step", torch.full((pixels * colours,), 255.0))
        self.register_buffer("averages", _averages(colours), persistent=False)

    def calibrate(self, obs: Tensor) -> None:
        if self._takes_floats:
            low, high = obs.flatten(0, 2).aminmax(dim=0)
            self.step.copy_(torch.where(high > low, high - low, 1).repeat(_PATCH**2))
            self.lowest.copy_(low.repeat(_PATCH**2))
        some = _in_patches(obs[:: -(-len(obs) // 256)])
        self.median.copy_(some.median(0).values)
        self.colour_weight.copy_(rarity_weights([self._as_bytes(some)], len(self.colour_weight), self._rarity))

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
        grey, true_colour = (self._centred(obs) @ averages).tensor_split([_PATCH**2], dim=2)
        weight = self.colour_weight[colour_bins(self._as_bytes(_in_patches(obs)))]
        if earlier is not None:
            changed = (self._centred(earlier) @ averages[:, : _PATCH**2]).sub_(grey).abs_().gt_(_CLEAR_CHANGE)
            smallness = (_FEW_PIXELS / changed.mean((1, 2), keepdim=True)).clamp(max=1)
            weight = weight.addcmul(changed, smallness, value=_CHANGE_WEIGHT)
        quarters = weight @ _quarters().to(weight)
        colour_error = (colour - true_colour).square().unflatten(2, (4, -1)) * quarters.unsqueeze(3)
        of_brighter, of_darker = (
            functional.binary_cross_entropy_with_logits(logits, shares.clamp(0, 1), weight, reduction="sum")
            for logits, shares in ((brighter, grey), (darker, -grey))
        )
        return _PIXEL_WEIGHT * (of_brighter + of_darker) + _COLOUR_WEIGHT * colour_error.sum()

    def _as_bytes(self, patches: Tensor) -> Tensor:
        """`[B, patches, pixels, C]`."""
        levels = (patches - self.lowest) * (255 / self.step) if self._takes_floats else patches
        return levels.unflatten(2, (_PATCH**2, -1))

    def _centred(self, obs: Tensor) -> Tensor:
        return _in_patches(obs).to(torch.float32, copy=True).sub_(self.median)

    def _outputs(self, code: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each patch: the logits of being brighter, those of being darker, and the colours of its quarters."""
        merged = functional.hardswish(self.decoder(code)).unflatten(1, (-1, self.splitting.in_features))
        outputs = self.pixels(functional.hardswish(self.splitting(merged)).unflatten(2, (4, -1)).flatten(1, 2)).float()
        brighter, darker, colour = outputs.tensor_split([_PATCH**2, 2 * _PATCH**2], dim=2)
        return brighter, darker, colour * 0.1


def _quarters() -> Tensor:
    """The matrix from a patch's pixels to the means of its quarters."""
    halves = torch.eye(2).repeat_interleave(_PATCH // 2, dim=0) / (_PATCH // 2)
    return torch.kron(halves, halves)


def _averages(colours: int) -> Tensor:
    """The matrix from a patch to the grey of each pixel, and then to how each quarter's colour differs from grey."""
    grey = torch.kron(torch.eye(_PATCH**2), torch.full((colours, 1), 1 / colours))
    return torch.cat([grey, torch.kron(_quarters(), torch.eye(colours) - 1 / colours)], dim=1)


def _in_patches(images: Tensor) -> Tensor:
    """`[B, patches, numbers]`, with the four patches of each square side by side."""
    rows = images.flatten(2).unflatten(2, (-1, 2, _PATCH * images.shape[3])).unflatten(1, (-1, 2, _PATCH))
    return rows.permute(0, 1, 4, 2, 5, 3, 6).flatten(5).flatten(1, 4)


def _as_images(patches: Tensor, shape: tuple[int, ...]) -> Tensor:
    squares = patches.unflatten(2, (_PATCH, -1)).unflatten(1, (shape[0] // _PATCH // 2, -1, 2, 2))
    return squares.permute(0, 1, 3, 5, 2, 4, 6).reshape(len(patches), *shape)
