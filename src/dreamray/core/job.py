"""Work that the loop runs a piece at a time, so that it can show progress and take checkpoints in between."""

from typing import Protocol

from torch import Tensor

Metrics = dict[str, float]


class Job(Protocol):
    """Work that ends by a count."""

    @property
    def done(self) -> int: ...

    @property
    def total(self) -> int: ...

    @property
    def finished(self) -> bool: ...

    def update(self) -> Metrics: ...


def finish(job: Job) -> None:
    while not job.finished:
        job.update()


class Resumable(Job, Protocol):
    """Loading its state into a new one continues bit for bit."""

    def state_dict(self) -> dict[str, Tensor]: ...

    def load_state_dict(self, saved: dict[str, Tensor]) -> None: ...
