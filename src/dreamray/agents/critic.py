"""Networks that value a state, or an action in a state, in the env's units."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dreamray.core.protocols import State
from dreamray.models.base import DynamicsModel
from dreamray.models.perceptron import Perceptron, Standardiser

_MOMENT_DECAY = 0.95
# The share of the way from the networks' mean to the lower of them.
_CAUTION = 0.3
# The change itself is a weak input, so that values are learned from the state that it leads to.
_FORECAST_GAIN = 0.3


class Values(nn.Module):
    """Networks whose outputs are returns, in units that follow those returns."""

    moments: Tensor
    units: Tensor

    def __init__(self, sizes: Sequence[int], members: int = 0) -> None:
        super().__init__()
        self.networks = Perceptron(sizes, members)
        # Decaying sums of 1, the return and its square, and the centre and scale that follow from them.
        self.register_buffer("moments", torch.zeros(3, dtype=torch.float64))
        self.register_buffer("units", torch.tensor([0.0, 1.0]))

    def rescale(self, returns: Tensor, least_scale: float, *copies: Perceptron) -> Tensor:
        """PopArt: the units follow the returns, and the values stay as they were. Gives the returns in those units."""
        wide = returns.double()
        self.moments.mul_(_MOMENT_DECAY).add_(torch.stack([wide.new_ones(()), wide.mean(), wide.square().mean()]))
        _, centre, square = (self.moments / self.moments[0]).tolist()
        scale, (old_centre, old_scale) = (
            max(square - centre**2, 1e-4 * centre**2, least_scale**2) ** 0.5,
            self.units.tolist(),
        )
        for networks in (self.networks, *copies):
            weight, bias = networks.layers[-1]
            # A new critic has no values to keep.
            if self.moments[0] > 1:
                weight.data.mul_(old_scale / scale)
                bias.data.mul_(old_scale / scale).add_((old_centre - centre) / scale)
        self.units.copy_(torch.tensor([centre, scale]))
        return (returns - centre) / scale


class Critic(Values):
    """Two networks that see the state that the model expects next, whose slopes show which way to move an action."""

    def __init__(self, dynamics: DynamicsModel, layers: Sequence[int]) -> None:
        super().__init__([dynamics.feature_size + dynamics.action_size + dynamics.forecast_size, *layers, 1], 2)
        self.standardise = Standardiser(dynamics.feature_size)

    def forward(
        self, dynamics: DynamicsModel, state: State, action: Tensor, networks: Perceptron | None = None
    ) -> Tensor:
        return self.value(dynamics, self.inputs(dynamics, state, action, dynamics.forecast(state, action)), networks)

    def value(self, dynamics: DynamicsModel, inputs: Tensor, networks: Perceptron | None = None) -> Tensor:
        """In the env's units. Gradients reach only the inputs."""
        first, second = (networks or self.networks)(inputs, frozen=True)[..., 0]
        # Where nothing can end an episode, a hopeful error only gets tried out, and caution would hide rare rewards.
        mean = (first + second) / 2
        values = mean.lerp(torch.minimum(first, second), _CAUTION * dynamics.can_terminate)
        return values * self.units[1] + self.units[0]

    def inputs(self, dynamics: DynamicsModel, state: State, action: Tensor, forecast: Tensor) -> Tensor:
        features = self.standardise(dynamics.expected_features(state, forecast))
        return torch.cat([features, action, _FORECAST_GAIN * forecast], dim=1)
