"""Minari datasets, in and out."""

import contextlib
import importlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from dreamray.core.episode import Ending, Episode
from dreamray.core.errors import InputError, RunError, describe, require_extra
from dreamray.core.files import new_folder
from dreamray.core.spaces import BoxSpec, DictSpec, EnvSpec, TupleSpec, leaves
from dreamray.data.importers.options import LogOptions
from dreamray.data.importers.spaces import parse_space, refuse_outside
from dreamray.data.store import EpisodeStore
from dreamray.envs.actions import Actions
from dreamray.envs.observations import Observations
from dreamray.envs.spaces import UNBOUNDED, to_space

# Minari needs a last observation. This note on an episode says that it is only filler.
_HAS_LAST_OBS = "has_last_obs"
_DATASET_ID = re.compile(r"([\w.-]+/)*[\w.-]+-v\d+")


def find_dataset(place: Path) -> Path | None:
    """The data folder of a dataset, given by its folder or by the id of a local one."""
    folders = [place / "data", place, place.parent if place.suffix == ".hdf5" else place]
    if not place.exists() and _DATASET_ID.fullmatch(place.as_posix()):
        folders.append(_root() / place / "data")
        if not folders[-1].exists():
            raise InputError(f"there is no {place}; if it is a Minari dataset, run `minari download {place}` first")
    has_episodes = (folder for folder in folders if (folder / "main_data.hdf5").exists() or (folder / "0").is_dir())
    return next((folder for folder in has_episodes if (folder / "metadata.json").exists()), None)


class MinariLogs:
    columns, dropped, totals = None, 0, 0
    reversed_files: tuple[str, ...] = ()

    def __init__(self, folder: Path, options: LogOptions) -> None:
        if unused := options.model_dump(exclude_defaults=True).keys() - {"labels", "time_limit"}:
            raise InputError(f"--{min(unused).replace('_', '-')} is for tables and .npz files; leave it out")
        self._folder, self._labels = folder, options.labels.split(",") if options.labels else None
        storage = _minari().dataset.minari_storage.MinariStorage
        with self._reading():
            # Without them, Minari would build whatever env the file names.
            metadata = storage.read_raw_metadata(folder)
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise InputError("its metadata.json lacks the spaces; save it again with a newer Minari")
            self._storage = storage.read(folder)
            if metadata["data_format"] == "hdf5":
                _follow_slashes(self._storage)
            self._time_limit = options.time_limit or json.loads(metadata.get("env_spec") or "{}").get(
                "max_episode_steps"
            )

    def spaces(self, observation: gym.Space | str | None, action: gym.Space | str | None) -> tuple[gym.Space, ...]:
        own = self._storage.observation_space, self._storage.action_space
        if isinstance(observation, str):
            raise InputError("a Minari dataset has its own spaces; leave out --observation-space")
        action = parse_space(action, own[1].shape or ()) if isinstance(action, str) else action
        return own[0] if observation is None else observation, own[1] if action is None else action

    def episodes(self, spec: EnvSpec) -> Iterator[list[Episode]]:
        observations, actions = Observations(spec), Actions(spec.action)
        # An env clips an action to its bounds. Where it has none, clipping would store another than it played.
        boxes = [leaf for leaf in leaves(spec.action).values() if isinstance(leaf, BoxSpec)]
        is_open = any(abs(bound) >= UNBOUNDED for box in boxes for bound in box.low + box.high)
        with self._reading():
            numbers = range(self._storage.total_episodes)
            notes = self._storage.get_episode_metadata(numbers)
            for logged, note in zip(self._storage.get_episodes(numbers), notes, strict=True):
                try:
                    if steps := len(logged["rewards"]):
                        if is_open:
                            refuse_outside(spec.action, logged["actions"], np.arange(steps), "action")
                        yield [self._convert(logged, bool(note.get(_HAS_LAST_OBS, True)), observations, actions)]
                except (InputError, RunError) as error:
                    raise InputError(f"episode {logged['id']}: {error}") from error

    def _convert(self, logged: dict, has_last_obs: bool, observations: Observations, actions: Actions) -> Episode:
        reward = np.asarray(logged["rewards"], np.float64)
        if not np.isfinite(reward).all():
            raise InputError(f"the reward of step {np.isfinite(reward).argmin()} is NaN or infinite")
        steps, infos = len(reward), _by_path(logged["infos"] or {})
        terminated, truncated = bool(logged["terminations"][-1]), bool(logged["truncations"][-1])
        both_flags = terminated and truncated and steps < (self._time_limit or np.inf)
        ending: Ending = "truncated" if truncated and not both_flags else "terminated" if terminated else "cut"
        labels = {}
        for name in self._labels or []:
            if name not in infos or np.shape(infos[name])[:1] != (steps + 1,):
                raise InputError(f"--labels: its infos have no {name!r} for each observation; they have {list(infos)}")
            labels[name] = np.asarray(infos[name], np.float32).reshape(steps + 1, -1)
        obs, action = (
            observations.to_model(logged["observations"], steps + 1),
            actions.to_model(logged["actions"], steps),
        )
        return Episode(obs, action, reward, ending, has_last_obs, labels, both_flags)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self._folder}: {error}") from error
        except (OSError, KeyError, ValueError, AssertionError, NotImplementedError) as error:
            raise InputError(f"cannot read the Minari dataset {self._folder} ({describe(error):.200})") from error


def export_minari(store: str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """Write a store, or a run's episodes, as a Minari dataset in the new folder `out`. Labels become infos."""
    minari, episodes, path = _minari(), EpisodeStore.open(Path(store)), Path(out).expanduser()
    spec = _as_stored(episodes.spec)
    observations, actions = Observations(spec), Actions(spec.action)
    dataset_id, names = _dataset_id(path), {name for episode in episodes for name in episode.labels}
    names |= {str(key) for space in (spec.observation, spec.action) for route in leaves(space) for key in route}
    # HDF5 takes these for paths, and Minari could not read them back.
    data_format = "arrow" if any("/" in name or name in ("", ".") for name in names) else "hdf5"

    def buffer(episode: Episode) -> Any:
        is_last = np.arange(len(episode)) == len(episode) - 1
        return minari.data_collector.EpisodeBuffer(
            observations=observations.to_raw(episode.obs, clip=False),
            actions=actions.to_raw_batch(episode.action),
            rewards=episode.reward,
            terminations=is_last & (episode.ending == "terminated"),
            truncations=is_last & (episode.ending != "terminated"),
            infos=episode.labels,
        )

    with new_folder(path) as folder:
        spaces = to_space(spec.observation), to_space(spec.action)
        storage = minari.dataset.minari_storage.MinariStorage.new(
            folder / "data", *spaces, data_format=data_format, jpeg_encoding=False
        )
        storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__})
        storage.update_episodes(map(buffer, episodes))
        storage.update_episode_metadata({_HAS_LAST_OBS: episode.has_last_obs} for episode in episodes)
    namespace = dataset_id.rpartition("/")[0]
    if namespace and namespace not in minari.namespace.list_local_namespaces():
        minari.namespace.create_namespace(namespace)
    return path


def _root() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")


def _dataset_id(path: Path) -> str:
    """Among the local datasets, Minari wants the id to be the path from their root."""
    if not path.resolve().is_relative_to(root := _root().resolve()):
        name = re.sub(r"[^\w-]", "_", path.name)
        return name if re.search(r"-v\d+$", name) else f"{name}-v0"
    dataset_id = path.resolve().relative_to(root).as_posix()
    parts = _minari().dataset.minari_dataset.DATASET_ID_RE.fullmatch(dataset_id)
    if not (parts and parts["version"]):
        raise InputError(f"Minari could not list a dataset named {dataset_id}; name its folder like lab/arm/run-v0")
    return dataset_id


def _follow_slashes(storage: Any) -> None:
    """HDF5 nests a key such as arm/angle. Minari writes one, but then looks for a key named arm in the space."""
    decode = storage._decode_space

    def by_the_keys_of_the_space(group: Any, space: gym.Space) -> Any:
        if not isinstance(space, gym.spaces.Dict):
            return decode(group, space)
        return {key: by_the_keys_of_the_space(group[key], part) for key, part in space.spaces.items()}

    storage._decode_space = by_the_keys_of_the_space


def _by_path(infos: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested infos under names such as arm/angle, which is also what HDF5 makes of a key with a slash."""
    flat: dict[str, Any] = {}
    for key, value in infos.items():
        flat |= _by_path(value, f"{prefix}{key}/") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _as_stored(spec: EnvSpec) -> EnvSpec:
    """Only the keys that were kept, and images as they were resized."""
    parts = spec.learned_parts
    if parts == spec.parts and not spec.image_keys:
        return spec
    floats = spec.float_image_keys
    for key in spec.image_keys:
        dtype, low, high = ("float32", -np.inf, np.inf) if key in floats else ("uint8", 0, 255)
        parts[key] = BoxSpec(shape=spec.shapes[key], dtype=dtype, low=(low,), high=(high,))
    is_nested = isinstance(spec.observation, DictSpec | TupleSpec)
    observation = DictSpec(parts=parts) if is_nested else next(iter(parts.values()))
    return EnvSpec(observation=observation, action=spec.action, shapes=spec.shapes)


def _minari() -> Any:
    require_extra("minari", "Minari", "minari", "h5py")
    return importlib.import_module("minari")
