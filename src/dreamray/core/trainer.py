"""What every stage of a round looks like to the loop that runs and checkpoints it."""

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

    def step(self) -> Metrics: ...


def finish(job: Job) -> None:
    while not job.finished:
        job.step()


class Learner(Job, Protocol):
    """Loading what `save` gave into a new one continues bit for bit."""

    def save(self) -> dict[str, Tensor]: ...

    def load(self, saved: dict[str, Tensor]) -> None: ...


class ControllerLearner(Learner, Protocol):
    @property
    def weights(self) -> Tensor:
        """The controller's, so far."""

    @property
    def carried(self) -> dict[str, Tensor]:
        """For its like in the next round."""

    @property
    def steps(self) -> int:
        """Played in its arena so far."""
