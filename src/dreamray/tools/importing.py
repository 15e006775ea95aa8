"""`dreamray.import_logs`: from users' files to an episode store, whole or not at all."""

import contextlib
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from pydantic import ValidationError

from dreamray.config.sources import env_settings
from dreamray.core.errors import InputError, RunError, did_you_mean
from dreamray.core.files import locked, new_folder
from dreamray.core.names import Names
from dreamray.core.reaper import Reaper
from dreamray.core.spaces import EnvSpec, leaves
from dreamray.data.endings import undeclared_limit
from dreamray.data.importers.columns import Columns
from dreamray.data.importers.flat import FlatLogs
from dreamray.data.importers.historian import Historian
from dreamray.data.importers.minari_format import MinariLogs, find_dataset
from dreamray.data.importers.options import NONE, LogOptions
from dreamray.data.store import EpisodeStore, in_shards, shard_path, write_shard
from dreamray.envs.spaces import describe_spaces, to_space
from dreamray.envs.wording import Line, aligned, treatments

_NAMES_SHOWN = 8

Place = str | os.PathLike[str]
Source = FlatLogs | Historian | MinariLogs


@dataclass
class Imported:
    """What an import understood. It is a path too, so `train` takes it."""

    folder: Path
    spec: EnvSpec
    columns: Columns | None
    steps: int = 0
    endings: Counter[str] = field(default_factory=Counter)
    without_last_obs: int = 0
    total_reward: float = 0.0
    dropped_rows: int = 0
    total_rows: int = 0
    reversed_files: list[str] = field(default_factory=list)
    notes: list[Line] = field(default_factory=list)
    """Of a log with no episodes: its period, its outages and so on."""

    @property
    def episodes(self) -> int:
        return self.endings.total()

    def __fspath__(self) -> str:
        return str(self.folder)

    def __str__(self) -> str:
        endings = ", ".join(f"{count:,} {ending}" for ending, count in sorted(self.endings.items()))
        counted = f"{self.episodes:,} ({endings}), {self.without_last_obs:,} without a last observation"
        lines = [*self.notes] or [("episodes", counted)]
        lines += [
            ("steps", f"{self.steps:,}" + (f"; {self.dropped_rows:,} row(s) dropped" if self.dropped_rows else ""))
        ]
        if self.total_rows:
            lines += [("totals", f"{self.total_rows:,} row(s) of totals or averages dropped")]
        if self.reversed_files:
            lines += [("newest first", f"{_listed(self.reversed_files)}, read from the bottom")]
        lines += [] if self.notes else [("mean return", f"{self.total_reward / self.episodes:.6g}")]
        lines += treatments(self.spec)
        if exogenous := self.spec.names.exogenous:
            lines += [("exogenous", _listed([self.spec.names.obs[place] for place in exogenous]))]
        if columns := self.columns:
            sources = columns.roles | {f"label {name}": names for name, names in columns.labels.items()}
            lines += [(f"{role.replace('_', ' ')} from", _listed(names)) for role, names in sources.items()]
            lines += [("left out", _listed(names))] if (names := list(filter(None, columns.left_out))) else []
        return aligned([*lines, ("store", str(self.folder))])


def import_logs(
    logs: Place | Iterable[Place],
    out: Place,
    *overrides: str,
    env: str | None = None,
    observation_space: gym.Space | str | None = None,
    action_space: gym.Space | str | None = None,
    append: bool = False,
    **options: Any,
) -> Imported:
    """Make the episode store `out` from a Minari dataset, or from tables or .npz files, or a folder of them.

    `options` are those of `dreamray import`. `env` is a source to take the spaces and the time limit from.
    `overrides` such as `"env.image_size=[32,32]"` say how observations are stored. With `append`, the logs are added
    to the store that `out` is, in its spaces.
    """
    places = [Path(place).expanduser() for place in ([logs] if isinstance(logs, str | os.PathLike) else logs)]
    config, parsed = env_settings(env, overrides), _parse(options)
    if not places:
        raise InputError("no logs were given; name a file, a folder or a Minari dataset")
    dataset = find_dataset(places[0]) if len(places) == 1 else None
    if config.id:
        from dreamray.config.resolve import inspect_env

        facts = inspect_env(config)
        observation_space = to_space(facts.spec.observation) if observation_space is None else observation_space
        action_space = to_space(facts.spec.action) if action_space is None else action_space
        config = config.model_copy(update={"keys": tuple(facts.spec.shapes)})
        if facts.has_time_limit and not parsed.time_limit:
            parsed = parsed.model_copy(update={"time_limit": -(-facts.max_steps // config.action_repeat)})
    folder, store = Path(out).expanduser(), _to_append_to(Path(out).expanduser()) if append else None
    if store:
        parsed = _like_the_store(parsed, store.spec.names)
        observation_space = observation_space or to_space(store.spec.observation)
        action_space = action_space or to_space(store.spec.action)
    earlier = (store.spec.names, store.episodes) if store and store.spec.names.period else (Names(), [])
    source = (
        MinariLogs(dataset, parsed) if dataset else Historian.find(places, parsed, earlier) or FlatLogs(places, parsed)
    )
    observed, acted = source.spaces(observation_space, action_space)
    spec = _named(describe_spaces(observed, acted, config), source, parsed)
    if store:
        spec = _same_as_stored(spec, store.spec, parsed)
    with _added_to(store) if store else new_folder(folder) as partial:
        imported = _write(source, spec, partial)
    imported.folder = folder
    return imported


def _named(spec: EnvSpec, source: Source, options: LogOptions) -> EnvSpec:
    """With the names of the columns, where each is one number."""
    roles, names = source.columns.roles if source.columns else {}, dict[str, Any]()
    for role, space in {"obs": spec.observation, "action": spec.action}.items():
        if spec.is_table and len(roles.get(role, ())) == sum(leaf.count for leaf in leaves(space).values()):
            names[role] = roles[role]
    if isinstance(source, Historian):
        names |= {"period": source.period, "is_dated": source.is_dated}
    elif given := [name for name in ("period", "tag", "value") if getattr(options, name)]:
        raise InputError(f"--{given[0]} is for a table with --time and no episodes; leave it out")
    patterns = [] if (options.exogenous or NONE).lower() == NONE else str(options.exogenous).split(",")
    return spec.model_copy(update={"names": Names(**names)}).with_exogenous(patterns, "--exogenous")


def _to_append_to(folder: Path) -> EpisodeStore:
    if (store := EpisodeStore.open(folder)).folder != folder or (folder.parent / "checkpoint.safetensors").exists():
        raise InputError(f"{folder} belongs to a run; append to the store that it was trained on")
    return store


def _like_the_store(options: LogOptions, names: Names) -> LogOptions:
    own = {"obs": ",".join(names.obs), "action": ",".join(names.action)} if names.period else {}
    if names.period and not options.time:
        raise InputError("the store holds a log with times; give --time, as when it was made")
    return options.model_copy(update={role: getattr(options, role) or text or None for role, text in own.items()})


def _same_as_stored(spec: EnvSpec, stored: EnvSpec, options: LogOptions) -> EnvSpec:
    """A store that has no names takes any."""
    names = spec.names if options.exogenous else spec.names.model_copy(update={"exogenous": stored.names.exogenous})
    theirs, ours = (each.model_dump(exclude={"names"}) for each in (stored, spec))
    if stored.names != Names() or names.period:
        theirs, ours = theirs | stored.names.model_dump(), ours | names.model_dump()
        theirs["action space"], ours["action space"] = to_space(stored.action), to_space(spec.action)
    for key in theirs:
        if str(theirs[key]).lower() != str(ours[key]).lower():
            raise InputError(
                f"{key} is {ours[key]!s:.120} in these logs but {theirs[key]!s:.120} in the store; "
                "give the options that it was made with, or another --out"
            )
    return stored


@contextlib.contextmanager
def _added_to(store: EpisodeStore) -> Iterator[Path]:
    """Gives a folder to fill, whose shards join the store once all are written."""
    try:
        with locked(store.folder), contextlib.closing(Reaper(str(store.folder.absolute()), hidden=True)) as scratch:
            if shard_path(store.folder, len(store.shards)).exists():
                raise InputError(f"another import has added to {store.folder} meanwhile; run this one again")
            yield Path(scratch.folder)
            for shard in sorted(Path(scratch.folder).glob("*.safetensors")):
                store.add_shard(shard)
    except OSError as error:
        raise RunError(f"{error.strerror or error} ({error.filename or store.folder})") from error


def _write(source: Source, spec: EnvSpec, folder: Path) -> Imported:
    imported = Imported(folder, spec, source.columns, notes=source.notes if isinstance(source, Historian) else [])
    lengths, with_both_flags = Counter[int](), Counter[int | None]()
    for number, shard in enumerate(in_shards(itertools.chain.from_iterable(source.episodes(spec)), spec)):
        write_shard(shard_path(folder, number), spec, shard)
        imported.endings.update(episode.ending for episode in shard)
        lengths.update(map(len, shard))
        with_both_flags.update(len(episode) for episode in shard if episode.both_flags)
        imported.without_last_obs += sum(not episode.has_last_obs for episode in shard)
        imported.total_reward += float(np.concatenate([episode.reward for episode in shard]).sum(dtype=np.float64))
    imported.steps = sum(length * count for length, count in lengths.items())
    if not imported.steps:
        is_stored = "stored already" in dict(imported.notes)
        raise InputError(
            "the store has all of these steps already" if is_stored else "the logs hold no step that can be used"
        )
    # The store takes these for truncated once it has seen every length.
    at_limit = with_both_flags[undeclared_limit(lengths)]
    imported.endings += Counter(truncated=at_limit, terminated=-at_limit)
    imported.dropped_rows, imported.total_rows = source.dropped, source.totals
    imported.reversed_files = list(source.reversed_files)
    return imported


def _parse(options: dict[str, Any]) -> LogOptions:
    joined = {name: ",".join(value) if isinstance(value, list | tuple) else value for name, value in options.items()}
    try:
        return LogOptions(**{name: value for name, value in joined.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        cause = (
            problem["msg"]
            if name in LogOptions.model_fields
            else did_you_mean(name, LogOptions.model_fields, "unknown")
        )
        raise InputError(f"--{name.replace('_', '-')} cannot be {problem['input']!r:.80}: {cause}") from error


def _listed(names: list[str]) -> str:
    if len(names) <= _NAMES_SHOWN:
        return ", ".join(names)
    return f"{', '.join(names[: _NAMES_SHOWN - 1])} ... {names[-1]} ({len(names):,} in all)"
