"""A controller in the form that gradients train: with noise on its outputs, and a critic beside it."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from dreamray.agents.agent import Agent
from dreamray.agents.config import ActorCriticConfig
from dreamray.core.layout import gumbel, pedals

# A narrower Gaussian makes the ratio of two policies jump.
_MIN_LOG_SPREAD = math.log(0.05)


class ActorCritic(nn.Module):
    """Both take standardised features. A draw has one-hot choices, and Gaussians' values before they are clipped."""

    value_moments: Tensor

    def __init__(self, agent: Agent, config: ActorCriticConfig) -> None:
        super().__init__()
        action, inputs = agent.controller.layout, agent.dynamics.feature_size
        self._layout = action
        self.actor = _network([inputs, *config.layers, action.size], last_gain=0.01)
        if agent.dynamics.habit is None:
            action.split(self.actor_layers()[-1][1])[1][pedals(agent.config.spec.action)] = -1
        self.critic = _network([inputs, *config.layers, 1], last_gain=0.1)
        self.log_spread = nn.Parameter(torch.full((action.continuous,), math.log(config.spread)))
        # Decaying sums of 1, the return and its square. The critic works in the units that they give.
        self.register_buffer("value_moments", torch.zeros(3, dtype=torch.float64))

    def actor_layers(self) -> list[tuple[Tensor, Tensor]]:
        return [(layer.weight.data, layer.bias.data) for layer in self.actor if isinstance(layer, nn.Linear)]

    def shape_noise(self, uniform: Tensor) -> Tensor:
        for_choices, for_numbers = self._layout.split(uniform)
        spread = self.log_spread.clamp(min=_MIN_LOG_SPREAD).exp()
        return torch.cat([gumbel(for_choices), torch.special.ndtri(for_numbers) * spread], dim=1)

    def draw(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return self._layout.choose(*self._layout.split(outputs + noise))

    def judge(self, outputs: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of each draw, up to a constant, and how freely the actor chose."""
        (logits, means), (chosen, numbers) = self._layout.split(outputs), self._layout.split(draws)
        log_prob = freedom = outputs.new_zeros(())
        if self._layout.choices:
            log_probs = self._layout.log_probs(logits)
            log_prob, freedom = (log_probs * chosen.T).sum(0), -(log_probs.exp() * log_probs).sum(0)
        if self._layout.continuous:
            log_spread = self.log_spread.clamp(min=_MIN_LOG_SPREAD)
            log_density = (-0.5 * ((numbers - means) / log_spread.exp()).square()).sum(1) - log_spread.sum()
            log_prob = log_prob + log_density
            # A mean far past the clipping point has no choice left, and no gradient would bring it back.
            freedom = freedom + (log_spread.sum() - (means.abs() - 1).relu().square().sum(1))
        return log_prob, freedom

    def value_units(self) -> tuple[Tensor, Tensor]:
        count, total, square = self.value_moments
        centre = total / count.clamp(min=1e-9)
        variance = square / count.clamp(min=1e-9) - centre.square()
        return centre.float(), variance.maximum(1e-4 * centre.square()).sqrt().float().clamp(min=1e-12)

    def note_returns(self, returns: Tensor) -> None:
        returns = returns.double()
        self.value_moments.mul_(0.9).add_(torch.stack([returns.new_ones(()), returns.mean(), returns.square().mean()]))


class _Tanh(nn.Module):
    """By torch's sigmoid, which is over three times faster on a CPU."""

    def forward(self, values: Tensor) -> Tensor:
        return torch.rsub(values.mul_(2).sigmoid_(), -1, alpha=-2)  # 2 sigmoid(2x) - 1


def _network(sizes: list[int], last_gain: float) -> nn.Sequential:
    layers = [nn.Linear(before, after) for before, after in pairwise(sizes)]
    for layer in layers:
        nn.init.normal_(layer.weight, std=(last_gain if layer is layers[-1] else 1) / math.sqrt(layer.in_features))
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*[part for layer in layers for part in (layer, _Tanh())][:-1])
