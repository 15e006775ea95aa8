"""Choosing where a run's work is done. Nothing starts before it is needed, so a finished run starts no Ray."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import torch

from dreamray.agents.workers import InProcessWorkers, Payload, Task, Workers
from dreamray.config.run import RunConfig
from dreamray.core.devices import cuda_works
from dreamray.core.errors import InputError
from dreamray.core.ray_jobs import is_ray_job
from dreamray.core.threads import core_count
from dreamray.envs.config import EnvConfig
from dreamray.envs.making import EnvMaker
from dreamray.envs.rig import Rig
from dreamray.envs.step_log import StepLog
from dreamray.envs.travel import Surroundings
from dreamray.training.display import Display

if TYPE_CHECKING:
    from dreamray.platform.ray_workers import RayWorkers

GPU = "cuda"
_IDLE_WORKERS_WORTH_A_LINE = 4
# By then a run is likely to go on for long enough to repay the six seconds that Ray takes to start.
SECONDS_WITHOUT_RAY = 20.0


class _Late:
    """Tasks run in this process at first, and on actors once the run has proved long. Their results are the same."""

    device = "cpu"

    def __init__(self, here: Workers, actors: Callable[[], Workers]) -> None:
        self._now, self._actors, self._due = here, actors, time.monotonic() + SECONDS_WITHOUT_RAY
        self._payload: Payload | None = None

    def broadcast(self, payload: Payload) -> None:
        self._payload = payload
        self._now.broadcast(payload)

    def map[Result](self, tasks: Sequence[Task[Result]]) -> Iterator[Result]:
        # One task would run no sooner on an actor.
        return self._workers(is_worth_it=len(tasks) > 1).map(tasks)

    def start[Result](self, work: Callable[[], Result]) -> Callable[[], Result]:
        return self._workers(is_worth_it=True).start(work)

    def close(self) -> None:
        self._now.close()

    def _workers(self, is_worth_it: bool) -> Workers:
        if is_worth_it and time.monotonic() >= self._due:
            self._now.close()
            self._now, self._due = self._actors(), math.inf
            if self._payload:
                self._now.broadcast(self._payload)
        return self._now


class WorkerPools(contextlib.ExitStack):
    """A `disposable` process is one that gets restarted, so it may exit when its env hangs.

    Unless it is wanted `at_once`, a Ray of the run's own starts only when the run has proved long.
    """

    def __init__(self, config: RunConfig, disposable: bool = False, at_once: bool = False) -> None:
        super().__init__()
        self._config, self._disposable, self._at_once = config, disposable, at_once
        self._maker = EnvMaker.find(config.env)
        # A rig stays in this process, so actors are told of no env.
        self._actors_maker = EnvMaker.find(EnvConfig()) if config.env.rig else self._maker

    def log_steps(self, step_log: StepLog) -> None:
        """Of a rig, wherever in this process they are played."""
        if self._config.env.rig:
            rig = self._maker()
            assert isinstance(rig, Rig)
            rig.step_log = step_log

    def start(self) -> None:
        """Refuse now what would be refused later."""
        _ = self.collectors, self._gpus

    @cached_property
    def collectors(self) -> Workers:
        return self.here if self._config.env.rig else self._on_cpus

    @property
    def learner(self) -> Workers:
        """Where work that needs no env can go on beside this process's own."""
        return self._on_cpus

    @cached_property
    def _on_cpus(self) -> Workers:
        if self._config.workers == 0:
            return self.here
        if not self._starts_late:
            return self._cpu_actors
        return self.here if core_count() == 1 else _Late(self.here, lambda: self._cpu_actors)

    @cached_property
    def _starts_late(self) -> bool:
        """Only a Ray of the run's own, which nobody has asked for, can be put off."""
        config, ray = self._config, sys.modules.get("ray")
        is_joined = config.ray_address or is_ray_job() or (ray and ray.is_initialized())
        # An env that is known to fail may take its process with it.
        return config.workers is None and not (is_joined or self._at_once or config.env.retries)

    @cached_property
    def here(self) -> Workers:
        return self.enter_context(contextlib.closing(InProcessWorkers(self._maker, self._disposable)))

    @property
    def dreamers(self) -> Workers:
        return self._gpus or self._on_cpus

    def note_tasks(self, count: int, advice: str) -> None:
        if self._gpus or self._config.workers == 0:
            return
        if (most := core_count() if self._starts_late else self._cpu_actors.most) >= _IDLE_WORKERS_WORTH_A_LINE + count:
            self.say(
                f"an update is {count} task(s), so {most - count} of {most} workers do not dream; {advice} would help"
            )

    def free_cpus(self) -> int:
        if self._config.workers == 0 or (self._config.env.rig and self._config.controller.arena == "real"):
            return 0
        self._cpu_actors.close()
        return self._cpu_actors.most

    def say(self, text: str) -> None:
        """Even in a quiet run, nothing waits or starts again in silence."""
        Display().say(text)

    @cached_property
    def fitter(self) -> Workers:
        return self._gpus or InProcessWorkers(self._maker, threads=self._config.threads)

    @cached_property
    def surroundings(self) -> Surroundings:
        """Connects to Ray."""
        from dreamray.platform.session import ray_session

        is_private = self.enter_context(ray_session(self._config.workers or core_count(), self._config.ray_address))
        return Surroundings.gather([self._actors_maker], not is_private, self.say, self._config.plugins)

    @cached_property
    def _cpu_actors(self) -> RayWorkers:
        from dreamray.platform.capacity import require
        from dreamray.platform.ray_workers import RayWorkers

        surroundings, count = self.surroundings, self._config.workers
        if count:
            require("CPU", count, f"workers={count}", "lower workers, or leave it out to use the CPUs that there are")
        return self.enter_context(
            contextlib.closing(RayWorkers(self._actors_maker.config, surroundings, count, self.say))
        )

    @cached_property
    def _gpus(self) -> Workers | None:
        config = self._config
        if config.workers == 0 or (self._starts_late and not (config.device != "cpu" and torch.cuda.is_available())):
            is_usable = config.device != "cpu" and cuda_works()
            if config.device == "cuda" and not is_usable:
                raise InputError("device=cuda needs 1 GPU and torch can use 0; set device=cpu or auto")
            return InProcessWorkers(self._maker, device=GPU) if is_usable else None
        from dreamray.platform import capacity
        from dreamray.platform.ray_workers import RayWorkers

        surroundings = self.surroundings
        if not capacity.has_usable_gpus(config.device, config.gpus, self.say):
            return None
        actors = RayWorkers(
            self._actors_maker.config, surroundings, math.ceil(config.gpus), self.say, min(1, config.gpus), GPU
        )
        return self.enter_context(contextlib.closing(actors))
