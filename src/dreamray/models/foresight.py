"""A training-only head that makes a model's memory show danger in a form that a linear controller can read."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.core.episode import Batch

_PLAN_STEPS = 4


class Foresight(nn.Module):
    """From the memory after a step and the mean of the next few actions: does the episode terminate soon?

    It is linear in the memory for each action, so which action is safer becomes one direction in it.
    """

    def __init__(self, memory_size: int, action_size: int, steps: int, dropout: float) -> None:
        super().__init__()
        self._horizons = (steps // 2, steps)
        self.dropout = nn.Dropout(dropout)
        self.risks = nn.Linear(memory_size, len(self._horizons) * (action_size + 1))
        nn.init.constant_(self.risks.bias, -1.25)  # endings are rare

    def loss(self, memory: Tensor, batch: Batch) -> Tensor:
        """`memory` is `[B, T, H]`. Steps count where the window shows what became of them."""
        reach = self._horizons[-1]
        count = memory.shape[1] - reach

        def ahead(values: Tensor, steps: int) -> Tensor:
            return values[:, 1:].unfold(1, steps, 1)[:, :count]

        ends = torch.stack([ahead(batch.terminated, steps).any(2) for steps in self._horizons], dim=2)
        known = batch.valid[:, 1 : count + 1] & (batch.valid[:, reach:] | ends[..., -1])
        # A mean over the steps played, since a sum would give an early ending away.
        plan_steps = min(_PLAN_STEPS, reach)
        plan = ahead(batch.action, plan_steps).sum(3)[known] / ahead(batch.valid, plan_steps).sum(2)[known, None]
        risks = self.risks(self.dropout(memory[:, :count][known])).unflatten(1, (len(self._horizons), -1))
        logits = (risks * functional.pad(plan, (0, 1), value=1.0).unsqueeze(1)).sum(2)
        total = functional.binary_cross_entropy_with_logits(logits, ends[known].float(), reduction="sum")
        return total / max(1, logits.numel())
