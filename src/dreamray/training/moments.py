"""An optimiser's state as flat tensors, which can be stored and can travel."""

from collections import defaultdict

import torch
from torch import Tensor


def moments_of(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    states = optimizer.state_dict()["state"]
    return {f"{index}.{name}": value.cpu() for index, state in states.items() for name, value in state.items()}


def load_moments(optimizer: torch.optim.Optimizer, moments: dict[str, Tensor]) -> None:
    states: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, value in moments.items():
        index, name = key.split(".")
        states[int(index)][name] = value.clone()
    optimizer.load_state_dict({**optimizer.state_dict(), "state": states})
