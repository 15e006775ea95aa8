"""Running trainers and other jobs so that a run can stop at any moment and go on to the same weights."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import cast

from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.base import Trainer
from dreamray.core.job import Job, Metrics, Resumable
from dreamray.core.seeds import derive_seed, seeded
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.data.store import EpisodeStore, in_shards
from dreamray.envs.step_log import StepLog
from dreamray.training.display import Display
from dreamray.training.folder import RunFolder
from dreamray.training.logger import Logger
from dreamray.training.records import Progress
from dreamray.training.trained import Trained

# When a checkpoint is taken changes no number, so this may go by the clock.
CHECKPOINT_SECONDS = 3.0
# One that takes longer than this to write is taken less often in proportion.
_USUAL_WRITE_SECONDS = 0.1


def first_agent(progress: Progress) -> Agent:
    with seeded(derive_seed(progress.config.seed, "weights")):
        return Agent(progress.agent_spec)


class RunState:
    """What a checkpoint covers: progress, the agent, every trainer, episodes, metrics and the job under way."""

    def __init__(
        self, folder: RunFolder, progress: Progress, tensors: dict[str, Tensor], display: Display, began: float
    ) -> None:
        self.folder, self.progress, self.display = folder, progress, display
        # What the checkpoint holds of the job and of the trainers that this process has not made yet.
        self._saved_job, self._saved_trainers = under_prefix("job", tensors), under_prefix("trainers", tensors)
        self._trainers: dict[str, Trainer] = {}
        # The controller's training that is under way elsewhere, and its result until the agent takes that in.
        self._wait: Callable[[], Trained] | None = None
        self._trained = under_prefix("trained", tensors)
        self._counted_until = self._saved_at = began
        self._activity, self._slowness = "start", 1.0
        if tensors:
            self.agent = Agent.restore(progress.agent_spec, tensors)
        else:
            self.agent = first_agent(progress)
            folder.write_checkpoint(progress, self.agent.tensors())
        folder.write_config(progress.config)
        folder.delete_report()
        self.store = EpisodeStore(folder.episodes, progress.spec, keep_shards=progress.shards)
        self.logger = Logger(folder, progress.metrics_bytes)
        self.step_log = StepLog(folder.step_log(progress.step_logs))

    @contextlib.contextmanager
    def outside_the_budget(self) -> Iterator[None]:
        self.step_log.counts_steps = False
        try:
            yield
        finally:
            self.step_log.counts_steps = True

    def trainer[Made: Trainer](self, name: str, make: Callable[[], Made]) -> Made:
        """The one that lives under this name for the whole run."""
        if name not in self._trainers:
            with seeded(derive_seed(self.progress.config.seed, name, self.progress.cycles)):
                trainer = make()
            if saved := under_prefix(name, self._saved_trainers):
                trainer.load_state_dict(saved)
            self.forget(name)
            self._trainers[name] = trainer
        return cast(Made, self._trainers[name])

    def forget(self, name: str) -> None:
        self._trainers.pop(name, None)
        self._saved_trainers = {k: v for k, v in self._saved_trainers.items() if not k.startswith(f"{name}.")}

    def begin(self, activity: str) -> None:
        """Count the time from now on under this name."""
        self.count_time()
        self._activity = activity

    def count_time(self) -> None:
        now, seconds = time.monotonic(), self.progress.seconds
        seconds[self._activity] = seconds.get(self._activity, 0.0) + now - self._counted_until
        self._counted_until = now

    def complete(self, job: Resumable) -> None:
        """Run the job to its end, from where the checkpoint left it. A trainer's own state is kept in any case."""
        own = None if job in self._trainers.values() else job
        if own and self._saved_job:
            own.load_state_dict(self._saved_job)
        self._saved_job = {}
        stage, progress = self._activity, self.progress
        before = progress.counts.get(stage, 0)

        def after_update(metrics: Metrics) -> None:
            self.logger.scalars(stage, progress.round, before + job.done, metrics)
            progress.is_within_stage = True
            if self.is_due:
                self.save(own)

        self.run(stage, job, after_update)
        progress.counts[stage], progress.is_within_stage = before + job.done, False

    def run(self, title: str, job: Job, after_update: Callable[[Metrics], None] = lambda _: None) -> None:
        is_brief = bool(self.progress.config.collect.every and self.progress.cycles)
        self.display.run(f"round {self.progress.round} {title:<10}", job, after_update, is_brief)

    @property
    def is_waiting(self) -> bool:
        """A checkpoint would have to wait for the controller's training."""
        return self._wait is not None

    @property
    def is_due(self) -> bool:
        return not self.is_waiting and time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS * self._slowness

    def expect(self, wait: Callable[[], Trained]) -> None:
        self._wait = wait

    def catch_up(self) -> None:
        """Gives the agent and its trainer what they have learned elsewhere."""
        self._receive()
        if not self._trained:
            return
        trained, self._trained, progress = Trained(self._trained), {}, self.progress
        self.agent.controller.load_state_dict(trained.controller)
        self.forget("controller")
        self._saved_trainers |= with_prefix("controller", trained.trainer)
        progress.dream_steps += trained.dream_steps
        before = progress.counts.get("controller", 0)
        for done, metrics in trained.history:
            progress.counts["controller"] = before + done
            self.logger.scalars("controller", progress.round, before + done, metrics)

    def save(self, job: Resumable | None = None) -> None:
        self._receive()
        self.count_time()
        if has_logged := self.step_log.path.exists():
            for shard in in_shards(self.step_log.read().unstored, self.store.spec):
                self.store.add(shard)
            self.progress.step_logs += 1
        self.progress.shards, self.progress.metrics_bytes = len(self.store.shards), self.logger.metrics_bytes
        tensors = self.agent.tensors() | with_prefix("job", job.state_dict() if job else self._saved_job)
        tensors |= with_prefix("trainers", self._saved_trainers) | with_prefix("trained", self._trained)
        for name, trainer in self._trainers.items():
            tensors |= with_prefix(f"trainers.{name}", trainer.state_dict())
        self.folder.write_checkpoint(self.progress, tensors)
        if has_logged:
            self.step_log.move_on(self.folder.step_log(self.progress.step_logs))
        self._saved_at = time.monotonic()
        self._slowness = max(1.0, (self._saved_at - self._counted_until) / _USUAL_WRITE_SECONDS)

    def _receive(self) -> None:
        if self._wait:
            activity = self._activity
            self.begin("controller")
            self._trained, self._wait = self._wait().tensors, None
            self.begin(activity)

    def close(self) -> None:
        try:
            for trainer in self._trainers.values():
                trainer.end()
        finally:
            self.logger.close()
