"""A controller that is a small network with its weights in one flat vector, so that many can play as one batch."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor
from torch.nn import functional

from dreamray.agents.base import Controller
from dreamray.core.errors import RunError
from dreamray.core.protocols import Policy, State
from dreamray.models.base import DynamicsModel

if TYPE_CHECKING:
    from dreamray.agents.agent import AgentSpec


class NetworkController(Controller):
    """Inputs are centred and scaled to a total variance of 1, so one search spread suits any env."""

    weights: Tensor
    centre: Tensor
    scale: Tensor

    def __init__(self, agent_spec: AgentSpec, dynamics: DynamicsModel, outputs: int | None = None) -> None:
        super().__init__(agent_spec, dynamics)
        sizes = [dynamics.feature_size, *cast(Any, self.config).layers, outputs or self.layout.size]
        self._layer_shapes = [(after, before) for before, after in pairwise(sizes)]
        self.register_buffer("weights", torch.zeros(sum(o * (i + 1) for o, i in self._layer_shapes)))
        self.register_buffer("centre", torch.zeros(dynamics.feature_size))
        self.register_buffer("scale", torch.ones(()))

    def policy(self, dynamics: DynamicsModel, explore: bool = False) -> Policy:
        return Population(self, dynamics)

    def activate(self, values: Tensor) -> Tensor:
        """Of a hidden layer's `[P, units, E]`."""
        return values.tanh_()

    def squash(self, numbers: Tensor) -> Tensor:
        return numbers.clamp(-1, 1)

    def to_action(self, outputs: Tensor) -> Tensor:
        scores, numbers = self.layout.split(outputs[:, : self.layout.size])
        return self.layout.choose(scores, self.squash(numbers)).contiguous()

    @property
    def last_layer_size(self) -> int:
        outputs, inputs = self._layer_shapes[-1]
        return outputs * (inputs + 1)

    def calibrate(self, features: Tensor) -> None:
        """Weights that have been trained keep the units that they were trained in."""
        if self.weights.any():
            return
        self.centre.copy_(features.mean(0))
        self.scale.fill_(float(features.var(0, correction=0).sum().sqrt()) or 1.0)

    def standardise(self, features: Tensor) -> Tensor:
        """Inputs with a mean variance of 1, which is what networks trained by gradients expect."""
        return (features - self.centre) * (math.sqrt(len(self.centre)) / self.scale)

    def flatten(self, layers: list[tuple[Tensor, Tensor]]) -> Tensor:
        """The weights of a plain network on standardised inputs. Outputs past the action's are left out."""
        pieces = [
            torch.cat([matrix * math.sqrt(inputs), bias.unsqueeze(1)], dim=1)[:outputs].flatten()
            for (matrix, bias), (outputs, inputs) in zip(layers, self._layer_shapes, strict=True)
        ]
        return torch.cat(pieces)

    def unflatten(self) -> list[tuple[Tensor, Tensor]]:
        """The inverse of `flatten`, for this controller's own weights."""
        return [(m[0] / math.sqrt(m.shape[2]), bias.flatten()) for m, bias in self._split(self.weights.unsqueeze(0))]

    def layers(self, weights: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Weights `[P, D]` as matrices `[P, out, in]` and biases `[P, out, 1]`, with the scaling folded in."""
        layers: list[tuple[Tensor, Tensor]] = []
        for matrix, bias in self._split(weights):
            if layers:
                layers.append((matrix / math.sqrt(matrix.shape[2]), bias))
            else:
                matrix = matrix / self.scale
                layers.append((matrix, bias - matrix @ self.centre.unsqueeze(1)))
        return layers

    def outputs(self, layers: list[tuple[Tensor, Tensor]], features: Tensor) -> Tensor:
        """Features `[P, E, F]` to `[P * E, outputs]`: each of P candidates plays E episodes."""
        values = features.transpose(1, 2)
        for matrix, bias in layers[:-1]:
            values = self.activate(torch.baddbmm(bias, matrix, values))
        matrix, bias = layers[-1]
        return torch.baddbmm(bias, matrix, values).transpose(1, 2).flatten(0, 1)

    def _split(self, weights: Tensor) -> list[tuple[Tensor, ...]]:
        pieces = weights.split([o * (i + 1) for o, i in self._layer_shapes], dim=1)
        return [
            piece.unflatten(1, (outputs, inputs + 1)).split([inputs, 1], dim=2)
            for piece, (outputs, inputs) in zip(pieces, self._layer_shapes, strict=True)
        ]


class Population:
    """Each of the candidates in `weights` `[P, D]` plays an equal run of rows. By default there is one."""

    def __init__(self, controller: Controller, dynamics: DynamicsModel, weights: Tensor | None = None) -> None:
        assert isinstance(controller, NetworkController)
        self._dynamics, self._controller = dynamics, controller
        weights = controller.weights.unsqueeze(0) if weights is None else weights.to(controller.weights.device)
        self._candidates, self._layers = len(weights), controller.layers(weights)
        self._grid = weights.new_empty(0)

    def initial(self, rows: int) -> State:
        self._grid = self._grid.new_zeros(rows, self._dynamics.feature_size)
        return {"row": torch.arange(rows, device=self._grid.device)}

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        return self._controller.to_action(self.outputs(state, memory)), memory

    def outputs(self, state: State, memory: State) -> Tensor:
        features, rows = self._dynamics.features(state), memory["row"]
        # Once rows have been dropped, the rest go back to their places, so that one product still serves all.
        has_gaps = self._candidates > 1 and len(rows) < len(self._grid)
        features = self._grid.index_copy_(0, rows, features) if has_gaps else features
        outputs = self._controller.outputs(self._layers, features.unflatten(0, (self._candidates, -1)))
        return with_habit(outputs.index_select(0, rows) if has_gaps else outputs, self._dynamics.habitual(state))


def require_finite(weights: Iterable[Tensor]) -> None:
    if not all(value.isfinite().all() for value in weights):
        raise RunError(
            "controller: a weight is NaN or infinite; check the env for huge values, or train into a new folder with a "
            "lower learning rate for the controller"
        )


def with_habit(outputs: Tensor, habit: Tensor | None) -> Tensor:
    return outputs if habit is None else outputs + functional.pad(habit, (0, outputs.shape[1] - habit.shape[1]))
