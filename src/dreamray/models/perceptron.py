"""A multilayer perceptron, by default with layer norms, or a stack of several that run as one."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.models.encoders.vector import spread


def activate(values: Tensor) -> Tensor:
    # Hardswish is nearly SiLU at a fraction of its cost, and the norm's kernel is faster if it has a gain and a bias.
    size = values.shape[-1:]
    return functional.hardswish(functional.layer_norm(values, size, values.new_ones(size), values.new_zeros(size)))


class Perceptron(nn.Module):
    """Inputs are `[B, size]`. With `members`, outputs are `[members, B, size]`, and inputs may be too."""

    def __init__(
        self,
        sizes: Sequence[int],
        members: int = 0,
        last_gain: float = 0.1,
        activation: Callable[[Tensor], Tensor] = activate,
    ) -> None:
        super().__init__()
        self._activation = activation
        self._members, lead = members, [members] * bool(members)
        self.weights = nn.ParameterList(
            torch.empty(*lead, *pair).normal_(std=pair[0] ** -0.5) for pair in pairwise(sizes)
        )
        self.biases = nn.ParameterList(torch.zeros(max(1, members) * size) for size in sizes[1:])
        self.weights[-1].data *= last_gain
        # Without these, the first norm would hide how far an input is from zero.
        self.biases[0].data.normal_(std=0.5)
        # Reading a ParameterList costs as much as a small product does.
        self.layers = list(zip(self.weights, self.biases, strict=True))

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        """Moving to another device may replace the parameters."""
        super()._apply(*arguments, **options)
        self.layers = list(zip(self.weights, self.biases, strict=True))
        return self

    def forward(self, values: Tensor, frozen: bool = False) -> Tensor:
        """If it is `frozen`, gradients reach only the inputs."""
        if self._members and values.ndim == 2:
            values = values.expand(self._members, -1, -1)
        for place, (weight, bias) in enumerate(self.layers):
            weight, bias = (weight.detach(), bias.detach()) if frozen else (weight, bias)
            values = self._activation(values) if place else values
            if self._members:
                values = torch.baddbmm(bias.view(self._members, 1, -1), values, weight)
            else:
                values = torch.addmm(bias, values, weight)
        return values


class Standardiser(nn.Module):
    """Gives each input a mean of 0 and a deviation of 1, and clips outliers."""

    centre: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def calibrate(self, values: Tensor) -> None:
        self.centre.copy_(values.mean(0))
        self.scale.copy_(spread(values))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.centre) / self.scale).clamp(-8, 8)
