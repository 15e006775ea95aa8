"""Where tasks run. Each Ray actor wraps the same `InProcessWorkers` that `workers=0` uses."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.core.devices import moved
from dreamray.core.protocols import State
from dreamray.core.threads import torch_threads
from dreamray.envs.dream import Dream
from dreamray.envs.making import EnvMaker
from dreamray.envs.pool import EnvPool
from dreamray.models.curiosity import Curiosity


@dataclass(frozen=True)
class Payload:
    """What all tasks of a stage share: the models, and the states that dreams start from."""

    agent: Agent
    starts: State | None = None
    curiosity: Curiosity | None = None

    def dream(self, **changes: Any) -> Dream:
        """The one that C is trained in."""
        offset, curiosity = float(self.agent.dynamics.reward_offset), self.curiosity
        dream = self.agent.training_dream(self.starts, reward_offset=offset, **changes)
        if curiosity is None:
            return dream

        def penalty(state: State, action: Tensor) -> Tensor:
            bonus = curiosity(torch.cat([self.agent.dynamics.features(state), action], dim=1))
            return (dream.penalty(state, action) if dream.penalty else 0) - bonus

        return replace(dream, penalty=penalty)


# A task is seeded and its size does not depend on the workers, so its result is the same wherever it runs.
type Task[Result] = Callable[[EnvPool, Payload], Result]


class Workers(Protocol):
    device: str

    def broadcast(self, payload: Payload) -> None: ...

    def map[Result](self, tasks: Sequence[Task[Result]]) -> Iterator[Result]:
        """Results in the order of the tasks."""

    def close(self) -> None: ...


class InProcessWorkers:
    """Tasks find the shipment on `device`, and give their results on the CPU."""

    def __init__(self, maker: EnvMaker, disposable: bool = False, device: str = "cpu", threads: int = 1) -> None:
        self.device, self._threads = device, threads
        self._pool = EnvPool(maker, disposable)
        self._payload: Payload | None = None

    def broadcast(self, payload: Payload) -> None:
        curiosity = payload.curiosity and copy.deepcopy(payload.curiosity).to(self.device)
        self._payload = Payload(payload.agent.on(self.device), moved(payload.starts, self.device), curiosity)

    def map[Result](self, tasks: Sequence[Task[Result]]) -> Iterator[Result]:
        assert self._payload is not None
        for task in tasks:
            with torch_threads(self._threads):
                result = task(self._pool, self._payload)
            yield result

    def close(self) -> None:
        self._pool.close()
