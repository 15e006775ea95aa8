"""Optimisers whose state is flat tensors, which can be stored and can travel.

They are no `torch.optim.Optimizer`, since the first of those in a process spends over a second importing the compiler.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

# For each parameter, by its place.
States = dict[int, dict[str, Tensor]]


def flat_moments(states: States) -> dict[str, Tensor]:
    return {f"{place}.{name}": value.cpu() for place, state in states.items() for name, value in state.items()}


def nested_moments(moments: dict[str, Tensor]) -> States:
    states: States = defaultdict(dict)
    for key, value in moments.items():
        place, name = key.split(".")
        states[int(place)][name] = value.clone()
    return states


class Optimiser:
    def __init__(self, parameters: Iterable[Tensor], weight_decay: float = 0.0) -> None:
        self._parameters, self._weight_decay = list(parameters), weight_decay
        self._states: States = defaultdict(dict)

    def save(self) -> dict[str, Tensor]:
        return flat_moments(self._states)

    def load(self, moments: dict[str, Tensor]) -> None:
        self._states = nested_moments(moments)
        for place, state in self._states.items():
            state |= {name: value.to(self._parameters[place].device) for name, value in state.items() if name != "step"}

    @torch.no_grad()
    def step(self, rate: float, given: Iterable[Tensor] = ()) -> None:
        """Follows the weights' gradients, or those `given` for them, and clears them."""
        for weight, gradient in zip(self._parameters, given, strict=False):
            weight.grad = gradient
        places = [place for place, weight in enumerate(self._parameters) if weight.grad is not None]
        weights = [self._parameters[place] for place in places]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        self._update(weights, gradients, [self._states[place] for place in places], rate)
        for weight in weights:
            weight.grad = None

    def _update(self, weights: list[Tensor], gradients: list[Tensor], states: list[dict], rate: float) -> None:
        raise NotImplementedError


class AdamW(Optimiser):
    def __init__(self, parameters: Iterable[Tensor], weight_decay: float = 0.0, memory: float = 0.999) -> None:
        super().__init__(parameters, weight_decay)
        self._memory = memory

    def _update(self, weights: list[Tensor], gradients: list[Tensor], states: list[dict], rate: float) -> None:
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state |= {name: torch.zeros_like(weight) for name in ("mean", "square")} | {"step": torch.zeros(())}
            state["step"] = state["step"].to(weight.device)
        means, squares, steps = ([state[name] for state in states] for name in ("mean", "square", "step"))
        adam(
            weights,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=0.9,
            beta2=self._memory,
            lr=rate,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )
