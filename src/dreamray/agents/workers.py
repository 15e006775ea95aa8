"""Where tasks run. Each Ray actor wraps the same `InProcessWorkers` that `workers=0` uses."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.core.devices import moved
from dreamray.core.protocols import State
from dreamray.core.threads import torch_threads
from dreamray.envs.dream import Dream
from dreamray.envs.making import EnvMaker
from dreamray.envs.pool import EnvPool
from dreamray.envs.travel import Surroundings
from dreamray.models.density import Density
from dreamray.models.ensemble import Ensemble


@dataclass(frozen=True)
class Payload:
    """What all tasks of a stage share: the models, and the states that dreams start from."""

    agent: Agent
    starts: State | None = None
    explorer: Ensemble | Density | None = None
    curiosity: float = 0.0
    """The most that a step earns for the explorer's novelty."""

    def dream(self, **changes: Any) -> Dream:
        """The one that the controller is trained in."""
        offset = float(self.agent.dynamics.reward_offset)
        dream, explorer = self.agent.training_dream(self.starts, reward_offset=offset, **changes), self.explorer
        if explorer is None:
            return dream

        def penalty(code: Tensor, action: Tensor) -> Tensor:
            bonus = self.curiosity * explorer.novelty(code, action)
            return dream.penalty(code, action) - bonus if dream.penalty else -bonus

        return replace(dream, penalty=penalty)

    def on(self, device: str) -> Payload:
        explorer = self.explorer and copy.deepcopy(self.explorer).to(device)
        return Payload(self.agent.on(device), moved(self.starts, device), explorer, self.curiosity)


# A task is seeded and its size does not depend on the workers, so its result is the same wherever it runs.
type Task[Result] = Callable[[EnvPool, Payload], Result]


class Workers(Protocol):
    device: str

    def broadcast(self, payload: Payload) -> None: ...

    def map[Result](self, tasks: Sequence[Task[Result]]) -> Iterator[Result]:
        """Results in the order of the tasks."""

    def start[Result](self, work: Callable[[], Result]) -> Callable[[], Result]:
        """Begins work that carries all its state, while other tasks go on. The call that it gives waits for it."""

    def close(self) -> None: ...


class Pools(Protocol):
    """Where a trainer's tasks can run."""

    @property
    def here(self) -> Workers:
        """This process, on one thread."""

    @property
    def collectors(self) -> Workers:
        """They have the real env."""

    @property
    def dreamers(self) -> Workers: ...

    @property
    def fitter(self) -> Workers: ...

    @property
    def surroundings(self) -> Surroundings:
        """Connects to Ray."""

    def free_cpus(self) -> int:
        """Ends the CPU actors, for a library that starts its own, and gives how many it may start."""

    def note_tasks(self, count: int, advice: str) -> None:
        """Tells the user if so few tasks at a time leave many workers idle."""

    def say(self, text: str) -> None: ...


class InProcessWorkers:
    """Tasks find the payload on `device`, and give their results on the CPU."""

    def __init__(self, maker: EnvMaker, disposable: bool = False, device: str = "cpu", threads: int = 1) -> None:
        self.device, self._threads = device, threads
        self._pool = EnvPool(maker, disposable)
        self._payload: Payload | None = None

    def broadcast(self, payload: Payload) -> None:
        self._payload = payload.on(self.device)

    def map[Result](self, tasks: Sequence[Task[Result]]) -> Iterator[Result]:
        assert self._payload is not None
        for task in tasks:
            with torch_threads(self._threads):
                result = task(self._pool, self._payload)
            yield result

    def start[Result](self, work: Callable[[], Result]) -> Callable[[], Result]:
        result = work()
        return lambda: result

    def close(self) -> None:
        self._pool.close()
