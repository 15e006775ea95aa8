"""Tables and .npz files as episodes."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import numpy as np

from dreamray.core.episode import Episode
from dreamray.core.errors import InputError
from dreamray.core.spaces import EnvSpec
from dreamray.data.importers.arrays import Arrays
from dreamray.data.importers.columns import Rows
from dreamray.data.importers.options import LogOptions
from dreamray.data.importers.order import OldestFirst
from dreamray.data.importers.spaces import (
    chosen_spaces,
    guess_observation_space,
    nested,
    refuse_outside,
)
from dreamray.data.importers.splitting import ENDINGS, Episodes, Splitter
from dreamray.data.importers.tables import Table
from dreamray.envs.actions import Actions
from dreamray.envs.observations import Observations

_SUFFIXES = re.compile(r".*\.(npz|parquet|pq|(csv|tsv|txt|dat)(\.gz)?)", re.IGNORECASE)


class FlatLogs:
    """Files, and folders of them. No episode spans two files."""

    def __init__(self, places: list[Path], options: LogOptions) -> None:
        self._options, self._files = options, [file for place in places for file in files_in(place)]
        self._opened: dict[Path, OldestFirst] = {}
        self.dropped = 0
        with naming(self._files[0]):
            self.columns = self._open(self._files[0]).columns
            first = next(self._open(self._files[0]).top_down(), None)
            if first is None:
                raise InputError("it has no steps")
        self._first: Rows = first

    @property
    def totals(self) -> int:
        return sum(log.reader.totals for log in self._opened.values())

    @property
    def reversed_files(self) -> list[str]:
        return [file.name for file, log in self._opened.items() if log.is_reversed]

    def spaces(self, observation: gym.Space | str | None, action: gym.Space | str | None) -> tuple[gym.Space, ...]:
        """Those that are not given are guessed, which for actions takes a pass over the logs."""
        guessed = guess_observation_space(_under("obs", self._first), self._observations())
        actions = (part.rows["action"][part.acting] for _, part in self._parts(only_steps=True))
        return chosen_spaces(observation, action, guessed, self._first.get("action"), actions)

    def episodes(self, spec: EnvSpec) -> Iterator[list[Episode]]:
        self.dropped = 0
        for file, part in self._parts():
            with naming(file):
                converted = to_episodes(part, spec)
            yield converted

    def _open(self, file: Path) -> OldestFirst:
        if file not in self._opened:
            reader = (Arrays if file.suffix.lower() == ".npz" else Table)(file, self._options)
            self._opened[file] = OldestFirst(reader, self._options)
        return self._opened[file]

    def _observations(self) -> Iterator[Rows]:
        for file in self._files:
            with naming(file):
                yield from (_under("obs", rows) for rows in self._open(file).top_down())

    def _parts(self, only_steps: bool = False) -> Iterator[tuple[Path, Episodes]]:
        for file in self._files:
            with naming(file):
                for part in Splitter(self._options).split(self._open(file).rows(only_steps)):
                    form = (_form(self._first) if only_steps else {}) | _form(part.rows)
                    if form != _form(self._first):
                        raise InputError(f"it holds {form}, but {self._files[0].name} holds {_form(self._first)}")
                    self.dropped += part.dropped
                    if len(part.steps):
                        yield file, part


def files_in(place: Path) -> list[Path]:
    if not place.exists():
        raise InputError(f"there is no {place}; check the path")
    if not place.is_dir():
        if place.suffix.lower() in (".xlsx", ".xls", ".ods", ".pkl", ".pickle", ".pt", ".npy", ".h5", ".hdf5"):
            raise InputError(f"{place} is no CSV, TSV, Parquet, .npz or Minari dataset; save it as one of those")
        return [place]
    files = [file for file in place.iterdir() if _SUFFIXES.fullmatch(file.name) and not file.name.startswith(".")]
    # Notes often lie beside logs.
    files = [file for file in files if file.suffix.lower() != ".txt"] or files
    if not files:
        raise InputError(f"{place} holds no .csv, .tsv, .txt, .parquet or .npz file, and is no Minari dataset")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))


@contextlib.contextmanager
def naming(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {file} ({error.strerror or error})") from error


def _under(prefix: str, rows: Rows) -> Rows:
    return {role.removeprefix(f"{prefix}:"): values for role, values in rows.items() if role.startswith(f"{prefix}:")}


def _form(rows: Rows) -> dict[str, tuple[int, ...]]:
    return {role: values.shape[1:] for role, values in rows.items() if role.startswith(("obs:", "action"))}


def to_episodes(part: Episodes, spec: EnvSpec) -> list[Episode]:
    observations, actions = Observations(spec), Actions(spec.action)
    rows, acting, ends = part.rows, part.acting, part.steps.cumsum()
    last_steps = acting[ends - 1]
    # Where the last observation is unknown, the one before it is the filler.
    seen = np.insert(acting, ends, last_steps + part.has_last_row)
    obs, has_last_obs = {key: values[seen] for key, values in _under("obs", rows).items()}, part.has_last_row
    last_places = ends + np.arange(len(ends))
    if following := {key: values[last_steps] for key, values in _under("next", rows).items()}:
        known = np.all([np.isfinite(v).reshape(len(v), -1).all(1) for v in following.values()], axis=0) & ~has_last_obs
        for key, values in following.items():
            obs[key] = obs[key].astype(np.result_type(obs[key], values), copy=False)
            obs[key][last_places[known]] = values[known].reshape(-1, *obs[key].shape[1:])
        has_last_obs = has_last_obs | known
    labels = {name: values[seen] for name, values in _under("label", rows).items()}
    for values in labels.values():
        values[last_places[~part.has_last_row]] = np.nan
    raw_obs = nested(spec.observation, obs, "--obs and --observation-space")
    logged = rows["action"][acting] if "action" in rows else np.zeros((len(acting), 1))
    raw_actions = nested(spec.action, {"": logged}, "--action and --action-space")
    refuse_outside(spec.observation, raw_obs, rows["row"][seen], "observation")
    refuse_outside(spec.action, raw_actions, rows["row"][acting], "action")
    obs, action = observations.to_model(raw_obs, len(seen)), actions.to_model(raw_actions, len(acting))
    reward = rows["reward"][acting] if "reward" in rows else np.zeros(len(acting))
    episodes, both_flags = [], part.both_flags.tolist()
    listed = zip((ends - part.steps).tolist(), ends.tolist(), part.endings.tolist(), has_last_obs.tolist(), strict=True)
    for number, (first, end, ending, has_last) in enumerate(listed):
        frames = slice(first + number, end + number + 1)
        own_obs, own_labels = {k: v[frames] for k, v in obs.items()}, {k: v[frames] for k, v in labels.items()}
        acted, both = slice(first, end), both_flags[number]
        episodes.append(Episode(own_obs, action[acted], reward[acted], ENDINGS[ending], has_last, own_labels, both))
    return episodes
