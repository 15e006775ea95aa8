"""The replay buffer: episodes with the encoder's codes in place of their observations, in one flat table."""

import copy
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from dreamray.core.episode import Episode
from dreamray.data.sampler import Sampler


class Excerpted(NamedTuple):
    whole: Sampler
    origin: np.ndarray
    guesses: Tensor


class Replay(Sampler):
    """Its windows' observations are `mean` and, if codes are noisy, `std`. Its `episodes` are those that were encoded.

    The table has a row for each observation. It is a nameless mapped file, so that memory does not grow with the data.
    """

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__([])
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        # If its episodes are excerpts: all the whole ones, where each excerpt begins, and the model's memory there.
        self.excerpted: Excerpted | None = None

    def add(self, episodes: Sequence[Episode], codes: Sequence[dict[str, np.ndarray]]) -> None:
        for episode, code in zip(episodes, codes, strict=True):
            acted = np.column_stack([episode.action, episode.reward])
            rows = np.hstack([*code.values(), np.pad(acted, ((0, 1), (0, 0)))], dtype=np.float32)
            self._file.write(rows.tobytes())
        self._file.flush()
        size = codes[0]["mean"].shape[1]
        self._columns = {name: slice(place * size, (place + 1) * size) for place, name in enumerate(codes[0])}
        self._actions = slice(len(self._columns) * size, -1)
        self._table = np.asarray(np.memmap(self._file, np.float32, "r+")).reshape(-1, rows.shape[1])
        self.follow([*self.episodes, *episodes])
        self.firsts = np.cumsum(self.lengths + 1) - self.lengths - 1

    @property
    def codes(self) -> np.ndarray:
        return self._table[:, self._columns["mean"]]

    @property
    def actions(self) -> np.ndarray:
        return self._table[:, self._actions]

    @property
    def whole(self) -> Sampler:
        return self.excerpted.whole if self.excerpted else self

    @property
    def first_codes(self) -> np.ndarray:
        """Those that episodes begin with."""
        return self.codes[self.firsts[self.excerpted.origin[:, 1] == 0] if self.excerpted else self.firsts]

    @property
    def nbytes(self) -> int:
        return self._table.nbytes

    def detached(self) -> Replay:
        """A copy to draw from, which can travel since it has neither the file nor the episodes."""
        alone = copy.copy(self)
        del alone._file
        alone.episodes, alone.excerpted = [], self.excerpted and self.excerpted._replace(whole=Sampler([]))
        return alone

    def as_episodes(self) -> list[Episode]:
        """With their codes as observations."""
        spans = (slice(first, first + len(e) + 1) for first, e in zip(self.firsts.tolist(), self.episodes, strict=True))
        coded = ({name: self._table[span, columns] for name, columns in self._columns.items()} for span in spans)
        return [replace(episode, obs=obs) for episode, obs in zip(self.episodes, coded, strict=True)]

    def known(self) -> np.ndarray:
        """Flags of the rows whose observation is."""
        is_known = np.ones(len(self._table), bool)
        is_known[self.firsts + self.lengths] = self._has_last_obs
        return is_known

    def evenly(self, most: int) -> np.ndarray:
        """The positions of all steps, or of `most` evenly spaced ones. Their statistics move little as data grows."""
        ends = np.cumsum(self.lengths)
        steps = np.linspace(0, ends[-1] - 1, min(most, ends[-1])).round().astype(np.int64)
        numbers = np.searchsorted(ends, steps, side="right")
        return np.stack([numbers, steps - (ends - self.lengths)[numbers]], axis=1)

    def _read(self, origin: np.ndarray, valid: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        places = (self.firsts[origin[:, 0]] + origin[:, 1])[:, None] + np.arange(valid.shape[1] + 1)
        rows = self._table.take(places, axis=0, mode="clip")
        rows[:, 1:][~valid] = 0
        obs = {name: rows[..., columns] for name, columns in self._columns.items()}
        return obs, rows[:, :-1, self._actions], rows[:, :-1, -1]
