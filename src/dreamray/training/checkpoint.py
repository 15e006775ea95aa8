"""Running learners so that a run can stop at any moment and go on to the same weights."""

import contextlib
import time
from collections.abc import Iterator

from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.config.run import RunConfig
from dreamray.core.seeds import derive_seed, seeded
from dreamray.core.spaces import EnvSpec
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.core.trainer import Learner, Metrics
from dreamray.data.store import EpisodeStore, in_shards
from dreamray.envs.step_log import StepLog
from dreamray.training.display import Display
from dreamray.training.folder import RunFolder
from dreamray.training.logger import Logger
from dreamray.training.records import Progress, agent_spec_of

# When a checkpoint is taken changes no number, so this may go by the clock.
CHECKPOINT_SECONDS = 3.0
# One that takes longer than this to write is taken less often in proportion.
_USUAL_WRITE_SECONDS = 0.1


def first_agent(config: RunConfig, spec: EnvSpec) -> Agent:
    with seeded(derive_seed(config.seed, "weights")):
        return Agent(agent_spec_of(config, spec))


class RunState:
    """Everything that a checkpoint covers: progress, models, episodes, metrics and the stage under way."""

    def __init__(
        self, folder: RunFolder, progress: Progress, tensors: dict[str, Tensor], display: Display, began: float
    ) -> None:
        self.folder, self.progress, self.display = folder, progress, display
        self._saved_learner = under_prefix("learner", tensors)
        self.carried = under_prefix("carried", tensors)  # what a learner hands to its like in the next round
        self._counted_until = self._saved_at = began
        self._activity, self._slowness = "start", 1.0
        if tensors:
            self.agent = Agent.restore(progress.agent_spec, tensors)
        else:
            self.agent = first_agent(progress.config, progress.spec)
            folder.write_checkpoint(progress, self.agent.tensors())
        folder.write_config(progress.config)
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

    @property
    def resumes_a_learner(self) -> bool:
        return bool(self._saved_learner)

    def begin(self, activity: str) -> None:
        """Count the time from now on under this name."""
        self.count_time()
        self._activity = activity

    def count_time(self) -> None:
        now, seconds = time.monotonic(), self.progress.seconds
        seconds[self._activity] = seconds.get(self._activity, 0.0) + now - self._counted_until
        self._counted_until = now

    def complete(self, learner: Learner) -> None:
        """Step the learner to its end, from where the checkpoint left it."""
        if self._saved_learner:
            learner.load(self._saved_learner)
            self._saved_learner = {}
        stage, round_number = self._activity, self.progress.round
        before = self.progress.counts.get(stage, 0)

        def after_step(metrics: Metrics) -> None:
            self.logger.scalars(stage, round_number, before + learner.done, metrics)
            if time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS * self._slowness:
                self.save(learner)

        self.display.run(self.title(stage), learner, after_step)
        self.progress.counts[stage] = before + learner.done

    def title(self, stage: str) -> str:
        return f"round {self.progress.round} {stage:<10}"

    def save(self, learner: Learner | None = None) -> None:
        self.count_time()
        if has_logged := self.step_log.path.exists():
            for shard in in_shards(self.step_log.read().unstored, self.store.spec):
                self.store.add(shard)
            self.progress.step_logs += 1
        self.progress.shards, self.progress.metrics_bytes = len(self.store.shards), self.logger.metrics_bytes
        unfinished = learner.save() if learner else self._saved_learner
        learning = with_prefix("learner", unfinished) | with_prefix("carried", self.carried)
        self.folder.write_checkpoint(self.progress, self.agent.tensors() | learning)
        if has_logged:
            self.step_log.move_on(self.folder.step_log(self.progress.step_logs))
        self._saved_at = time.monotonic()
        self._slowness = max(1.0, (self._saved_at - self._counted_until) / _USUAL_WRITE_SECONDS)

    def close(self) -> None:
        self.logger.close()
