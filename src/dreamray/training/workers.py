"""Where tasks run. Each Ray actor wraps the same `InProcessWorkers` that `workers=0` uses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from dreamray.agents.bundle import Bundle
from dreamray.core.devices import moved
from dreamray.core.protocols import State
from dreamray.core.threads import torch_threads
from dreamray.envs.making import EnvMaker
from dreamray.envs.pool import EnvPool

Result = TypeVar("Result", covariant=True)


@dataclass(frozen=True)
class Shipment:
    """What all tasks of a stage share: the models, and the states that dreams start from."""

    bundle: Bundle
    starts: State | None = None


# A task is seeded and its size does not depend on the workers, so its result is the same wherever it runs.
Task = Callable[[EnvPool, Shipment], Result]


class Workers(Protocol):
    device: str

    def broadcast(self, shipment: Shipment) -> None: ...

    def map(self, tasks: Sequence[Task[Result]]) -> Iterator[Result]:
        """Results in the order of the tasks."""

    def close(self) -> None: ...


class InProcessWorkers:
    """Tasks find the shipment on `device`, and give their results on the CPU."""

    def __init__(self, maker: EnvMaker, disposable: bool = False, device: str = "cpu", threads: int = 1) -> None:
        self.device, self._threads = device, threads
        self._pool = EnvPool(maker, disposable)
        self._shipment: Shipment | None = None

    def broadcast(self, shipment: Shipment) -> None:
        self._shipment = Shipment(shipment.bundle.on(self.device), moved(shipment.starts, self.device))

    def map(self, tasks: Sequence[Task[Result]]) -> Iterator[Result]:
        assert self._shipment is not None
        for task in tasks:
            with torch_threads(self._threads):
                result = task(self._pool, self._shipment)
            yield result

    def close(self) -> None:
        self._pool.close()
