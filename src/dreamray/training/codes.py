"""The store's episodes with codes in place of observations, kept on disk so that memory stays flat."""

import shutil
from dataclasses import replace
from pathlib import Path

import torch

from dreamray.core.episode import Episode
from dreamray.core.errors import InputError
from dreamray.core.tensor_file import checksum
from dreamray.data.store import EpisodeStore
from dreamray.models.codecs.codec import Codec
from dreamray.training.learner import Metrics

_FRAMES_AT_ONCE = 256


class Encoding:
    """Fills `codes`, whose observations are `mean` and `std`, one shard a step.

    The cache is keyed by V's weights, so only shards that this V has not seen are encoded.
    """

    def __init__(self, codec: Codec, store: EpisodeStore, cache: Path) -> None:
        self._codec, self._store, self.total = codec, store, len(store.shards)
        folder = cache / f"{checksum(codec.state_dict()):08x}"
        for stale in set(cache.glob("*")) - {folder}:
            shutil.rmtree(stale)
        try:
            self.codes = EpisodeStore(folder, store.spec)
        except InputError:  # as after a kill while it was being deleted
            self.codes = EpisodeStore(folder, store.spec, keep_shards=0)

    @property
    def done(self) -> int:
        return len(self.codes.shards)

    @property
    def finished(self) -> bool:
        return self.done >= self.total

    def step(self) -> Metrics:
        self.codes.add([_encode(self._codec, episode) for episode in self._store.shards[self.done]])
        return {}


@torch.inference_mode()
def _encode(codec: Codec, episode: Episode) -> Episode:
    parts = [
        codec.encode({key: torch.tensor(v[first : first + _FRAMES_AT_ONCE]) for key, v in episode.obs.items()})
        for first in range(0, len(episode) + 1, _FRAMES_AT_ONCE)
    ]
    mean, std = (torch.cat(pieces).numpy() for pieces in zip(*parts, strict=True))
    return replace(episode, obs={"mean": mean, "std": std})
