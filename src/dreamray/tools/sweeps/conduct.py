"""Taking a planned sweep through Tune, from wherever it stood."""

import contextlib
import json
import random
import shlex
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from dreamray.agents.agent import AGENT_FILE
from dreamray.config.idle import refuse_idle_keys
from dreamray.config.run import CHANGEABLE_KEYS, RunConfig, flatten
from dreamray.config.sources import Table, as_words, nest
from dreamray.core.errors import InputError, RunError
from dreamray.core.files import locked
from dreamray.core.format_1 import upgrade_sections
from dreamray.core.threads import core_count
from dreamray.data.storage import Storage
from dreamray.platform import tuning
from dreamray.platform.session import ray_session
from dreamray.platform.trainable import RoundTrainable
from dreamray.tools.report.sweep_page import sweep_page
from dreamray.tools.sweeps.plan import Plan, Range, with_values
from dreamray.tools.sweeps.snapshots import stage_keys
from dreamray.tools.sweeps.table import RESULTS_FILE, Row, Sweep, TrialRecord, status_of
from dreamray.tools.sweeps.trial import RunTrials
from dreamray.training.display import Display
from dreamray.training.folder import PAGE_FILE

_PLAN_FILE = "sweep.json"
_PLAN_VERSION = 2
_RESULT_FILES = ("results.csv", RESULTS_FILE, "best.toml", PAGE_FILE, AGENT_FILE)
# They say where a run is, not what it is.
_LEFT_OUT_OF_BEST = ("workers", "ray_address", "gpus")

Records = dict[str, TrialRecord | None]


def conduct(plan: Plan, place: str, display: Display) -> Sweep:
    storage = Storage.at(place)
    trials = RunTrials(plan.base, storage)
    runs = {name: trials.resolve(values) for name, values in plan.trials.items()}
    refuse_idle_keys(dict.fromkeys([*plan.file.grid, *plan.file.random], True), runs.values())
    configs = {name: config for name, (config, _) in runs.items()}
    trials.shared_keys = _shared_keys(list(configs.values()))
    try:
        with locked(storage.local) if storage.local else contextlib.nullcontext():
            _record_plan(plan, configs, storage, place)
            errors = _tune(plan, configs, trials, storage, place, display)
            records = _records(plan, storage)
            sweep = _write_results(plan, trials, records, storage, place)
    except OSError as error:
        raise RunError(f"{error} ({place}); once that is put right, the same command resumes the sweep") from error
    unfinished = {name for name, record in records.items() if status_of(record) == "unfinished"} | errors.keys()
    if not unfinished:
        return sweep
    display.say(str(sweep))
    cut_short = f"the sweep was cut short with {len(unfinished)} of {len(records)} trials unfinished"
    if unfinished - errors.keys():
        display.say(cut_short)
        raise KeyboardInterrupt
    name, error_text = next(iter(errors.items()))
    raise RunError(f"{cut_short}; the same command tries them again. Trial {name} failed: {error_text}")


def _shared_keys(configs: list[RunConfig]) -> set[str]:
    """The stages after which trials that were equal so far go different ways."""
    chains = list(map(stage_keys, configs))
    users = Counter(key for chain in chains for key in chain)
    return {
        key
        for chain in chains
        for key, following in zip(chain, [*chain[1:], None], strict=True)
        if users[key] > max(1, users[following or ""])
    }


def _record_plan(plan: Plan, configs: dict[str, RunConfig], storage: Storage, place: str) -> None:
    """Or refuse, if the folder holds something else."""
    flats = {name: config.flat() for name, config in configs.items()}
    first = next(iter(flats.values()))
    varied = {key for key in first if any(flat.get(key) != first[key] for flat in flats.values())}
    ignored = set(CHANGEABLE_KEYS) - varied
    described = {
        "version": _PLAN_VERSION,
        "scheduler": plan.file.scheduler.model_dump(),
        "settings": {key: value for key, value in first.items() if key not in ignored},
        "trials": {
            name: {key: value for key, value in flat.items() if key in varied or key not in first}
            for name, flat in flats.items()
        },
    }
    described = json.loads(json.dumps(described))
    if not storage.exists(_PLAN_FILE):
        for name in (*_RESULT_FILES, "trials", "shared", "shards", tuning.TUNE_FOLDER):
            if storage.exists(name):
                raise InputError(f"{place} holds {name} but no sweep to resume; give another --out")
    # Before a trial has begun, nothing ties the folder to its plan.
    elif storage.exists("trials"):
        stored = storage.read_record(_PLAN_FILE, dict, known=_PLAN_VERSION)
        if found := _first_difference(_upgraded(stored, described) if stored["version"] == 1 else stored, described):
            raise InputError(f"the sweep in {place} differs: {found}; give the same sweep, or another --out")
    storage.write(_PLAN_FILE, json.dumps(described, indent=1).encode())


def _upgraded(stored: Table, now: Table) -> Table:
    """From format 1. The keys that it did not have count as they are now."""

    def upgraded(flat: Table, others: Table, today: Table) -> Table:
        table = nest(others | flat)
        upgrade_sections(table)
        return today | {key: value for key, value in flatten(table).items() if key in today}

    trials = {
        name: upgraded(flat, stored["settings"], now["trials"].get(name, {})) for name, flat in stored["trials"].items()
    }
    return stored | {
        "version": now["version"],
        "settings": upgraded(stored["settings"], {}, now["settings"]),
        "trials": trials,
    }


def _first_difference(stored: Any, now: Any, path: str = "") -> str | None:
    if not (isinstance(stored, dict) and isinstance(now, dict)):
        return None if stored == now else f"it has {path.strip()} as {stored!r:.80}, not {now!r:.80}"
    differences = (_first_difference(stored.get(key), now.get(key), f"{path} {key}") for key in stored | now)
    return next(filter(None, differences), None)


def _tune(
    plan: Plan, configs: dict[str, RunConfig], trials: RunTrials, storage: Storage, place: str, display: Display
) -> dict[str, str]:
    """The errors of the trials that failed."""
    before, planned = _records(plan, storage), plan.trials
    values = {name: record.values if record else planned[name] for name, record in before.items()}

    def on_round(name: str, metrics: dict[str, Any]) -> None:
        number, record = metrics["training_iteration"], before[name]
        if not record or number > len(record.rounds):
            tried = shlex.join(as_words(metrics["config"][tuning.VALUES]))
            returns = f"real {metrics[tuning.METRIC]:.5g}, dream {metrics['dream_return']:.5g}"
            display.say(f"trial {name} round {number}: {returns}  ({tried})")

    def on_end(name: str) -> None:
        if (record := TrialRecord.read(storage, name)) and status_of(record) == "unfinished":
            record.model_copy(update={"stopped": True}).write(storage, name)
            display.say(f"trial {name} is stopped by {plan.file.scheduler.kind}")

    cpus = max(core_count(), *(config.workers or 0 for config in configs.values()))
    with ray_session(cpus, next(iter(configs.values())).ray_address) as is_private:
        for point in plan.points:
            trials.request(point)
        tuning.require_shared(storage, _PLAN_FILE)
        trials.prepare(plan.points, with_files=not is_private, say=display.say)
        display.say(f"{'resuming' if any(before.values()) else 'sweeping'} {len(values)} trials in {place}")
        watcher = tuning.Watcher(display.say, on_round, on_end)
        tuning.run_trials(RoundTrainable.of(trials), values, _scheduler(plan, configs, before), storage, watcher)
    return watcher.errors


def _scheduler(plan: Plan, configs: dict[str, RunConfig], before: Records) -> Any:
    file, scheduler = plan.file, plan.file.scheduler
    if scheduler.kind == "asha":
        return tuning.asha(scheduler.first_round, scheduler.reduction, max(run.rounds for run in configs.values()))
    if scheduler.kind == "none":
        return None
    axes = {key: axis for key, axis in (file.grid | file.random).items() if key != "seed"}
    ranges = {key: axis for key, axis in axes.items() if isinstance(axis, Range)}
    mutations = axes | {key: partial(axis.draw, random.Random(key)) for key, axis in ranges.items()}

    def confine(values: Table) -> Table:
        return values | {key: axis.confine(values[key]) for key, axis in ranges.items()}

    # Rounds that are only reported again have had their exchange.
    behind = min((len(r.rounds) if r else 0 for r in before.values() if status_of(r) == "unfinished"), default=0)
    return tuning.pbt(mutations, confine, scheduler.interval, scheduler.share, max(scheduler.first_round, behind))


def _records(plan: Plan, storage: Storage) -> Records:
    return {name: TrialRecord.read(storage, name) for name in plan.trials}


def _write_results(plan: Plan, trials: RunTrials, records: Records, storage: Storage, place: str) -> Sweep:
    names, seeds, is_population = list(records), len(plan.seeds), plan.file.scheduler.kind == "pbt"
    if is_population:  # each trial has gone its own way
        planned = plan.trials
        rows = [Row.of(record.values if record else planned[name], {name: record}) for name, record in records.items()]
    else:
        groups = (names[first : first + seeds] for first in range(0, len(names), seeds))
        rows = [Row.of(point, {n: records[n] for n in group}) for point, group in zip(plan.points, groups, strict=True)]
    sweep = Sweep.ranked(place, rows)
    storage.write("results.csv", sweep.to_csv().encode())
    storage.write(RESULTS_FILE, json.dumps([row.model_dump() for row in sweep.rows], indent=2).encode())
    storage.write(PAGE_FILE, sweep_page(sweep, storage))
    if best := sweep.best:
        settings = with_values(plan.base, best.values, Path())
        note = (
            "# The values that the best trial ended with. It had others in earlier rounds.\n" if is_population else ""
        )
        storage.write("best.toml", (note + tomli_w.dumps(_without_none(settings, _LEFT_OUT_OF_BEST))).encode())
        results = {name: record.result for name in best.trials if (record := records[name]) and record.result}
        winner = max(results, key=lambda name: results[name].return_mean)
        storage.write(AGENT_FILE, storage.read(f"trials/{winner}/{AGENT_FILE}"))
    return sweep


def _without_none(table: Table, left_out: tuple[str, ...] = ()) -> Table:
    kept = {key: value for key, value in table.items() if value is not None and key not in left_out}
    return {key: _without_none(value) if isinstance(value, dict) else value for key, value in kept.items()}
