"""The run folder: its files, its lock and its checkpoint."""

from pathlib import Path
from typing import Any

from torch import Tensor

from dreamray.agents.agent import AGENT_FILE, Agent, upgrade_agent
from dreamray.config.run import RunConfig
from dreamray.core.errors import InputError
from dreamray.core.files import write_atomically
from dreamray.core.spaces import EnvSpec
from dreamray.core.tensor_file import TensorFormat
from dreamray.training.records import STAGES, Progress, Result

PAGE_FILE = "report.html"


def _upgrade(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """From format 1. The weights and episodes stay; optimisers, and any stage under way, begin anew."""
    stage = STAGES[header["stage"]]
    if "learner.steps" in tensors:
        header["real_steps"] += int(tensors["learner.steps"][0])
    if "learner.counts" in tensors and stage == "controller":
        is_real = header["config"]["controller"]["arena"] == "real"
        header["real_steps"] += int(tensors["learner.counts"][1]) + is_real * int(tensors["learner.guarded.counts"][1])
    for key in [key for key in tensors if key.startswith(("learner.", "carried."))]:
        del tensors[key]
    header["cycles"] = len(header["rounds"]) + (stage == "select")
    header["config"]["spec"] = header["spec"]
    upgrade_agent(header["config"], tensors)
    del header["config"]["spec"]


_CHECKPOINT = TensorFormat("checkpoint", 2, Progress, "restore it from a copy, or give another --out", upgrade=_upgrade)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / "checkpoint.safetensors"
        self.config = path / "config.toml"
        self.agent = path / AGENT_FILE
        self.result = path / "result.json"
        self.metrics = path / "metrics.jsonl"
        self.tensorboard = path / "tensorboard"
        self.episodes = path / "episodes"
        self.page, self.figures = path / PAGE_FILE, path / "report.json"

    def step_log(self, number: int) -> Path:
        return self.path / f"steps-{number}.log"

    def step_logs(self) -> list[Path]:
        return [path for path in self.path.glob("steps-*.log") if path.stem.removeprefix("steps-").isdigit()]

    def resume(self, config: RunConfig, spec: EnvSpec) -> tuple[Progress, dict[str, Tensor]]:
        """The last checkpoint under the settings of now, or a new run's progress with no tensors."""
        if not self.checkpoint.exists():
            self._check_unused()
            return Progress(config=config, spec=spec), {}
        progress, tensors = self.read_checkpoint()
        # Before anything is played, nothing ties the folder to its settings.
        if not (progress.shards or progress.real_steps):
            return Progress(config=config, spec=spec), {}
        config.check_continues(progress.config)
        if not (progress.spec.describes(spec) or spec.describes(progress.spec)):
            raise InputError(f"the spaces of {config.env.id} have changed since this run began; give another --out")
        finished = len(progress.rounds)
        if config.rounds < finished and not config.is_offline:
            raise InputError(
                f"rounds is {config.rounds} but the run in that folder has done {finished}; give that or more"
            )
        old, new = progress.config.budget.real_steps, config.budget.real_steps
        if new is not None and (old is None or new < old):
            raise InputError(
                f"budget.real_steps is {new} but the run in that folder has {old or 'no cap'}; "
                "a budget can only grow, so give that or another --out"
            )
        progress.config = config
        return progress, tensors

    def readable_files(self) -> list[Path]:
        """What people and their tools read, so far as it exists."""
        files = [self.config, self.agent, self.result, self.metrics, *self.tensorboard.glob("*")]
        return [file for file in files if file.exists()]

    def read_checkpoint(self) -> tuple[Progress, dict[str, Tensor]]:
        progress, tensors = _CHECKPOINT.read(self.checkpoint)
        with _CHECKPOINT.building(self.checkpoint, tensors):
            Agent.restore(progress.agent_spec, tensors)
        return progress, tensors

    def write_checkpoint(self, progress: Progress, tensors: dict[str, Tensor]) -> None:
        _CHECKPOINT.write(self.checkpoint, progress, tensors)

    def delete_report(self) -> None:
        for file in (self.page, self.figures):
            file.unlink(missing_ok=True)

    def write_config(self, config: RunConfig) -> None:
        write_atomically(self.config, config.to_toml().encode())

    def write_result(self, result: Result) -> None:
        write_atomically(self.result, (result.model_dump_json(indent=2) + "\n").encode())

    def _check_unused(self) -> None:
        """The checkpoint is written first, so these without it are not ours to overwrite."""
        files = self.config, self.agent, self.result, self.metrics, self.episodes
        for path in (*files, *self.step_logs()):
            if path.exists():
                raise InputError(f"{self.path} holds {path.name} but no checkpoint to resume; give another --out")
