"""A stochastic actor: the controller that the agent file holds, and the network that is trained into it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dreamray.agents.agent import AgentSpec
from dreamray.agents.network import NetworkController, Population, require_finite
from dreamray.core.layout import Layout, gumbel
from dreamray.core.protocols import Policy, State
from dreamray.core.seeds import uniform_rows
from dreamray.models.base import DynamicsModel
from dreamray.models.perceptron import Perceptron, activate

_MOST_NOISE_CORRELATION = 0.9


class Draw(NamedTuple):
    action: Tensor
    entropy: Tensor
    log_probs: Tensor  # These are of all options of the choices.
    numbers: Tensor  # These are the action's numbers before their tanh.


class Actor(NetworkController):
    """Its outputs are the logits of choices, the means of numbers before a tanh, and those numbers' spreads."""

    def __init__(self, agent_spec: AgentSpec, dynamics: DynamicsModel) -> None:
        layout = Layout.of(agent_spec.spec.action)
        super().__init__(agent_spec, dynamics, layout.size + layout.continuous)

    def policy(self, dynamics: DynamicsModel, explore: bool = False) -> Policy:
        return (_Noisy if explore else Population)(self, dynamics)

    def activate(self, values: Tensor) -> Tensor:
        return activate(values.mT).mT

    def squash(self, numbers: Tensor) -> Tensor:
        return numbers.tanh()

    def log_std(self, outputs: Tensor) -> Tensor:
        return (outputs[:, self.layout.size :] + 1.5).sigmoid() * 5.5 - 5

    def perturbed(self, outputs: Tensor, normal: Tensor) -> Tensor:
        """Outputs for which `to_action` gives a draw, from standard normal noise of an action's size."""
        for_choices, for_numbers = self.layout.split(normal)
        for_choices = (
            gumbel(torch.special.ndtr(for_choices).clamp(1e-7, 1 - 1e-7)) if self.layout.choices else for_choices
        )
        return outputs[:, : self.layout.size] + torch.cat(
            [for_choices, for_numbers * self.log_std(outputs).exp()], dim=1
        )

    def draw(self, outputs: Tensor, normal: Tensor) -> Draw:
        """Gradients reach the outputs from all but the action's choices."""
        layout, log_probs = self.layout, outputs[:, :0]
        scores, numbers = layout.split(self.perturbed(outputs, normal))
        log_slope = 2 * (math.log(2) - numbers - functional.softplus(-2 * numbers))
        entropy = (log_slope + self.log_std(outputs) + 0.5 * math.log(2 * math.pi * math.e)).sum(1)
        if layout.choices:
            log_probs = layout.log_probs(layout.split(outputs)[0]).T
            entropy = entropy - (log_probs.exp() * log_probs).sum(1)
        return Draw(layout.choose(scores.detach(), numbers.tanh()), entropy, log_probs, numbers)

    def new_network(self, layers: Sequence[int]) -> Perceptron:
        return Perceptron([len(self.centre), *layers, self.layout.size + self.layout.continuous], last_gain=0.01)

    def adopt(self, layers: list[tuple[Tensor, Tensor]]) -> None:
        """Take the weights of such a network, as matrices `[out, in]` and biases."""
        require_finite([weights := self.flatten(layers)])
        self.weights.copy_(weights)


class _Noisy(Population):
    """Each episode's noise has a correlation of its own from step to step, so both quick and long moves get tried."""

    _controller: Actor

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        # Random play has the keys from zero up.
        uniform = uniform_rows(~state["rng_key"], self._controller.layout.size + 1)
        noise = torch.special.ndtri(uniform[:, 1:])
        correlation = memory.get("correlation", _MOST_NOISE_CORRELATION * uniform[:, :1])
        if "noise" in memory:
            noise = correlation * memory["noise"] + (1 - correlation.square()).sqrt() * noise
        outputs = self._controller.perturbed(self.outputs(state, memory), noise)
        return self._controller.to_action(outputs), memory | {"noise": noise, "correlation": correlation}
