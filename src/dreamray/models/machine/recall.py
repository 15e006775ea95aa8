"""World Machine's short-time recall: training-only heads that tell a channel's earlier and later values."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.models.machine.config import MachineConfig
from dreamray.models.machine.transformer import perceptron


class Recall(nn.Module):
    """Each head tells the value at one distance from a state. Nearer ones weigh more."""

    def __init__(self, columns: int, config: MachineConfig) -> None:
        super().__init__()
        stride, future, past = config.recall_stride, config.recall_future, config.recall_past
        self._weights = {2 + head * stride: future - head for head in range(future)}
        self._weights |= {-1 - head * stride: past - head for head in range(past)}
        self.heads = nn.ModuleList(perceptron(config.hidden, 2 * config.hidden, columns) for _ in self._weights)

    @classmethod
    def wanted(cls, columns: int, config: MachineConfig) -> Recall | None:
        return cls(columns, config) if config.recall_past or config.recall_future else None

    def loss(self, outputs: Tensor, targets: Tensor, known: Tensor, lead: int = 0) -> Tensor:
        """`targets` are the decoder's, from `lead` steps before its first. Steps outside them are left out."""
        steps, margin, columns = outputs.shape[1], max(map(abs, self._weights)), targets.shape[2]
        targets = functional.pad(targets.where(known.unsqueeze(2), 0).permute(2, 0, 1), (margin, margin))
        known = functional.pad(known, (margin, margin)).unsqueeze(0)
        spans = [slice(margin + lead + offset, margin + lead + offset + steps) for offset in self._weights]
        targets, known = (torch.stack([each[..., span] for span in spans]).flatten(2) for each in (targets, known))
        weights = torch.tensor(list(self._weights.values()), device=known.device).view(-1, 1, 1)
        shares = known * (weights / weights.sum() / columns / known.sum(2, keepdim=True).clamp(min=1))
        first, first_bias, last, last_bias = map(torch.stack, zip(*(h.parameters() for h in self.heads), strict=True))
        # The first layer's bias is the weight of a column of ones.
        first = torch.cat([first, first_bias.unsqueeze(2)], dim=2)
        states = functional.pad(outputs.flatten(0, 1).float(), (0, 1), value=1.0)
        with torch.autocast(states.device.type, enabled=False):
            return _SquaredError.apply(states, first, last, targets - last_bias.unsqueeze(2), shares)


class _SquaredError(torch.autograd.Function):
    """Of `last @ relu(first @ states.T)` against targets `[heads, columns, rows]`, weighted by `shares`.

    The gradients are worked out with the value, a head at a time, while its hidden units are in the cache.
    """

    @staticmethod
    def forward(ctx: Any, states: Tensor, first: Tensor, last: Tensor, targets: Tensor, shares: Tensor) -> Tensor:
        across, misses = states.T.contiguous(), torch.empty_like(targets)
        of_across, of_first, of_last = map(torch.zeros_like, (across, first, last))
        units = states.new_empty(first.shape[1], len(states))
        for head, miss in enumerate(misses):
            torch.mm(first[head], across, out=units).relu_()
            torch.addmm(targets[head], last[head], units, beta=-1, out=miss)
            if not ctx.needs_input_grad[0]:
                continue
            slope = miss * shares[head]
            torch.mm(slope, units.T, out=of_last[head])
            is_on, back = units.sign_(), last[head].T
            # A product over one column is slower than scaling in place.
            of_units = is_on.mul_(back).mul_(slope) if len(slope) == 1 else is_on.mul_(back @ slope)
            torch.mm(of_units, states, out=of_first[head])
            of_across.addmm_(first[head].T, of_units)
        slopes = misses * shares
        ctx.save_for_backward(of_across.T, of_first, of_last, -slopes)
        return (slopes * misses).sum()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *(half * (2 * gradient) for half in ctx.saved_tensors), None
