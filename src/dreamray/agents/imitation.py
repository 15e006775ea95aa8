"""Keeping an actor near the logs that it learns from, where the model is right."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from dreamray.models.perceptron import Perceptron

# Of the actor's own loss, while it imitates.
_SHARE_WHILE_IMITATING = 0.1
_RATE, _MEMORY = 0.1, 0.8


class Imitation(nn.Module):
    """The actor first imitates the logs. Its squared distance from that imitator is then held at a limit.

    The limit is `leeway` times the imitator's error, times the root of that error's share in the actions' variance.
    So random logs hardly bind an actor, and those of a steady hand keep it close.
    """

    levels: Tensor

    def __init__(self, actor: Perceptron, leeway: float) -> None:
        super().__init__()
        self._leeway, self.imitator = leeway, copy.deepcopy(actor)
        # The imitator's error, the actions' variance, and the logarithm of the distance's weight.
        self.register_buffer("levels", torch.tensor([0.0, 0.0, -3.0]))

    def imitating(self, loss: Tensor, actor: Perceptron, act: Callable[[Perceptron], Tensor], logged: Tensor) -> Tensor:
        """`act` gives a network's mean actions in the states of the `logged` ones."""
        error = (act(actor) - logged).square().sum(1).mean()
        self.levels[:2].lerp_(torch.stack([error.detach(), logged.var(0).sum()]), 1 - _MEMORY)
        self.imitator.load_state_dict(actor.state_dict())
        return (error + 1e-8).log() + _SHARE_WHILE_IMITATING * loss

    def bounded(self, loss: Tensor, actor: Perceptron, act: Callable[[Perceptron], Tensor]) -> Tensor:
        error, variance, log_weight = self.levels.tolist()
        with torch.no_grad():
            imitated = act(self.imitator)
        limit = self._leeway * error * math.sqrt(min(1, error / (variance + 1e-8))) + 1e-8
        excess = (act(actor) - imitated).square().sum(1).mean() / limit
        self.levels[2] = min(max(log_weight + _RATE * min(max(math.log(excess.item() + 1e-8), -1), 1), -12), 4)
        return loss + math.exp(log_weight) * excess
