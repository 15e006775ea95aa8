"""Workers as long-lived Ray actors, which come and go with the cluster's nodes."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import ray
from ray import exceptions
from ray.exceptions import RayError, RayTaskError

from dreamray.agents.workers import InProcessWorkers, Payload, Task
from dreamray.core.errors import InputError, RunError, describe
from dreamray.envs.config import EnvConfig
from dreamray.envs.making import EnvMaker
from dreamray.envs.travel import Surroundings
from dreamray.platform import capacity
from dreamray.platform.shared_pulse import SharedPulse
from dreamray.platform.watchdog import ray_is_dead

_CLOSE_SECONDS = 10.0
_POLL_SECONDS = 1.0
_FAILED_STARTS_IN_A_ROW = 3
_LEAST_RETRIES = 2
# These say that a worker, its node or its answer is gone, and nothing about the task.
_LOSSES = (
    exceptions.RayActorError,
    exceptions.OutOfMemoryError,
    exceptions.ObjectLostError,
    exceptions.NodeDiedError,
    exceptions.WorkerCrashedError,
)


def hide_gpus() -> None:
    """Ray leaves all GPUs in sight of a process that asked for none."""
    if not ray.get_gpu_ids():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


class _Worker:
    def __init__(self, env: EnvConfig, surroundings: Surroundings, device: str, shared_pulse: SharedPulse) -> None:
        hide_gpus()
        self._pulse = shared_pulse
        surroundings.enter()
        self._workers = InProcessWorkers(EnvMaker.find(env), disposable=True, device=device)

    def receive(self, payload: Payload | None) -> str:
        if payload:
            self._workers.broadcast(payload)
        return ray.get_runtime_context().get_node_id()

    def run[Result](self, task: Task[Result]) -> Result:
        with self._pulse.sending():
            return next(self._workers.map([task]))

    def call[Result](self, work: Callable[[], Result]) -> Result:
        return work()

    def close(self) -> None:
        self._workers.close()


@dataclass(eq=False)
class _Ticket:
    """Work for an actor's method of that name. Only `run` needs the payload."""

    method: str
    work: Any
    deaths: int = 0
    results: list[Any] = field(default_factory=list)


class _Call(NamedTuple):
    actor: Any
    payload: ray.ObjectRef | None  # that the actor holds after the call, if it is known to
    ticket: _Ticket | None = None  # None while the actor is fetching the payload


class RayWorkers:
    """`count` actors at most, or one for each CPU that the cluster has at the time.

    Each has one CPU, or else a share of a GPU, and starts when there is a task for it. Tasks go only to actors that
    have just answered, so one that has no room or has lost its node holds nothing up. A dead actor is replaced, and
    its task is given out again.
    """

    def __init__(
        self,
        env: EnvConfig,
        surroundings: Surroundings,
        count: int | None,
        say: capacity.Say,
        gpu_share: float = 0,
        device: str = "cpu",
    ) -> None:
        self.device, self._env, self._count = device, env, count
        self._pulse = SharedPulse()
        self._arguments = (env, ray.put(surroundings), device, self._pulse)
        # A GPU actor works while the collectors rest, so it needs no CPU of its own.
        self._actor_class = ray.remote(num_cpus=0 if gpu_share else 1, num_gpus=gpu_share)(_Worker)
        self._waiting = capacity.Waiting("a GPU" if gpu_share else "a worker", say)
        self._nodes: dict[Any, str | None] = {}  # of every actor; None until it has answered
        self._resting: list[Any] = []  # without the payload
        self._queue: deque[_Ticket] = deque()
        self._payload: ray.ObjectRef = ray.put(None)
        self._idle: deque[Any] = deque()
        self._calls: dict[ray.ObjectRef, _Call] = {}
        self._failed_starts, self._most, self._counted_at = 0, 0, -_POLL_SECONDS

    @property
    def most(self) -> int:
        if (now := time.monotonic()) - self._counted_at >= _POLL_SECONDS:
            # One at least, so that an autoscaler sees a demand.
            self._most, self._counted_at = self._count or max(1, int(capacity.present()["CPU"])), now
        return self._most

    def broadcast(self, payload: Payload) -> None:
        self._payload = ray.put(payload)
        self._rest_idle_actors()

    def map[Result](self, tasks: Sequence[Task[Result]]) -> Iterator[Result]:
        tickets = deque(_Ticket("run", task) for task in tasks)
        self._queue += tickets
        while tickets:
            yield self._result_of(tickets.popleft())

    def start[Result](self, work: Callable[[], Result]) -> Callable[[], Result]:
        ticket = _Ticket("call", work)
        if self._resting or self._idle:
            actor = (self._resting or self._idle).pop()
            self._calls[actor.call.remote(work)] = _Call(actor, None, ticket)
        else:
            self._queue.append(ticket)
            self._work_until(lambda: not self._queue)
        return partial(self._result_of, ticket)

    def close(self) -> None:
        """End the actors; later tasks start new ones. Envs are closed first, but a busy actor may be hung."""
        if ray_is_dead.is_set():
            return
        closing = [actor.close.remote() for actor in (*self._idle, *self._resting)]
        ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
        for actor in self._nodes:
            ray.kill(actor)
        for held in (self._nodes, self._resting, self._idle, self._calls, self._queue):
            held.clear()

    def _result_of(self, ticket: _Ticket) -> Any:
        self._work_until(lambda: bool(ticket.results))
        return ticket.results.pop()

    def _work_until(self, is_done: Callable[[], bool]) -> None:
        self._waiting.restart()
        while True:
            while self._queue and self._idle:
                ticket, actor = self._queue.popleft(), self._idle.popleft()
                self._calls[getattr(actor, ticket.method).remote(ticket.work)] = _Call(actor, self._payload, ticket)
            if is_done():
                return
            self._wake(len(self._queue))
            for ready in self._wait():
                self._take(ready, self._calls.pop(ready))

    def _take(self, ready: ray.ObjectRef, call: _Call) -> None:
        try:
            answer = _fetch(ready)
        except _LOSSES as error:
            self._bury(call, error)
            return
        if call.ticket:
            call.ticket.results.append(answer)
        else:
            self._nodes[call.actor], self._failed_starts = answer, 0
        (self._idle if call.payload is self._payload else self._resting).append(call.actor)

    def _wake(self, queued: int) -> None:
        """Get an actor on its way for each queued task."""
        if not queued or (not self._resting and len(self._nodes) >= self.most):
            return
        coming = [self._nodes[call.actor] for call in self._calls.values() if call.ticket is None]
        # An actor that is still starting may never find room, so it does not stand in for a resting one.
        woken = [self._resting.pop() for _ in range(min(len(self._resting), queued - sum(map(bool, coming))))]
        for _ in range(min(queued - len(coming) - len(woken), self.most - len(self._nodes))):
            woken.append(self._actor_class.remote(*self._arguments))
            self._nodes[woken[-1]] = None
        for actor in woken:
            self._calls[actor.receive.remote(self._payload)] = _Call(actor, self._payload)

    def _wait(self) -> list[ray.ObjectRef]:
        ready, others = ray.wait(list(self._calls), timeout=_POLL_SECONDS)
        if ready or any(call.ticket for call in self._calls.values()):
            self._waiting.restart()
        self._waiting.go_on()
        if not ready:
            self._pulse.receive()
        # Each wait costs as much as there are calls, so all that are ready are taken together.
        return ready + (ray.wait(others, num_returns=len(others), timeout=0)[0] if len(others) > 1 else [])

    def _rest_idle_actors(self) -> None:
        self._resting += self._idle
        self._idle.clear()

    def _bury(self, call: _Call, error: Exception) -> None:
        node, ticket = self._nodes.pop(call.actor), call.ticket
        ray.kill(call.actor)  # It may only be out of reach, and would keep its CPU.
        self._rest_idle_actors()  # they may have gone with it
        self._queue.extendleft([ticket] if ticket else [])
        if node is None:
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS_IN_A_ROW * max(1, len(self._nodes)):
                raise RunError(f"workers cannot start: {str(error).strip().splitlines()[-1]}") from error
        elif ticket and any(up["NodeID"] == node and up["Alive"] for up in ray.nodes()):
            ticket.deaths += 1
            if ticket.deaths > max(_LEAST_RETRIES, self._env.retries):
                raise RunError(
                    f"a worker playing {self._env.id} died {ticket.deaths} time(s) in a row: it crashed, hung "
                    "in native code or ran out of memory; its own output is above, and workers=0 runs it in this "
                    "process"
                ) from error


def _fetch(ready: ray.ObjectRef) -> Any:
    try:
        return ray.get(ready)
    except RayTaskError as error:
        if isinstance(error.cause, (InputError, RunError, *_LOSSES)):
            raise error.cause from None
        raise
    except _LOSSES:
        raise
    except RayError as error:
        raise RunError(f"Ray failed: {describe(error)}") from error
