"""Choosing where a run's work is done. Nothing starts before it is needed, so a finished run starts no Ray."""

import contextlib
import math
from functools import cached_property
from typing import TYPE_CHECKING

import torch

from dreamray.agents.workers import InProcessWorkers, Workers
from dreamray.config.run import RunConfig
from dreamray.core.errors import InputError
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


class WorkerPools(contextlib.ExitStack):
    """A `disposable` process is one that gets restarted, so it may exit when its env hangs."""

    def __init__(self, config: RunConfig, disposable: bool = False) -> None:
        super().__init__()
        self._config, self._disposable = config, disposable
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
    def _on_cpus(self) -> Workers:
        return self.here if self._config.workers == 0 else self._cpu_actors

    @cached_property
    def here(self) -> Workers:
        return self.enter_context(contextlib.closing(InProcessWorkers(self._maker, self._disposable)))

    @property
    def dreamers(self) -> Workers:
        return self._gpus or self._on_cpus

    def note_tasks(self, count: int, advice: str) -> None:
        if self._gpus or self._config.workers == 0:
            return
        if (most := self._cpu_actors.most) >= _IDLE_WORKERS_WORTH_A_LINE + count:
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
        if config.workers == 0:
            if config.device == "cuda" and not torch.cuda.is_available():
                raise InputError("device=cuda needs 1 GPU and torch sees 0; set device=cpu or auto")
            if config.device == "cpu" or not torch.cuda.is_available():
                return None
            return InProcessWorkers(self._maker, device=GPU)
        from dreamray.platform import capacity
        from dreamray.platform.ray_workers import RayWorkers

        surroundings = self.surroundings
        if not capacity.has_usable_gpus(config.device, config.gpus, self.say):
            return None
        actors = RayWorkers(
            self._actors_maker.config, surroundings, math.ceil(config.gpus), self.say, min(1, config.gpus), GPU
        )
        return self.enter_context(contextlib.closing(actors))
