"""The learned code of an image, for a model that trains its encoder all the time."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.core.protocols import Gaussian
from dreamray.models.config import CodecConfig
from dreamray.models.encoders import keypoints
from dreamray.models.encoders.colours import colour_bins, even_weights, rarity_weights
from dreamray.models.encoders.latent import UNITS, Latent, on_sphere
from dreamray.models.encoders.patches import PATCH, Patches
from dreamray.models.perceptron import Perceptron

_PIXEL_GAIN, _PIXEL_WEIGHT, _COLOUR_WEIGHT = 8.0, 8.0, 16.0
# Above this error a frame, the pixels' weight falls. In a busy scene they would drown out the reward and the prior.
_LARGE_ERROR = 20.0
# A pixel that changes by this share of its range weighs so much more, while no more than so many of them do.
_CLEAR_CHANGE, _CHANGE_WEIGHT, _FEW_PIXELS = 0.03, 7.0, 0.03
_KEYPOINT_NOISE, _KEYPOINT_WEIGHT, _KEYPOINT_FRAMES = 0.01, 10.0, 32
# More would not stay in the cache.
_FRAMES_AT_ONCE = 32
# The share of frames that are decoded without their free code.
_WITHOUT_FREE = 0.3


class FrameLatent(Latent):
    """Of images `[B, H, W, C]`, as they differ from the median image: a free code, and then keypoints.

    A pixel is decoded as two chances, of being brighter and darker, whose cross-entropy keeps small things. Colour is
    decoded at half the resolution.
    """

    median: Tensor
    step: Tensor
    lowest: Tensor
    averages: Tensor
    quarters: Tensor
    colour_weight: Tensor

    def __init__(self, shape: tuple[int, ...], config: CodecConfig, takes_floats: bool) -> None:
        super().__init__(config)
        (height, width, colours), units, pixels = shape, (config.channels + 1) // 2, PATCH**2
        self._takes_floats, self._shape, patches = takes_floats, shape, height * width // pixels
        self.coordinates = range(self.code_size, self.code_size + 2 * keypoints.COUNT)
        self.code_size += keypoints.SIZE
        self.patches, self.keypoints = Patches(height, width), keypoints.Keypoints(*shape)
        self.stem, self.merging = nn.Linear(pixels * colours, units), nn.Linear(4 * units, units)
        self.encoder = Perceptron([patches // 4 * units, UNITS, config.code_size], last_gain=1)
        self.decoder = Perceptron([self.code_size, UNITS, patches // 4 * units], last_gain=1)
        self.splitting, self.marking = nn.Linear(units, 8 * units), nn.Linear(keypoints.SIZE, 2 * units, bias=False)
        self.brighter, self.darker, self.colour = (nn.Linear(2 * units, n) for n in (pixels, pixels, 4 * colours))
        for layer in (self.brighter, self.darker):
            nn.init.constant_(layer.bias, -4.0)
        self.register_buffer("median", torch.zeros(patches, pixels * colours))
        self._rarity = config.rare_colour_weight
        self.register_buffer("colour_weight", even_weights(colours))
        # The range of each of a patch's numbers.
        self.register_buffer("lowest", torch.zeros(pixels * colours))
        self.register_buffer("step", torch.full((pixels * colours,), 255.0))
        self.register_buffer("averages", _averages(colours), persistent=False)
        self.register_buffer("quarters", _quarters(), persistent=False)

    def calibrate(self, obs: Tensor) -> None:
        if self._takes_floats:
            low, high = obs.flatten(0, 2).aminmax(dim=0)
            self.step.copy_(torch.where(high > low, high - low, 1).repeat(PATCH**2))
            self.lowest.copy_(low.repeat(PATCH**2))
        some = self.patches(obs[:: -(-len(obs) // 256)])
        self.median.copy_(some.median(0).values)
        self.colour_weight.copy_(rarity_weights([self._as_bytes(some)], len(self.colour_weight), self._rarity))

    def encode(self, obs: Tensor) -> Gaussian:
        parts = obs.split(_FRAMES_AT_ONCE) if obs.is_cpu and not torch.compiler.is_exporting() else [obs]
        features, points = map(torch.cat, zip(*map(self._look, parts), strict=True))
        free = on_sphere(self.encoder(features))
        noise = torch.full_like(points, _KEYPOINT_NOISE)
        return Gaussian(torch.cat([free.mean, points], dim=1), torch.cat([free.std, noise], dim=1))

    def decode(self, code: Tensor) -> Tensor:
        brighter, darker, colour = self._outputs(code)
        grey, (of_grey, of_colour) = brighter.sigmoid() - darker.sigmoid(), self.averages.tensor_split([PATCH**2], 1)
        shares = grey @ (of_grey.T > 0).float() + colour @ (of_colour.T > 0).float()
        image = self.patches.as_images(shares * self.step + self.median)
        return image if self._takes_floats else image.round().clamp(0, 255).to(torch.uint8)

    def error(self, code: Tensor, obs: Tensor, earlier: Tensor | None = None) -> Tensor:
        """Its gradient is the cross-entropy's, and its value the squared error, which unlike that can reach zero."""
        # Decoding some frames from their keypoints alone leaves the free code only what they cannot hold.
        free, points = code.tensor_split([-keypoints.SIZE], dim=1)
        free = free * (torch.rand_like(free[:, :1]) >= _WITHOUT_FREE)
        outputs, patches = self._outputs(torch.cat([free, points], dim=1)), self.patches(obs)
        now = self._centred(patches)
        before = now if earlier is None else self._centred(self.patches(earlier))
        with torch.no_grad(), torch.autocast("cuda", enabled=False):
            (brighter, darker, colour), (to_grey, to_colour) = outputs, self.averages.tensor_split([PATCH**2], dim=1)
            grey = now @ to_grey
            weight = self.colour_weight.index_select(0, colour_bins(self._as_bytes(patches)).flatten()).view_as(grey)
            changed = (before @ to_grey).sub_(grey).abs_().gt_(_CLEAR_CHANGE)
            smallness = (_FEW_PIXELS / changed.mean((1, 2), keepdim=True)).clamp(max=1)
            weight.addcmul_(changed, smallness, value=_CHANGE_WEIGHT)
            of_colours = weight @ (_COLOUR_WEIGHT * self.quarters.repeat_interleave(self._shape[2], dim=1))
            misses = brighter.sigmoid() - grey.relu(), darker.sigmoid() - (-grey).relu(), colour - now @ to_colour
            slopes = [(miss * each).flatten() for miss, each in zip(misses, (weight, weight, of_colours), strict=True)]
            squares = sum(slope @ miss.flatten() for slope, miss in zip(slopes, misses, strict=True))
            gain = _PIXEL_WEIGHT / (1 + squares / len(code) / _LARGE_ERROR)
        linear = torch.stack([(slope * out.flatten()).sum() for slope, out in zip(slopes, outputs, strict=True)]).sum()
        some = slice(None, None, -(-len(code) // _KEYPOINT_FRAMES))
        of_keypoints = _KEYPOINT_WEIGHT * len(code) * self.keypoints.loss(now[some], before[some])
        return gain * (squares + (linear - linear.detach())) + of_keypoints

    def _look(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        patches = self._centred(self.patches(obs))
        units = functional.hardswish(functional.linear(patches, self.stem.weight * _PIXEL_GAIN, self.stem.bias))
        merged = functional.hardswish(self.merging(units.unflatten(1, (-1, 4)).flatten(2)))
        return merged.flatten(1), self.keypoints(patches)

    def _as_bytes(self, patches: Tensor) -> Tensor:
        """`[B, patches, pixels, C]`."""
        levels = (patches - self.lowest) * (255 / self.step) if self._takes_floats else patches
        return levels.unflatten(2, (PATCH**2, -1))

    def _centred(self, patches: Tensor) -> Tensor:
        """In shares of each number's range."""
        return patches.to(torch.float32, copy=True).sub_(self.median).mul_(1 / self.step)

    def _outputs(self, code: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each patch: the logits of being brighter, those of being darker, and the colours of its quarters."""
        merged = functional.hardswish(self.decoder(code)).unflatten(1, (-1, self.splitting.in_features))
        marks = self.marking(self.keypoints.marks(code[:, -keypoints.SIZE :]).mT)
        units = functional.hardswish(self.splitting(merged).unflatten(2, (4, -1)).flatten(1, 2) + marks)
        return self.brighter(units).float(), self.darker(units).float(), self.colour(units).float() * 0.1


def _quarters() -> Tensor:
    """The matrix from a patch's pixels to the means of its quarters."""
    halves = torch.eye(2).repeat_interleave(PATCH // 2, dim=0) / (PATCH // 2)
    return torch.kron(halves, halves)


def _averages(colours: int) -> Tensor:
    """The matrix from a patch to the grey of each pixel, and then to how each quarter's colour differs from grey."""
    grey = torch.kron(torch.eye(PATCH**2), torch.full((colours, 1), 1 / colours))
    return torch.cat([grey, torch.kron(_quarters(), torch.eye(colours) - 1 / colours)], dim=1)
