"""Filling the replay buffer with the encoder's codes of the stored episodes."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from dreamray.agents.agent import Agent
from dreamray.agents.workers import Payload, Workers
from dreamray.core.episode import Episode
from dreamray.core.job import Metrics
from dreamray.data.replay import Replay
from dreamray.data.store import in_shards
from dreamray.envs.pool import EnvPool

_FRAMES_AT_ONCE = 256
_TASKS_AT_ONCE = 8


class Encoding:
    """Adds the episodes that the replay buffer lacks."""

    def __init__(self, agent: Agent, episodes: Sequence[Episode], workers: Workers, replay: Replay) -> None:
        self._workers, self._replay, self.total = workers, replay, len(episodes)
        # The store may have learned since what their endings were.
        replay.follow(episodes[: self.done])
        self._groups = list(in_shards(episodes[self.done :], agent.config.spec))
        workers.broadcast(Payload(agent))

    @property
    def done(self) -> int:
        return len(self._replay.episodes)

    @property
    def finished(self) -> bool:
        return self.done >= self.total

    def update(self) -> Metrics:
        groups, self._groups = self._groups[:_TASKS_AT_ONCE], self._groups[_TASKS_AT_ONCE:]
        for group, codes in zip(
            groups, self._workers.map([partial(_encode_all, group) for group in groups]), strict=True
        ):
            self._replay.add(group, codes)
        return {}


def replay_of(agent: Agent, episodes: Sequence[Episode]) -> Replay:
    replay = Replay()
    replay.add(episodes, [_encode(agent, episode) for episode in episodes])
    return replay


def _encode_all(episodes: list[Episode], pool: EnvPool, payload: Payload) -> list[dict[str, np.ndarray]]:
    return [_encode(payload.agent, episode) for episode in episodes]


@torch.inference_mode()
def _encode(agent: Agent, episode: Episode) -> dict[str, np.ndarray]:
    parts = []
    for first in range(0, len(episode) + 1, _FRAMES_AT_ONCE):
        frames = {key: values[first : first + _FRAMES_AT_ONCE] for key, values in episode.obs.items()}
        parts.append(agent.codec.encode({key: torch.tensor(v, device=agent.device) for key, v in frames.items()}))
    mean, std = (torch.cat(pieces).cpu().numpy() for pieces in zip(*parts, strict=True))
    return {"mean": mean, "std": std} if agent.codec.is_noisy else {"mean": mean}
