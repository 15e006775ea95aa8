"""Running a list of trials on Ray Tune."""

import os
import pickle
import signal
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining, TrialScheduler
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dreamray.core.errors import EnvError, InputError, describe
from dreamray.core.signals import is_main_thread
from dreamray.core.silence import silenced
from dreamray.data.storage import Storage
from dreamray.platform import capacity

TUNE_FOLDER = "tune"
METRIC = "real_return"
# In Tune's config, a trial's values are one grid point under this key.
VALUES = "values"

_RETRIES = 3
# With fewer, a checkpoint may be deleted before another trial has taken it over.
_CHECKPOINTS_KEPT = 3
_SECONDS_BETWEEN_LINES = 30.0
_PROBE_SECONDS = 60.0


def asha(first_round: int, reduction: float, rounds: int) -> TrialScheduler:
    return ASHAScheduler(grace_period=first_round, reduction_factor=reduction, max_t=max(rounds, first_round))


class _Population(PopulationBasedTraining):
    """Tune hands over when a round's last trial reports, so one that fails or ends must not be waited for."""

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict) -> str:
        live = tune_controller.get_live_trials()
        live -= {each for each in live if each.is_finished()}
        return super().on_trial_result(tune_controller, trial, result)

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        chosen = super().choose_trial_to_run(tune_controller)
        waiting = [trial for trial in tune_controller.get_trials() if not trial.is_finished()]
        if chosen is None and {trial.status for trial in waiting} == {"PAUSED"}:
            self.on_trial_result(tune_controller, waiting[0], self._trial_state[waiting[0]].last_result or {})
            return super().choose_trial_to_run(tune_controller)
        return chosen


def pbt(
    mutations: Mapping[str, Any], confine: Callable[[dict], dict], interval: int, share: float, first_round: int
) -> TrialScheduler:
    """`mutations` gives each key's list of values, or a function that draws one."""
    return _Population(
        time_attr="training_iteration",
        perturbation_interval=interval,
        burn_in_period=first_round,
        quantile_fraction=share,
        hyperparam_mutations={VALUES: dict(mutations)},
        custom_explore_fn=lambda config: config | {VALUES: confine(config[VALUES])},
        log_config=False,
        synch=True,  # so that returns are compared after equally many rounds
    )


def require_shared(storage: Storage, name: str) -> None:
    """Refuse unless every node that could run a trial sees the file `name`."""
    if storage.local is None:
        return
    here, path = ray.get_runtime_context().get_node_id(), storage.local / name
    content = storage.read(name)
    nodes = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here and "CPU" in node["Resources"]]

    @ray.remote(num_cpus=0)
    def sees() -> bool:
        return path.is_file() and path.read_bytes() == content

    answers = [
        sees.options(scheduling_strategy=NodeAffinitySchedulingStrategy(n["NodeID"], False)).remote() for n in nodes
    ]
    ready, _ = ray.wait(answers, num_returns=len(answers), timeout=_PROBE_SECONDS)
    blind = [
        node["NodeManagerAddress"]
        for node, answer in zip(nodes, answers, strict=True)
        if answer in ready and not ray.get(answer)
    ]
    if blind:
        raise InputError(
            f"{len(blind)} of {len(nodes) + 1} nodes, {blind[0]} among them, cannot see {storage.local}; a sweep over "
            "several nodes needs --out on a shared mount, or a URI such as s3://bucket/sweep"
        )


@dataclass
class Watcher(tune.Callback):
    """Tells the user what happens, and keeps each failed trial's error."""

    say: capacity.Say
    on_round: Callable[[str, dict[str, Any]], None]
    on_end: Callable[[str], None]
    errors: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._last_line = time.monotonic()
        self._waiting = capacity.Waiting("room for a trial", self.say)

    def __getstate__(self) -> dict:
        return {}  # Tune pickles its callbacks, for a way of resuming that is not used here

    def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict, **info: Any) -> None:
        self._last_line = time.monotonic()
        self.on_round(str(trial), result)

    def on_trial_complete(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self.on_end(str(trial))

    def on_trial_recover(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self.say(f"trial {trial} starts again from its checkpoint, after: {_error_of(trial)}")

    def on_trial_error(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self.errors[str(trial)] = _error_of(trial)
        self.say(f"trial {trial} failed: {self.errors[str(trial)]}")

    def on_step_end(self, iteration: int, trials: list, **info: Any) -> None:
        if any(trial.status == "RUNNING" for trial in trials):
            self._waiting.restart()
        self._waiting.go_on()
        if time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            counts = Counter(trial.status.lower().replace("terminated", "ended") for trial in trials)
            self.say("trials: " + ", ".join(f"{count} {status}" for status, count in counts.items()))


def _cause_of(trial: Trial) -> BaseException | None:
    """From the trial's staging folder, since its storage gets the error only later."""
    path = trial.pickled_error_file
    return getattr(pickle.loads(Path(path).read_bytes()), "cause", None) if path else None


def _error_of(trial: Trial) -> str:
    return describe(cause) if (cause := _cause_of(trial)) else "its process or its node died"


def _should_recover(trial: Trial) -> bool:
    """Tune has one count for all failures, and would drive an env again that has stopped itself."""
    return trial.num_failures <= _RETRIES and not isinstance(_cause_of(trial), EnvError)


def run_trials(
    trainable: type[tune.Trainable],
    trials: Mapping[str, Mapping[str, Any]],
    scheduler: TrialScheduler | None,
    storage: Storage,
    watcher: Watcher,
) -> None:
    """Returns when all have ended, or early on Ctrl-C.

    It never restores a Tuner, whose saved state lags behind the trials, leaves out the scheduler's and is a pickle.
    A trial that has rounds behind it reports them again instead.
    """
    storage.delete_folder(TUNE_FOLDER)
    names = list(trials)
    tuner = tune.Tuner(
        trainable,
        param_space={VALUES: tune.grid_search([dict(values) for values in trials.values()])},
        tune_config=tune.TuneConfig(
            metric=METRIC,
            mode="max",
            scheduler=scheduler,
            reuse_actors=True,
            # An id ends in the trial's place in the grid.
            trial_name_creator=lambda trial: names[int(trial.trial_id.rpartition("_")[2])],
            trial_dirname_creator=str,
        ),
        run_config=tune.RunConfig(
            name=TUNE_FOLDER,
            storage_path=storage.root,
            storage_filesystem=storage.filesystem,
            checkpoint_config=tune.CheckpointConfig(num_to_keep=_CHECKPOINTS_KEPT, checkpoint_at_end=False),
            failure_config=tune.FailureConfig(max_failures=_RETRIES),
            callbacks=[watcher],
            verbose=0,
        ),
    )
    with ExitStack() as stack:
        stack.enter_context(silenced())
        # The newer output prints a TensorBoard command for a scratch folder, however little is asked of it.
        stack.enter_context(mock.patch.dict(os.environ, RAY_AIR_NEW_OUTPUT="0"))
        stack.enter_context(mock.patch.object(Trial, "should_recover", _should_recover))
        if is_main_thread():
            for taken_by_tune in (signal.SIGINT, signal.SIGUSR1):
                stack.callback(signal.signal, taken_by_tune, signal.getsignal(taken_by_tune))
        tuner.fit()
