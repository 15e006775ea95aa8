"""Workers as long-lived Ray actors."""

import contextlib
import os
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import RayActorError, RayError, RayTaskError

from dreamray.core.errors import InputError, RunError, describe
from dreamray.envs.making import EnvMaker
from dreamray.platform.session import ray_session
from dreamray.training.workers import InProcessWorkers, Result, Shipment, Task

_CLOSE_SECONDS = 10.0
# Further actors start when a stage has tasks for them, so a small job on a large machine stays small.
_FIRST_ACTORS = 4


class _Worker:
    def __init__(self, maker: bytes, folder: str, module_path: list[str]) -> None:
        # Relative paths and imports in the user's env mean what they meant in the driver.
        with contextlib.suppress(OSError):
            os.chdir(folder)
        sys.path += [entry for entry in module_path if entry not in sys.path]
        self._workers = InProcessWorkers(cloudpickle.loads(maker), disposable=True)
        self._shipment_id: ray.ObjectRef | None = None

    def run(self, task: Task[Result], shipment: "list[ray.ObjectRef]") -> Result:
        """Every call names its shipment, so that a restarted actor can fetch it again."""
        if shipment[0] != self._shipment_id:
            self._workers.broadcast(ray.get(shipment[0]))
            self._shipment_id = shipment[0]
        return next(self._workers.map([task]))

    def close(self) -> None:
        self._workers.close()


class RayWorkers:
    def __init__(self, maker: EnvMaker, count: int, address: str | None = None) -> None:
        self._env = maker.config
        self._arguments = (cloudpickle.dumps(maker), str(Path.cwd()), list(sys.path))
        self._actor_class = ray.remote(num_cpus=1, max_restarts=-1, max_task_retries=self._env.retries)(_Worker)
        self._actors: list[Any] = []
        self._busy: dict[ray.ObjectRef, tuple[int, Any]] = {}
        with contextlib.ExitStack() as stack:
            stack.enter_context(ray_session(count, address))
            stack.callback(self._end_actors)
            # An actor that Ray has no CPU for would wait in silence.
            self._count = min(count, int(ray.available_resources().get("CPU", 0)))
            if not self._count:
                raise InputError("the Ray cluster has no free CPU; add a node, or set workers=0")
            self._grow(_FIRST_ACTORS)
            self.close = stack.pop_all().close

    def broadcast(self, shipment: Shipment) -> None:
        self._shipment = ray.put(shipment)

    def map(self, tasks: Sequence[Task[Result]]) -> Iterator[Result]:
        self._grow(len(tasks))
        waiting, idle = deque(enumerate(tasks)), deque(self._actors)
        results: dict[int, Result] = {}
        for due in range(len(tasks)):
            while True:
                while waiting and idle:
                    (number, task), actor = waiting.popleft(), idle.popleft()
                    self._busy[actor.run.remote(task, [self._shipment])] = number, actor
                if due in results:
                    break
                [ready], _ = ray.wait(list(self._busy))
                number, actor = self._busy.pop(ready)
                results[number] = self._fetch(ready)
                idle.append(actor)
            yield results.pop(due)

    def _grow(self, wanted: int) -> None:
        while len(self._actors) < min(wanted, self._count):
            self._actors.append(self._actor_class.remote(*self._arguments))

    def _fetch(self, ready: "ray.ObjectRef") -> Any:
        try:
            return ray.get(ready)
        except RayTaskError as error:
            if isinstance(error.cause, InputError | RunError):
                raise error.cause from None
            raise
        except RayActorError as error:
            raise RunError(
                f"a worker playing {self._env.id} died {self._env.retries + 1} time(s) in a row: it crashed, hung "
                "in native code or ran out of memory; its own output is above, and workers=0 runs it in this process"
            ) from error
        except RayError as error:
            raise RunError(f"Ray failed: {describe(error)}") from error

    def _end_actors(self) -> None:
        """Idle actors close their envs first. A busy one may be hung, so it is not waited for."""
        busy = [actor for _, actor in self._busy.values()]
        closing = [actor.close.remote() for actor in self._actors if actor not in busy]
        ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
        for actor in self._actors:
            ray.kill(actor)
