"""What every stage of a round looks like to the loop that runs and checkpoints it."""

from typing import Protocol

from torch import Tensor

Metrics = dict[str, float]


class Learner(Protocol):
    """Work that ends by a count. Loading what `save` gave into a new one continues bit for bit."""

    @property
    def done(self) -> int: ...

    @property
    def total(self) -> int: ...

    @property
    def finished(self) -> bool: ...

    def step(self) -> Metrics: ...

    def save(self) -> dict[str, Tensor]: ...

    def load(self, saved: dict[str, Tensor]) -> None: ...
