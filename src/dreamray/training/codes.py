"""The store's episodes with codes in place of observations, kept on disk so that memory stays flat."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from dreamray.agents.agent import Agent
from dreamray.agents.workers import Payload, Workers
from dreamray.core.episode import Episode
from dreamray.core.errors import InputError
from dreamray.core.tensor_file import checksum
from dreamray.core.trainer import Metrics
from dreamray.data.store import EpisodeStore
from dreamray.envs.pool import EnvPool

_FRAMES_AT_ONCE = 256
_SHARDS_AT_ONCE = 8


class Encoding:
    """Fills `codes`, whose observations are `mean` and `std`.

    The cache is keyed by V's weights, so only shards that this V has not seen are encoded.
    """

    def __init__(self, agent: Agent, shards: list[list[Episode]], workers: Workers, cache: Path) -> None:
        self._workers, self._shards, self.total = workers, shards, len(shards)
        workers.broadcast(Payload(agent))
        folder = cache / f"{checksum(agent.codec.state_dict()):08x}"
        for stale in set(cache.glob("*")) - {folder}:
            shutil.rmtree(stale)
        try:
            self.codes = EpisodeStore(folder, agent.config.spec)
        except InputError:  # as after a kill while it was being deleted
            self.codes = EpisodeStore(folder, agent.config.spec, keep_shards=0)

    @property
    def done(self) -> int:
        return len(self.codes.shards)

    @property
    def finished(self) -> bool:
        return self.done >= self.total

    def step(self) -> Metrics:
        shards = self._shards[self.done : self.done + _SHARDS_AT_ONCE]
        for codes in self._workers.map([partial(_encode_shard, shard) for shard in shards]):
            self.codes.add(codes)
        return {}


def _encode_shard(episodes: list[Episode], pool: EnvPool, payload: Payload) -> list[Episode]:
    return [encode(payload.agent, episode) for episode in episodes]


@torch.inference_mode()
def encode(agent: Agent, episode: Episode) -> Episode:
    parts = []
    for first in range(0, len(episode) + 1, _FRAMES_AT_ONCE):
        frames = {key: values[first : first + _FRAMES_AT_ONCE] for key, values in episode.obs.items()}
        parts.append(agent.codec.encode({key: torch.tensor(v, device=agent.device) for key, v in frames.items()}))
    mean, std = (torch.cat(pieces).cpu().numpy() for pieces in zip(*parts, strict=True))
    return replace(episode, obs={"mean": mean, "std": std}, labels={})
