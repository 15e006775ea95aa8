"""The store's episodes with codes in place of observations, kept on disk so that memory stays flat."""

import shutil
from dataclasses import replace
from pathlib import Path

import torch

from dreamray.core.episode import Episode
from dreamray.core.tensor_file import checksum
from dreamray.data.store import EpisodeStore
from dreamray.models.codecs.codec import Codec

_FRAMES_AT_ONCE = 256


def encoded_store(codec: Codec, store: EpisodeStore, cache: Path) -> EpisodeStore:
    """Observations are `mean` and `std`. The cache is keyed by V's weights, and only new shards are encoded."""
    folder = cache / f"{checksum(codec.state_dict()):08x}"
    for stale in set(cache.glob("*")) - {folder}:
        shutil.rmtree(stale)
    codes = EpisodeStore(folder, store.spec)
    for shard in store.shards[len(codes.shards) :]:
        codes.add([_encode(codec, episode) for episode in shard])
    return codes


@torch.inference_mode()
def _encode(codec: Codec, episode: Episode) -> Episode:
    parts = [
        codec.encode({key: torch.tensor(v[first : first + _FRAMES_AT_ONCE]) for key, v in episode.obs.items()})
        for first in range(0, len(episode) + 1, _FRAMES_AT_ONCE)
    ]
    mean, std = (torch.cat(pieces).numpy() for pieces in zip(*parts, strict=True))
    return replace(episode, obs={"mean": mean, "std": std})
