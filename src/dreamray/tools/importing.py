"""`dreamray.import_logs`: from users' files to an episode store, whole or not at all."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from pydantic import ValidationError

from dreamray.config.resolve import inspect_env
from dreamray.config.sources import env_settings
from dreamray.core.errors import InputError, did_you_mean
from dreamray.core.files import new_folder
from dreamray.core.spaces import EnvSpec
from dreamray.data.endings import undeclared_limit
from dreamray.data.importers.columns import Columns
from dreamray.data.importers.flat import FlatLogs
from dreamray.data.importers.minari_format import MinariLogs, find_dataset
from dreamray.data.importers.options import LogOptions
from dreamray.data.store import in_shards, shard_path, write_shard
from dreamray.envs.config import EnvConfig
from dreamray.envs.spaces import describe_spaces, to_space
from dreamray.envs.wording import aligned, treatments

_NAMES_SHOWN = 8

Place = str | os.PathLike[str]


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

    @property
    def episodes(self) -> int:
        return self.endings.total()

    def __fspath__(self) -> str:
        return str(self.folder)

    def __str__(self) -> str:
        endings = ", ".join(f"{count:,} {ending}" for ending, count in sorted(self.endings.items()))
        lines = [("episodes", f"{self.episodes:,} ({endings}), {self.without_last_obs:,} without a last observation")]
        lines += [
            ("steps", f"{self.steps:,}" + (f"; {self.dropped_rows:,} row(s) dropped" if self.dropped_rows else ""))
        ]
        if self.total_rows:
            lines += [("totals", f"{self.total_rows:,} row(s) of totals or averages dropped")]
        if self.reversed_files:
            lines += [("newest first", f"{_listed(self.reversed_files)}, read from the bottom")]
        lines += [("mean return", f"{self.total_reward / self.episodes:.6g}"), *treatments(self.spec)]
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
    **options: Any,
) -> Imported:
    """Make the episode store `out` from a Minari dataset, or from tables or .npz files, or a folder of them.

    `options` are those of `dreamray import`. `env` is a source to take the spaces and the time limit from.
    `overrides` such as `"env.image_size=[32,32]"` say how observations are stored.
    """
    places = [Path(place).expanduser() for place in ([logs] if isinstance(logs, str | os.PathLike) else logs)]
    config, parsed = env_settings(env, overrides), _parse(options)
    if not places:
        raise InputError("no logs were given; name a file, a folder or a Minari dataset")
    dataset = find_dataset(places[0]) if len(places) == 1 else None
    if config.id:
        facts = inspect_env(config)
        observation_space = to_space(facts.spec.observation) if observation_space is None else observation_space
        action_space = to_space(facts.spec.action) if action_space is None else action_space
        config = config.model_copy(update={"keys": tuple(facts.spec.shapes)})
        if facts.has_time_limit and not parsed.time_limit:
            parsed = parsed.model_copy(update={"time_limit": -(-facts.max_steps // config.action_repeat)})
    source = MinariLogs(dataset, parsed) if dataset else FlatLogs(places, parsed)
    with new_folder(Path(out).expanduser()) as folder:
        imported = _write(source, config, observation_space, action_space, folder)
    imported.folder = Path(out).expanduser()
    return imported


def _write(source: FlatLogs | MinariLogs, config: EnvConfig, observation: Any, action: Any, folder: Path) -> Imported:
    observation, action = source.spaces(observation, action)
    spec = describe_spaces(observation, action, config)
    imported = Imported(folder, spec, source.columns)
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
        raise InputError("the logs hold no step that can be used")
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
