"""The episode store: a folder of immutable, memory-mapped shards."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from dreamray.core.episode import Ending, Episode
from dreamray.core.errors import InputError
from dreamray.core.settings import Settings
from dreamray.core.spaces import EnvSpec
from dreamray.core.tensor_file import TensorFormat, under_prefix


class _Entry(Settings):
    steps: int
    ending: Ending
    has_last_obs: bool


class _ShardHeader(Settings):
    spec: EnvSpec
    episodes: list[_Entry]


_SHARD = TensorFormat("episode shard", 1, _ShardHeader, "restore it from a copy", checksummed=False)


class EpisodeStore:
    """Episodes in the order added. Their arrays are views of the files, so a store may outgrow memory."""

    def __init__(self, folder: Path, spec: EnvSpec, keep_shards: int | None = None) -> None:
        """Open or make a store. Shards past `keep_shards` are deleted."""
        self.folder = folder
        self.spec = spec
        self.shards: list[list[Episode]] = []
        self.episodes: list[Episode] = []
        folder.mkdir(parents=True, exist_ok=True)
        paths = sorted(folder.glob("*.safetensors"))
        count = len(paths) if keep_shards is None else keep_shards
        for _ in range(count):
            if not self._next_path().exists():
                raise InputError(f"{self._next_path()} is missing; restore it, or train into a new folder")
            self._map_next()
        for path in paths[count:]:
            path.unlink()

    def __len__(self) -> int:
        return len(self.episodes)

    def __iter__(self) -> Iterator[Episode]:
        return iter(self.episodes)

    def add(self, episodes: Sequence[Episode]) -> None:
        """Write the episodes as one shard."""
        columns = {f"obs.{key}": [episode.obs[key] for episode in episodes] for key in episodes[0].obs}
        columns["action"] = [episode.action for episode in episodes]
        columns["reward"] = [episode.reward for episode in episodes]
        entries = [_Entry(steps=len(e), ending=e.ending, has_last_obs=e.has_last_obs) for e in episodes]
        tensors = {name: torch.from_numpy(np.concatenate(parts)) for name, parts in columns.items()}
        _SHARD.write(self._next_path(), _ShardHeader(spec=self.spec, episodes=entries), tensors)
        self._map_next()

    def _next_path(self) -> Path:
        return self.folder / f"{len(self.shards):08d}.safetensors"

    def _map_next(self) -> None:
        header, tensors = _SHARD.read(self._next_path())
        obs = {key: value.numpy() for key, value in under_prefix("obs", tensors).items()}
        action, reward = tensors["action"].numpy(), tensors["reward"].numpy()
        shard, first = [], 0
        for number, entry in enumerate(header.episodes):
            last = first + entry.steps
            frames = {key: value[first + number : last + number + 1] for key, value in obs.items()}
            shard.append(Episode(frames, action[first:last], reward[first:last], entry.ending, entry.has_last_obs))
            first = last
        self.shards.append(shard)
        self.episodes.extend(shard)
