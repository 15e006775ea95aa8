"""The episode store: a folder of immutable, memory-mapped shards."""

import copy
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from dreamray.core.episode import Ending, Episode
from dreamray.core.errors import InputError
from dreamray.core.files import link_or_copy
from dreamray.core.settings import Settings
from dreamray.core.spaces import EnvSpec
from dreamray.core.tensor_file import TensorFormat, checksum, under_prefix
from dreamray.data.compressed import BLOCK, Compressed, compress
from dreamray.data.endings import undeclared_limit, under_limit

_SHARD_BYTES = 2**24
# An episode costs about this much in memory beside its numbers.
_EPISODE_BYTES = 1000
# Rewards that differ by less than this, and only in their eighth digit, are meant to be equal.
_HARMLESS_ROUNDING = 1e-3


class _ShardHeader(Settings):
    spec: EnvSpec
    steps: list[PositiveInt]
    endings: list[Ending]
    has_last_obs: list[bool]
    mark: int
    """Tells this shard's content from another's."""
    both_flags: tuple[int, ...] = ()
    """The episodes that ended with both of gymnasium's flags set."""
    compressed: dict[str, Literal["uint8", "float32", "float64"]] = Field(default_factory=dict)
    """The keys that are stored as `blocks.KEY` and `edges.KEY` in place of `obs.KEY`, with their types."""

    def fits(self, tensors: dict[str, Any]) -> bool:
        steps, episodes = sum(self.steps), len(self.steps)
        shapes = {name: tuple(value.shape) for name, value in tensors.items()}
        lengths = {shape[:1] for name, shape in shapes.items() if name.startswith(("obs.", "label."))}
        frames = lengths <= {(steps + episodes,)} and self.compressed.keys() <= self.spec.shapes.keys()
        wanted = {"action": (steps, self.spec.action.size), "reward": (steps,)}
        for key, shape in self.spec.shapes.items():
            if key in self.compressed:
                wanted[f"edges.{key}"] = (-(-(steps + episodes) // BLOCK) + 1,)
                frames &= f"blocks.{key}" in shapes
            else:
                wanted[f"obs.{key}"] = (steps + episodes, *shape)
        return frames and wanted.items() <= shapes.items() and len(self.endings) == len(self.has_last_obs) == episodes


_SHARD = TensorFormat("episode shard", 2, _ShardHeader, "restore it from a copy", checksummed=False)


def _damaged(path: Path, reason: str) -> InputError:
    return _SHARD.damaged(path, reason)


def shard_path(folder: Path, number: int) -> Path:
    return folder / f"{number:08d}.safetensors"


def in_shards(episodes: Iterable[Episode], spec: EnvSpec) -> Iterator[list[Episode]]:
    """A shard costs a sync of the disk and a mapping, so it should not be small."""
    shard, size, step_bytes = [], 0, spec.step_bytes
    for episode in episodes:
        shard.append(episode)
        if (size := size + len(episode) * step_bytes + _EPISODE_BYTES) >= _SHARD_BYTES:
            yield shard
            shard, size = [], 0
    if shard:
        yield shard


def write_shard(path: Path, spec: EnvSpec, episodes: Sequence[Episode]) -> None:
    columns = {f"obs.{key}": [episode.obs[key] for episode in episodes] for key in episodes[0].obs}
    columns["action"] = [episode.action for episode in episodes]
    columns["reward"] = [_narrowed(np.concatenate([episode.reward for episode in episodes]))]
    for name, width in {name: v.shape[1] for episode in episodes for name, v in episode.labels.items()}.items():
        columns[f"label.{name}"] = [
            e.labels[name] if name in e.labels else np.full((len(e) + 1, width), np.nan, np.float32) for e in episodes
        ]
    tensors = {name: np.concatenate(parts) for name, parts in columns.items()}
    endings = [episode.ending for episode in episodes]
    mark, compressed = zlib.crc32("".join(endings).encode(), checksum(tensors)), {}
    for key in spec.shapes:
        if packed := compress(frames := tensors[f"obs.{key}"]):
            del tensors[f"obs.{key}"]
            tensors[f"blocks.{key}"], tensors[f"edges.{key}"] = packed
            compressed[key] = frames.dtype.name
    header = _ShardHeader(
        spec=spec,
        steps=list(map(len, episodes)),
        endings=endings,
        has_last_obs=[episode.has_last_obs for episode in episodes],
        mark=mark,
        compressed=compressed,
        both_flags=[number for number, episode in enumerate(episodes) if episode.both_flags],
    )
    _SHARD.write(path, header, tensors)


def _narrowed(rewards: np.ndarray) -> np.ndarray:
    """Dreams pay in float32, so what that cannot tell apart cannot be learned."""
    narrow = rewards.astype(np.float32)
    if abs(narrow - rewards).max() > max(_HARMLESS_ROUNDING, np.ptp(rewards) / 10) and np.ptp(rewards):
        raise InputError(
            f"the rewards lie between {rewards.min():.12g} and {rewards.max():.12g}, too close together for their "
            "size to be told apart; subtract a constant from them"
        )
    return narrow


class EpisodeStore:
    """Episodes in the order added. Their arrays are views of the files, so a store may outgrow memory."""

    def __init__(self, folder: Path, spec: EnvSpec, keep_shards: int | None = None) -> None:
        """Open or make a store. Shards past `keep_shards` are deleted."""
        self.folder = folder
        self.spec = spec
        self.shards: list[list[Episode]] = []
        self.episodes: list[Episode] = []
        self.marks = [0]  # of the store as it was with each count of shards
        self._lengths = Counter[int]()
        folder.mkdir(parents=True, exist_ok=True)
        paths = sorted(folder.glob("[0-9]*.safetensors"))
        count = len(paths) if keep_shards is None else keep_shards
        for _ in range(count):
            if not self._next_path().exists():
                raise InputError(f"{self._next_path()} is missing; restore it, or train into a new folder")
            self._map_next()
        for path in paths[count:]:
            path.unlink()

    @classmethod
    def open(cls, place: str | Path) -> EpisodeStore:
        """A store that a user has named, or the episodes of a run folder."""
        folder = Path(place).expanduser()
        folder = folder / "episodes" if shard_path(folder / "episodes", 0).exists() else folder
        if not shard_path(folder, 0).exists():
            raise InputError(f"{place} is no episode store; `dreamray import LOGS --out DIR` makes one")
        return cls(folder, _SHARD.read(shard_path(folder, 0))[0].spec)

    def view(self, shards: list[list[Episode]]) -> EpisodeStore:
        """Other episodes of the same spec, to be read only."""
        view = copy.copy(self)
        view.shards, view.episodes = shards, [episode for shard in shards for episode in shard]
        return view

    @property
    def mark(self) -> int:
        return self.marks[-1]

    @property
    def longest(self) -> int:
        return max(self._lengths, default=0)

    def __len__(self) -> int:
        return len(self.episodes)

    def __iter__(self) -> Iterator[Episode]:
        return iter(self.episodes)

    def add(self, episodes: Sequence[Episode]) -> None:
        """Write the episodes as one shard."""
        write_shard(self._next_path(), self.spec, episodes)
        self._map_next()

    def add_shard(self, path: Path) -> None:
        """From a store of the same spec, with no second copy where that is possible."""
        link_or_copy(path, self._next_path())
        self._map_next()

    def _next_path(self) -> Path:
        return shard_path(self.folder, len(self.shards))

    def _map_next(self) -> None:
        header, tensors = _SHARD.read(self._next_path())
        if header.spec != self.spec:
            raise _SHARD.damaged(self._next_path(), "its spaces are not those of its store")
        if not header.fits(tensors):
            raise _SHARD.damaged(self._next_path(), "its arrays do not fit its header")
        obs, labels = ({k: v.numpy() for k, v in under_prefix(part, tensors).items()} for part in ("obs", "label"))
        action, reward = tensors["action"].numpy(), tensors["reward"].numpy()
        packed = {
            key: Compressed(
                tensors[f"blocks.{key}"].numpy(),
                tensors[f"edges.{key}"].numpy(),
                (len(reward) + len(header.steps), *self.spec.shapes[key]),
                np.dtype(dtype),
                partial(_damaged, self._next_path()),
            )
            for key, dtype in header.compressed.items()
        }
        shard, first, both_flags = [], 0, set(header.both_flags)
        for number, steps in enumerate(header.steps):
            acted, seen = slice(first, first + steps), slice(first + number, first + number + steps + 1)
            frames: dict[str, Any] = {key: values[seen] for key, values in obs.items()}
            frames |= {key: values.view(seen) for key, values in packed.items()}
            labelled = {key: values[seen] for key, values in labels.items()}
            ending, has_last_obs, both = header.endings[number], header.has_last_obs[number], number in both_flags
            shard.append(Episode(frames, action[acted], reward[acted], ending, has_last_obs, labelled, both))
            first += steps
        self._append(shard)
        self.marks.append(zlib.crc32(str(header.mark).encode(), self.mark))

    def _append(self, shard: list[Episode]) -> None:
        """New episodes may show what the older ones' endings were."""
        before = undeclared_limit(self._lengths)
        self._lengths.update(map(len, shard))
        if (limit := undeclared_limit(self._lengths)) != before:
            self.shards[:] = [under_limit(older, limit) for older in self.shards]
            self.episodes[:] = [episode for older in self.shards for episode in older]
        self.shards.append(under_limit(shard, limit))
        self.episodes.extend(self.shards[-1])
