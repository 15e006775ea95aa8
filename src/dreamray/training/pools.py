"""Choosing where a run's work is done. Nothing starts before it is needed, so a finished run starts no Ray."""

import contextlib
import math
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from dreamray.agents.config import CmaConfig
from dreamray.agents.workers import InProcessWorkers, Payload, Workers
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
    from dreamray.platform.rllib import RllibLearner

GPU = "cuda"
_IDLE_WORKERS_WORTH_A_LINE = 4


class WorkerPools(contextlib.ExitStack):
    """A `disposable` process is one that gets restarted, so it may exit when its env hangs."""

    def __init__(self, config: RunConfig, disposable: bool = False) -> None:
        super().__init__()
        self._config, self._disposable = config, disposable
        self._say = Display().say  # even in a quiet run, nothing waits or starts again in silence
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
        config = self._config.controller
        if not self._gpus and self._config.workers != 0 and isinstance(config, CmaConfig):
            tasks, most = math.ceil(config.population * config.episodes / config.task_rows), self._cpu_actors.most
            if most >= _IDLE_WORKERS_WORTH_A_LINE + tasks:
                self._say(
                    f"a generation is {tasks} task(s), so {most - tasks} of {most} workers do not dream; a new run "
                    "with a lower controller.task_rows or a larger population would use them"
                )
        return self._gpus or self._on_cpus

    @cached_property
    def fitter(self) -> Workers:
        return self._gpus or InProcessWorkers(self._maker, threads=self._config.threads)

    @contextlib.contextmanager
    def rllib(
        self, payload: Payload, carried: dict[str, Tensor], allowance: int | None, seed: int
    ) -> Iterator[RllibLearner]:
        from dreamray.platform.rllib import RllibLearner, keeping_global_random_state

        def runners() -> int:
            if self._config.workers == 0 or (self._config.env.rig and self._config.controller.arena == "real"):
                return 0
            self._cpu_actors.close()  # RLlib's own actors take their CPUs
            return self._cpu_actors.most

        # With no runners too: RLlib might start a Ray itself, and that one would not be private.
        learner = RllibLearner(payload, carried, self._surroundings, runners, allowance, seed, self._say)
        with keeping_global_random_state(), contextlib.closing(learner):
            yield learner

    @cached_property
    def _surroundings(self) -> Surroundings:
        """Connects to Ray."""
        from dreamray.platform.session import ray_session

        is_private = self.enter_context(ray_session(self._config.workers or core_count(), self._config.ray_address))
        return Surroundings.gather([self._actors_maker], not is_private, self._say, [self._config.dynamics.kind])

    @cached_property
    def _cpu_actors(self) -> RayWorkers:
        from dreamray.platform.capacity import require
        from dreamray.platform.ray_workers import RayWorkers

        surroundings, count = self._surroundings, self._config.workers
        if count:
            require("CPU", count, f"workers={count}", "lower workers, or leave it out to use the CPUs that there are")
        return self.enter_context(
            contextlib.closing(RayWorkers(self._actors_maker.config, surroundings, count, self._say))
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

        surroundings = self._surroundings
        if not capacity.has_usable_gpus(config.device, config.gpus, self._say):
            return None
        actors = RayWorkers(
            self._actors_maker.config, surroundings, math.ceil(config.gpus), self._say, min(1, config.gpus), GPU
        )
        return self.enter_context(contextlib.closing(actors))
