"""Workers as long-lived Ray actors, which come and go with the cluster's nodes."""

import os
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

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

    def receive(self, payload: Payload) -> str:
        self._workers.broadcast(payload)
        return ray.get_runtime_context().get_node_id()

    def run[Result](self, task: Task[Result]) -> Result:
        with self._pulse.sending():
            return next(self._workers.map([task]))

    def close(self) -> None:
        self._workers.close()


class _Call(NamedTuple):
    actor: Any
    payload: ray.ObjectRef
    task: int | None = None  # None while the actor is fetching the shipment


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
        self._resting: list[Any] = []  # without the shipment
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
        queue, deaths = deque(range(len(tasks))), Counter[int]()
        results: dict[int, Result] = {}
        self._waiting.restart()
        for due in range(len(tasks)):
            while True:
                while queue and self._idle:
                    number, actor = queue.popleft(), self._idle.popleft()
                    self._calls[actor.run.remote(tasks[number])] = _Call(actor, self._payload, number)
                if due in results:
                    break
                self._wake(len(queue))
                for ready in self._wait():
                    call = self._calls.pop(ready)
                    try:
                        answer = _fetch(ready)
                    except RayActorError as error:
                        self._bury(call, error, deaths)
                        queue.extendleft([] if call.task is None else [call.task])
                        continue
                    if call.task is None:
                        self._nodes[call.actor], self._failed_starts = answer, 0
                    else:
                        results[call.task] = answer
                    (self._idle if call.payload == self._payload else self._resting).append(call.actor)
            yield results.pop(due)

    def close(self) -> None:
        """End the actors; later tasks start new ones. Envs are closed first, but a busy actor may be hung."""
        if ray_is_dead.is_set():
            return
        closing = [actor.close.remote() for actor in (*self._idle, *self._resting)]
        ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
        for actor in self._nodes:
            ray.kill(actor)
        for held in (self._nodes, self._resting, self._idle, self._calls):
            held.clear()

    def _wake(self, queued: int) -> None:
        """Get an actor on its way for each queued task."""
        if not queued or (not self._resting and len(self._nodes) >= self.most):
            return
        coming = [self._nodes[call.actor] for call in self._calls.values() if call.task is None]
        # An actor that is still starting may never find room, so it does not stand in for a resting one.
        woken = [self._resting.pop() for _ in range(min(len(self._resting), queued - sum(map(bool, coming))))]
        for _ in range(min(queued - len(coming) - len(woken), self.most - len(self._nodes))):
            woken.append(self._actor_class.remote(*self._arguments))
            self._nodes[woken[-1]] = None
        for actor in woken:
            self._calls[actor.receive.remote(self._payload)] = _Call(actor, self._payload)

    def _wait(self) -> list[ray.ObjectRef]:
        ready, others = ray.wait(list(self._calls), timeout=_POLL_SECONDS)
        if ready or any(call.task is not None for call in self._calls.values()):
            self._waiting.restart()
        self._waiting.go_on()
        if not ready:
            self._pulse.receive()
        # Each wait costs as much as there are calls, so all that are ready are taken together.
        return ready + (ray.wait(others, num_returns=len(others), timeout=0)[0] if len(others) > 1 else [])

    def _rest_idle_actors(self) -> None:
        self._resting += self._idle
        self._idle.clear()

    def _bury(self, call: _Call, error: RayActorError, deaths: Counter[int]) -> None:
        node = self._nodes.pop(call.actor)
        self._rest_idle_actors()  # they may have gone with it
        if node is None:
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS_IN_A_ROW * max(1, len(self._nodes)):
                raise RunError(f"workers cannot start: {str(error).strip().splitlines()[-1]}") from error
        elif call.task is not None and any(up["NodeID"] == node and up["Alive"] for up in ray.nodes()):
            deaths[call.task] += 1
            if deaths[call.task] > max(_LEAST_RETRIES, self._env.retries):
                raise RunError(
                    f"a worker playing {self._env.id} died {deaths[call.task]} time(s) in a row: it crashed, hung "
                    "in native code or ran out of memory; its own output is above, and workers=0 runs it in this "
                    "process"
                ) from error


def _fetch(ready: ray.ObjectRef) -> Any:
    try:
        return ray.get(ready)
    except RayTaskError as error:
        if isinstance(error.cause, InputError | RunError):
            raise error.cause from None
        raise
    except RayActorError:
        raise
    except RayError as error:
        raise RunError(f"Ray failed: {describe(error)}") from error
