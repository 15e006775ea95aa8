"""SOAP (Vyas et al., 2024): Adam, run in the eigenvectors of each weight matrix's gradient covariances."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.9, 0.98
_UPDATES_A_BASIS = 20
# Larger matrices get plain Adam, since their eigenvectors would cost more than they save.
_LARGEST_SIDE = 1024


class Soap(torch.optim.Optimizer):
    """Small recurrent models need several times fewer updates with it than with Adam."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        for weight in group["params"]:
            if weight.grad is not None:
                direction = _direction(weight.grad, self.state[weight])
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction, alpha=group["lr"])


def _direction(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    rotates = gradient.ndim == 2 and max(gradient.shape) <= _LARGEST_SIDE
    if not state:
        state |= {"step": torch.zeros(()), "mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
        if rotates:
            state |= {"rows": (gradient @ gradient.T).zero_(), "columns": (gradient.T @ gradient).zero_()}
    step = int(state["step"].add_(1))
    mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    if rotates:
        state["rows"].addmm_(gradient, gradient.T, beta=_MEMORY)
        state["columns"].addmm_(gradient.T, gradient, beta=_MEMORY)
        if step <= 3 or step % _UPDATES_A_BASIS == 0:
            state["left"], state["right"] = _eigenvectors(state["rows"]), _eigenvectors(state["columns"])
        gradient, mean = state["left"].T @ torch.stack([gradient, mean]) @ state["right"]
    square = state["square"].mul_(_MEMORY).addcmul_(gradient, gradient, value=1 - _MEMORY)
    direction = (mean / square.sqrt().add_(1e-10)).mul_((1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step))
    return state["left"] @ direction @ state["right"].T if rotates else direction


def _eigenvectors(covariance: Tensor) -> Tensor:
    # In double precision, since the solver can fail on a covariance of low rank in single.
    return torch.linalg.eigh(covariance.double().nan_to_num()).eigenvectors.to(covariance).contiguous()
