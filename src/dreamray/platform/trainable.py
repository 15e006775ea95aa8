"""A Tune trainable around any work that goes by rounds, and what such trials need from Ray."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol

import ray
from ray import tune

from dreamray.data.storage import Storage
from dreamray.platform import capacity
from dreamray.platform.ray_workers import hide_gpus

_SNAPSHOT_FILE = "snapshot.zip"
_OWNER_FILE = "owner.txt"
_CLAIM_POLL_SECONDS = 0.1


class Trial(Protocol):
    def play_round(self, number: int) -> dict[str, Any]:
        """The metrics of that round, from 1, with `done` after the last."""

    def snapshot(self) -> bytes: ...

    def take_over(self, snapshot: bytes) -> None: ...

    def close(self) -> None: ...


class Trials(Protocol):
    def request(self, config: Mapping[str, Any]) -> tune.PlacementGroupFactory: ...

    def open(self, config: Mapping[str, Any], name: str, experiment: Storage) -> Trial: ...


class RoundTrainable(tune.Trainable):
    """A class, not a function: Tune runs those in a thread, where an env that hangs cannot be interrupted."""

    trials: ClassVar[Trials]

    @classmethod
    def of(cls, trials: Trials) -> type[tune.Trainable]:
        return type("dreamray", (cls,), {"trials": trials})

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return cls.trials.request(config)

    def setup(self, config: dict[str, Any]) -> None:
        hide_gpus()
        logging.getLogger("ray.train").setLevel(logging.WARNING)  # it reports every checkpoint
        assert self._storage is not None
        experiment = Storage(self._storage.storage_filesystem, self._storage.experiment_fs_path)
        self._trial = self.trials.open(config, self.trial_name, experiment)

    def step(self) -> dict[str, Any]:
        return {**self._trial.play_round(self.iteration + 1), "should_checkpoint": True}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        Path(checkpoint_dir, _SNAPSHOT_FILE).write_bytes(self._trial.snapshot())
        Path(checkpoint_dir, _OWNER_FILE).write_text(self.trial_name, "utf-8")

    def load_checkpoint(self, checkpoint: Any) -> None:
        # A trial's own folder is never behind its checkpoints.
        if Path(checkpoint, _OWNER_FILE).read_text("utf-8") != self.trial_name:
            self._trial.take_over(Path(checkpoint, _SNAPSHOT_FILE).read_bytes())

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self._trial.close()


def trial_resources(workers: int, threads: int, device: str, gpus: float) -> tune.PlacementGroupFactory:
    """Refuses what the cluster can never give, for which Tune would wait."""
    if device == "cpu" or (device == "auto" and not capacity.possible("GPU")):
        gpus = 0
    cpus, shares = workers or threads, [min(1, gpus)] * math.ceil(gpus if workers else min(1, gpus))
    asked_by = f"a trial with workers={workers}" if workers else f"a trial with threads={threads}"
    capacity.require("CPU", cpus, asked_by, "lower that", on_one_node=not workers)
    capacity.require("GPU", sum(shares), f"a trial with gpus={gpus:g}", "lower gpus, or set device=cpu")
    if not workers:
        return tune.PlacementGroupFactory([{"CPU": cpus, "GPU": sum(shares)}])
    # The trial's own process works while its actors rest, so the first agent is empty.
    actors = [{"CPU": 1.0} for _ in range(workers)] + [{"GPU": share} for share in shares]
    return tune.PlacementGroupFactory([{}, *actors])


@contextlib.contextmanager
def claim(name: str, no_longer_needed: Callable[[], bool]) -> Iterator[None]:
    """Enter alone among the job's processes, or when there is no more need to. A killed holder lets go."""
    holder = None
    while holder is None and not no_longer_needed():
        try:
            # An actor's name is unique, and the actor dies with its maker.
            holder = _Claim.options(name=name, scheduling_strategy="DEFAULT").remote()
        except ValueError:
            time.sleep(_CLAIM_POLL_SECONDS)
    try:
        yield
    finally:
        if holder is not None:
            ray.kill(holder)


def _claim_class() -> Any:
    # Local, so that its process need not import this package.
    class Claim:
        pass

    return ray.remote(num_cpus=0)(Claim)


_Claim = _claim_class()
