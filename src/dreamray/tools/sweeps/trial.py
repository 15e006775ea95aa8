"""One run as a trial: a round at a time, on whichever node Tune puts it."""

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from dreamray.config.resolve import EnvFacts, inspect_env, resolve
from dreamray.config.run import RunConfig
from dreamray.config.sources import Table, read_settings
from dreamray.core.errors import InputError
from dreamray.core.reaper import Reaper
from dreamray.core.spaces import EnvSpec
from dreamray.data.storage import Storage
from dreamray.envs.config import EnvConfig
from dreamray.envs.making import EnvMaker
from dreamray.envs.travel import Surroundings
from dreamray.platform import capacity
from dreamray.platform.trainable import RoundTrainable, claim, trial_resources
from dreamray.platform.tuning import METRIC, VALUES
from dreamray.tools.sweeps import snapshots
from dreamray.tools.sweeps.plan import with_values
from dreamray.tools.sweeps.table import TrialRecord
from dreamray.training.display import Display
from dreamray.training.folder import RunFolder
from dreamray.training.loop import open_run
from dreamray.training.records import STAGES, Progress, Result


def trainable(source: str | os.PathLike[str], *overrides: str, **settings: Any) -> Any:
    """A trainable for a `ray.tune.Tuner`. The arguments are those of `train`, and the Tuner's config goes on top.

    Each round reports `real_return`, `dream_return` and `real_steps`; the last adds `return_mean` and `return_sem`.
    """
    trials = RunTrials(read_settings(os.fspath(source), overrides, settings)[1])
    trials.prepare([{}], with_files=True, say=Display().say)
    return RoundTrainable.of(trials)


@dataclass
class RunTrials:
    """What the trials of one sweep have in common. It is made where the command was typed, and goes to each."""

    base: Table
    storage: Storage | None = None  # default: the experiment's folder
    shared_keys: set[str] | None = None  # default: any stage may turn out to be shared
    folder: Path = field(default_factory=Path.cwd)
    _facts: dict[str, EnvFacts] = field(default_factory=dict)

    def prepare(self, all_values: Iterable[Mapping[str, Any]], with_files: bool, say: Callable[[str], None]) -> None:
        configs = [self.resolve(values)[0] for values in all_values]
        envs, kinds = (
            {repr(each.env): each.env for each in configs},
            {kind for each in configs for kind in each.plugins},
        )
        self.surroundings = Surroundings.gather(map(EnvMaker.find, envs.values()), with_files, say, kinds)

    def resolve(self, values: Mapping[str, Any]) -> tuple[RunConfig, EnvSpec]:
        config, spec = resolve(with_values(self.base, values, self.folder), self._inspect)
        if config.is_offline:
            raise InputError("a sweep ranks trials by their real returns, so it needs an env; set env.id")
        return config, spec

    def request(self, config: Mapping[str, Any]) -> Any:
        run = self._placed(config.get(VALUES, config))[0]
        return trial_resources(run.workers or 0, run.threads, run.device, run.gpus)

    def open(self, config: Mapping[str, Any], name: str, experiment: Storage) -> RunTrial:
        self.surroundings.enter()
        values = dict(config.get(VALUES, config))
        return RunTrial(name, values, *self._placed(values), self.storage or experiment, self.shared_keys)

    def _placed(self, values: Mapping[str, Any]) -> tuple[RunConfig, EnvSpec]:
        """By default a trial takes as many CPUs as its fits have threads; with one, it needs no actor."""
        config, spec = self.resolve(values)
        if config.workers is None:
            workers = 0 if config.threads == 1 else int(min(config.threads, max(1, capacity.possible("CPU"))))
            config = config.model_copy(update={"workers": workers})
        return config, spec

    def _inspect(self, env: EnvConfig) -> EnvFacts:
        if env.rig:
            raise InputError("a sweep's trials play at the same time, and a rig is only one; leave out env.rig")
        if repr(env) not in self._facts:
            self._facts[repr(env)] = inspect_env(env, with_resets=True)
        return self._facts[repr(env)]


@dataclass
class RunTrial:
    """Its run folder is in the storage if that is a disk. Otherwise it is a scratch copy of its last snapshot."""

    name: str
    values: Table
    config: RunConfig
    spec: EnvSpec
    storage: Storage
    shared_keys: set[str] | None

    def __post_init__(self) -> None:
        self._scratch = None if self.storage.local else Reaper()
        self._home = f"trials/{self.name}"
        self._folder = RunFolder(
            Path(self._scratch.folder, "run") if self._scratch else Path(self.storage.root, self._home)
        )

    def play_round(self, number: int) -> dict[str, Any]:
        if not self._folder.checkpoint.exists() and self.storage.exists(self._own_snapshot):
            self.take_over(self.storage.read(self._own_snapshot))
        record = TrialRecord.read(self.storage, self.name)
        if record and record.values != self.values:  # population-based training has changed them
            record.model_copy(update={"values": self.values}).write(self.storage, self.name)
        if number == 1:
            self._share_first_stages()
        progress, result = self._run(number * len(STAGES))
        is_stopped = bool(record and record.stopped and len(record.rounds) == len(progress.rounds))
        if self._scratch:
            for file in self._folder.readable_files():
                self.storage.write(f"{self._home}/{file.relative_to(self._folder.path).as_posix()}", file.read_bytes())
            self.storage.write(self._own_snapshot, self.snapshot())
        TrialRecord(
            values=self.values,
            rounds=progress.rounds,
            best_round=progress.best_round,
            result=result,
            stopped=is_stopped,
        ).write(self.storage, self.name)
        played = progress.rounds[min(number, len(progress.rounds)) - 1]
        is_last = number >= len(progress.rounds) and (is_stopped or result is not None)
        if is_last and self.config.report and not self._scratch:
            from dreamray.tools.report.report import report

            report(self._folder.path)
        return {
            METRIC: played.selection.return_mean if played.selection else math.nan,
            "dream_return": played.dream_return,
            "real_steps": played.real_steps,
            **(result.model_dump(include={"return_mean", "return_sem"}) if is_last and result else {}),
            "run": f"{self.storage.root}/{self._home}",
            "done": is_last,
        }

    def snapshot(self) -> bytes:
        return snapshots.pack(self._folder, self.storage)

    def take_over(self, snapshot: bytes) -> None:
        snapshots.unpack(snapshot, self._folder, self.storage)

    def close(self) -> None:
        if self._scratch:
            self._scratch.close()

    @property
    def _own_snapshot(self) -> str:
        return f"{self._home}/snapshot.zip"

    def _share_first_stages(self) -> None:
        """The first trial to need a stage computes it, while the others that need it wait."""
        keys = enumerate(snapshots.stage_keys(self.config), 1)
        shared = {n: f"shared/{key}.zip" for n, key in keys if self.shared_keys is None or key in self.shared_keys}
        furthest = max((stages for stages, name in shared.items() if self.storage.exists(name)), default=0)
        for stages, name in shared.items():
            if stages < furthest or self._stages_done() > stages:
                continue
            with claim(f"{self.storage.root}/{name}", partial(self.storage.exists, name)):
                if not self.storage.exists(name):
                    self._run(stages)
                    self.storage.write(name, snapshots.pack(self._folder, self.storage))
                elif self._stages_done() < stages:
                    self.take_over(self.storage.read(name))

    def _stages_done(self) -> int:
        return self._folder.read_checkpoint()[0].stages_done if self._folder.checkpoint.exists() else 0

    def _run(self, stages: int) -> tuple[Progress, Result | None]:
        began = time.monotonic()
        if self._folder.checkpoint.exists():
            snapshots.adopt(self._folder, self.config, self.spec)
        with open_run(self._folder.path, self.config, self.spec, Display(quiet=True), began, disposable=True) as run:
            return run.progress, run.run(stages)
