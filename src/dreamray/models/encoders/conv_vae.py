"""The codec of an image: a small convolutional VAE."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.core.protocols import Gaussian
from dreamray.models.config import CodecConfig
from dreamray.models.encoders.colours import colour_bins, even_weights, rarity_weights

_PATCH = 4
_LOGIT_GAIN = 16.0
# For so few images, oneDNN takes longer to arrange a convolution than to compute it.
_FEW_ROWS = 8


class ConvVae(nn.Module):
    """Images are `[B, H, W, C]` of uint8, or of floats in any range, with sides that are multiples of 16.

    The first and last layers work on 4x4 patches, so that no convolution runs at full resolution.
    """

    mean_image: Tensor
    colour_weight: Tensor
    region_weight: Tensor | None
    black_and_step: Tensor | None

    def __init__(self, shape: tuple[int, ...], config: CodecConfig, takes_floats: bool = False) -> None:
        super().__init__()
        self.config = config
        self.code_size = config.code_size
        height, width, colours = shape
        narrow, middle, wide = config.channels, config.channels * 3 // 2, config.channels * 2
        grid = (wide, height // 16, width // 16)
        flat = grid[0] * grid[1] * grid[2]
        self.encoder = nn.Sequential(
            nn.Conv2d(colours, narrow, _PATCH, _PATCH),
            nn.SiLU(),
            nn.Conv2d(narrow, middle, 4, 2, 1),
            nn.SiLU(),
            nn.Conv2d(middle, wide, 4, 2, 1),
            nn.SiLU(),
            nn.Flatten(),
            nn.Linear(flat, 2 * config.code_size),
        )
        self.decoder = nn.Sequential(
            nn.Linear(config.code_size, flat),
            nn.SiLU(),
            nn.Unflatten(1, grid),
            nn.ConvTranspose2d(wide, middle, 4, 2, 1),
            nn.SiLU(),
            nn.ConvTranspose2d(middle, narrow, 4, 2, 1),
            nn.SiLU(),
            nn.Conv2d(narrow, colours * _PATCH**2, 1),
            nn.PixelShuffle(_PATCH),
        )
        self.register_buffer("mean_image", torch.zeros(shape))
        self.register_buffer("colour_weight", even_weights(colours))
        self.register_buffer("region_weight", _region_weights(height, width, config), persistent=False)
        # Spreads each channel of a float image over the range of a byte.
        self.register_buffer("black_and_step", torch.ones(2, colours) if takes_floats else None)

    def calibrate(self, obs: Tensor) -> None:
        if self.black_and_step is not None:
            low, high = obs.flatten(0, 2).aminmax(dim=0)
            self.black_and_step.copy_(torch.stack([low, torch.where(high > low, high - low, 255) / 255]))
        parts, power = obs.split(64), self.config.rare_colour_weight
        self.mean_image.copy_(torch.stack([self._levels(part).sum(0) for part in parts]).sum(0) / len(obs))
        self.colour_weight.copy_(rarity_weights(map(self._levels, parts), len(self.colour_weight), power))

    def encode(self, obs: Tensor) -> Gaussian:
        return self._posterior(self._centred(self._levels(obs)))

    def decode(self, code: Tensor) -> Tensor:
        output = self._reconstruct(code)
        if self.region_weight is not None:
            output = output * self.region_weight.sign()
        is_chance = self.config.likelihood == "bernoulli"
        levels = self._logits(output).sigmoid() * 255 if is_chance else output * 255 + self.mean_image
        if self.black_and_step is not None:
            return levels * self.black_and_step[1] + self.black_and_step[0]
        return levels.round().clamp(0, 255).to(torch.uint8)

    def loss(self, obs: Tensor) -> dict[str, Tensor]:
        obs = self._levels(obs)
        image = self._centred(obs)
        posterior = self._posterior(image)
        error = self._error(posterior.sample(), obs, image)
        return {"reconstruction": error / len(obs), "kl": self.config.kl_weight * posterior.kl().sum() / len(obs)}

    def error(self, code: Tensor, obs: Tensor, earlier: Tensor | None = None) -> Tensor:
        """Summed over pixels and rows."""
        obs = self._levels(obs)
        return self._error(code, obs, self._centred(obs))

    def _error(self, code: Tensor, levels: Tensor, centred: Tensor) -> Tensor:
        output = self._reconstruct(code)
        if self.config.likelihood == "bernoulli":
            chances = (levels / 255).clamp(0, 1)
            error = functional.binary_cross_entropy_with_logits(self._logits(output), chances, reduction="none")
        else:
            error = (output - centred).square()
        if self.config.rare_colour_weight:
            error = error * self.colour_weight[colour_bins(levels)].unsqueeze(-1)
        return (error if self.region_weight is None else error * self.region_weight).sum()

    def _logits(self, output: Tensor) -> Tensor:
        return _LOGIT_GAIN * output + (self.mean_image / 255).logit(1e-3)

    def _levels(self, obs: Tensor) -> Tensor:
        return obs if self.black_and_step is None else (obs - self.black_and_step[0]) / self.black_and_step[1]

    def _centred(self, obs: Tensor) -> Tensor:
        return obs.to(torch.float32, copy=True).sub_(self.mean_image).mul_(1 / 255)

    def _posterior(self, image: Tensor) -> Gaussian:
        if self.region_weight is not None:
            image = image * self.region_weight.sign()
        # Centred pixels are small; the gain and the offset let the code carry signal from the first update.
        values = 8 * image.permute(0, 3, 1, 2)
        is_acting = image.is_cpu and not (torch.is_grad_enabled() or torch.compiler.is_exporting())
        as_products = is_acting and len(image) <= _FEW_ROWS
        for layer in self.encoder:
            values = _convolved(values, layer) if as_products and isinstance(layer, nn.Conv2d) else layer(values)
        mean, log_std = values.float().chunk(2, dim=1)
        return Gaussian(mean, (log_std - 2).clamp(-8, 2).exp())

    def _reconstruct(self, code: Tensor) -> Tensor:
        return self.decoder(code).float().permute(0, 2, 3, 1) * 0.25


def _convolved(images: Tensor, layer: nn.Conv2d) -> Tensor:
    """`layer(images)` as one product over its patches, for images whose channels are last in memory."""
    side, stride, margin = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
    pixels = images.permute(0, 2, 3, 1)
    if margin:
        rows, height, width, channels = pixels.shape
        padded = pixels.new_zeros(rows, height + 2 * margin, width + 2 * margin, channels)
        padded[:, margin:-margin, margin:-margin].copy_(pixels)
        pixels = padded
    patches = pixels.unfold(1, side, stride).unfold(2, side, stride).permute(0, 1, 2, 4, 5, 3)
    weight = layer.weight.permute(2, 3, 1, 0).contiguous().flatten(0, 2)
    assert layer.bias is not None
    outputs = torch.addmm(layer.bias, patches.reshape(-1, len(weight)), weight)
    return outputs.unflatten(0, patches.shape[:3]).permute(0, 3, 1, 2)


def _region_weights(height: int, width: int, config: CodecConfig) -> Tensor | None:
    """`[H, W, 1]`. A later region covers an earlier one."""
    weights = torch.ones(height, width, 1)
    for region in config.regions:
        top, bottom, left, right = (
            round(e * side) for e, side in zip(region.box, (height, height, width, width), strict=True)
        )
        weights[top:bottom, left:right] = region.weight
    return weights if config.regions else None
