"""SOAP (Vyas et al., 2024): Adam, run in the eigenvectors of each weight matrix's gradient covariances."""

from collections.abc import Iterable

import torch
from torch import Tensor

from dreamray.core.optimiser import AdamW

_MOMENTUM, _MEMORY = 0.9, 0.98
_FIRST_UPDATES = 3
# A longer side is not rotated, since its eigenvectors would cost more than they save.
_LONGEST_SIDE = 400


class Soap(AdamW):
    """Small models need several times fewer updates with it than with Adam. A weight with three axes is a stack."""

    def __init__(
        self, parameters: Iterable[Tensor], weight_decay: float, sample_every: int = 3, renew_every: int = 30
    ) -> None:
        """Covariances and their eigenvectors are updated every so many steps. Small models gain from doing it often."""
        super().__init__(parameters, weight_decay, _MEMORY)
        self._intervals = sample_every, renew_every

    def _update(self, weights: list[Tensor], gradients: list[Tensor], states: list[dict], rate: float) -> None:
        vectors = []
        for weight, gradient, state in zip(weights, gradients, states, strict=True):
            if weight.ndim < 2:
                vectors.append((weight, gradient, state))
                continue
            direction = _direction(gradient.flatten(1) if weight.ndim > 3 else gradient, state, *self._intervals)
            weight.mul_(1 - rate * self._weight_decay).sub_(direction.view_as(weight), alpha=rate)
        if vectors:
            weights, gradients, states = map(list, zip(*vectors, strict=True))
            super()._update(weights, gradients, states, rate)


def _direction(gradient: Tensor, state: dict[str, Tensor], sample_every: int, renew_every: int) -> Tensor:
    """Both of Adam's moments are kept in the rotated space."""
    if not state:
        state |= {"step": torch.zeros(()), "mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
    step = int(state["step"].add_(1))
    renew = step <= _FIRST_UPDATES or step % renew_every == 0
    if renew or step % sample_every == 0:
        _follow_covariances(gradient, state, _MEMORY**sample_every, renew)
    gradient = _rotate(gradient, state)
    mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    square = state["square"].mul_(_MEMORY).addcmul_(gradient, gradient, value=1 - _MEMORY)
    direction = (mean / square.sqrt().add_(1e-10)).mul_((1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step))
    return _rotate_back(direction, state)


def _follow_covariances(gradient: Tensor, state: dict[str, Tensor], memory: float, renew: bool) -> None:
    mean = _rotate_back(state["mean"], state) if renew else None
    for side, vectors in (("left", gradient), ("right", gradient.mT)):
        if vectors.shape[-2] <= _LONGEST_SIDE:
            name = f"{side}_covariance"
            state[name] = covariance = (vectors @ vectors.mT).add_(state.get(name, 0), alpha=memory)
            if renew:
                state[side] = _eigenvectors(covariance)
    if mean is not None:
        state["mean"] = mean = _rotate(mean, state)
        # A new direction may inherit the zero of a dead unit. Within Adam a mean's square is never thrice as large.
        torch.maximum(state["square"], mean.square() / 3, out=state["square"])


def _rotate(matrix: Tensor, state: dict[str, Tensor]) -> Tensor:
    matrix = state["left"].mT @ matrix if "left" in state else matrix
    return matrix @ state["right"] if "right" in state else matrix


def _rotate_back(matrix: Tensor, state: dict[str, Tensor]) -> Tensor:
    matrix = state["left"] @ matrix if "left" in state else matrix
    return matrix @ state["right"].mT if "right" in state else matrix


def _eigenvectors(covariance: Tensor) -> Tensor:
    # In double precision, since the solver can fail on a covariance of low rank in single.
    return torch.linalg.eigh(covariance.double().nan_to_num()).eigenvectors.to(covariance).contiguous()
