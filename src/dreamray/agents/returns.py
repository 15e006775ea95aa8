"""Advantages of dreamed steps."""

import torch
from torch import Tensor


def advantages(rewards: Tensor, carries: Tensor, values: Tensor, valid: Tensor, trace_decay: float | Tensor) -> Tensor:
    """Generalised advantages `[T, B]`. `carries` is the discount times the chance of going on; `values` has T+1.

    A `trace_decay` of `[T, B]` is how much each step's advantage counts for the step before it.
    """
    result, traces = (rewards + carries * values[1:] - values[:-1]) * valid, torch.as_tensor(trace_decay).to(rewards)
    traces = carries[:-1] * traces.expand_as(result)[1:]
    for step in reversed(range(len(traces))):
        result[step].addcmul_(traces[step], result[step + 1])
    return result
