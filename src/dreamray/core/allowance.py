"""A cap on the numbers that building a model may ask for."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class Allowance(TorchFunctionMode):
    """Raises once more numbers are asked for. A trial on the meta device would cost a second of imports."""

    def __init__(self, numbers: int) -> None:
        super().__init__()
        self._left = numbers

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func in (torch.empty, torch.zeros, torch.ones):
            without_memory: dict[str, Any] = {**(kwargs or {}), "device": "meta"}
            self._left -= torch.empty(*args, **without_memory).numel()
            if self._left < 0:
                raise RuntimeError("out of allowance")
        return func(*args, **kwargs or {})
