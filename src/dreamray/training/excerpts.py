"""The replay buffer of a state-space model, whose encoder keeps changing: excerpts, with its memory at their starts."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from dreamray.core.episode import Episode
from dreamray.data.prioritised import Prioritised
from dreamray.data.replay import Excerpted, Replay
from dreamray.models.base import DynamicsModel
from dreamray.training.state_table import StateTable

_WINDOW, _OPENINGS = 16, 16
_EPISODES_AT_ONCE = 512


class Excerpts:
    """`encode` adds to a replay buffer the episodes that it lacks. With `keeps_codes`, each is encoded only once."""

    def __init__(
        self, folder: Path, table: StateTable, encode: Callable[[list[Episode], Replay], None], keeps_codes: bool
    ) -> None:
        self._folder, self._table, self._encode, self._keeps_codes = folder, table, encode, keeps_codes
        self.forget_codes()

    def forget_codes(self) -> None:
        self._stored = Replay(self._folder)

    def coded(self, episodes: list[Episode]) -> list[Episode]:
        """With their codes as observations."""
        self._encode(episodes, self._stored)
        return self._stored.as_episodes()

    def guess_new_states(self, dynamics: DynamicsModel, episodes: list[Episode]) -> None:
        first, source = self._table.cover(np.array(list(map(len, episodes)))), self._source(episodes)
        for top in range(first, len(episodes), _EPISODES_AT_ONCE):
            self._table.follow(dynamics, self._replay_of(source[top : top + _EPISODES_AT_ONCE]), top)

    def draw(self, dynamics: DynamicsModel, episodes: list[Episode], steps: int, seed: int) -> Replay:
        """With the openings of the newest episodes, where scored dreams start."""
        whole, source = (Prioritised(each, dynamics.guess_stride) for each in (episodes, self._source(episodes)))
        self._table.cover(whole.lengths)
        rng = np.random.default_rng(seed)
        drawn = whole.origins(steps, _WINDOW, rng, dynamics.recent_share) if steps else np.empty((0, 2), int)
        openings = np.arange(len(episodes))[-_OPENINGS:, None] * [1, 0]
        replay = self._replay_of(source.excerpts(drawn, _WINDOW) + source.excerpts(openings, 1))
        origin = np.concatenate([drawn, openings])
        replay.excerpted = Excerpted(whole, origin, self._table.at(torch.from_numpy(origin))[:, 0])
        return replay

    def _source(self, episodes: list[Episode]) -> list[Episode]:
        return self.coded(episodes) if self._keeps_codes else episodes

    def _replay_of(self, parts: Sequence[Episode]) -> Replay:
        replay = Replay(self._folder)
        if self._keeps_codes:
            replay.add(parts, [part.obs for part in parts])
        else:
            self._encode(list(parts), replay)
        return replay
