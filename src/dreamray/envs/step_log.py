"""A rig's steps since the last checkpoint, written as they are played, so that a crash loses none."""

import contextlib
import os
import struct
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import safetensors.numpy

from dreamray.core.episode import Ending, Episode
from dreamray.envs.recording import Frame, Recording

_ENDINGS: tuple[Ending, ...] = get_args(Ending)
# Before each record: its size, its checksum, and the raw steps that it adds to the count.
_HEAD = struct.Struct("<QIq")
# A record outlives its process at once, and a power cut after this long.
_SYNC_SECONDS = 1.0


class Logged(NamedTuple):
    episodes: list[Episode]
    unstored: list[Episode]  # those among them that their player does not put into the store
    real_steps: int


class StepLog:
    """The file exists only once there is something in it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.counts_steps = True  # against the budget
        self._opening: Frame | None = None
        self._is_stored = self._needs_opening = False
        self._synced_at = 0.0

    def begin(self, first: Frame, is_stored: bool) -> None:
        self._opening, self._is_stored, self._needs_opening = first, is_stored, True

    def announce(self, steps: int) -> None:
        """Call before the env is stepped, since a step that fails may have moved it too."""
        if self._needs_opening:
            assert self._opening is not None
            seen = {name: row for name, row in self._opening.items() if "." in name}
            self._write(seen | {"is_stored": np.array([self._is_stored])}, 0)
            self._needs_opening = False
        self._write({}, steps)

    def add(self, frame: Frame, unplayed: int, ending: Ending, has_last_obs: bool, both_flags: bool) -> None:
        """`unplayed` of the announced steps did not happen. The ending is the episode's if no more follows."""
        self._opening = frame
        self._write(frame | {"ending": np.array([_ENDINGS.index(ending), has_last_obs, both_flags])}, -unplayed)

    def move_on(self, path: Path) -> None:
        """Call once a checkpoint covers all that was logged. An episode under way goes on in the new file."""
        self.path.unlink(missing_ok=True)
        self.path, self._needs_opening = path, True

    def read(self) -> Logged:
        recordings: list[tuple[Recording, bool]] = []
        endings, real_steps = {}, 0
        for frame, steps in self._records():
            real_steps += steps
            if "is_stored" in frame:
                is_stored = bool(frame.pop("is_stored")[0])
                recordings.append((Recording(frame), is_stored))
            elif frame:
                endings[len(recordings) - 1] = frame.pop("ending").tolist()
                recordings[-1][0].add(frame)
        episodes = {
            number: recordings[number][0].episode(_ENDINGS[ending], bool(has_last_obs), bool(both_flags))
            for number, (ending, has_last_obs, both_flags) in endings.items()
        }
        unstored = [episode for number, episode in episodes.items() if not recordings[number][1]]
        return Logged(list(episodes.values()), unstored, real_steps)

    def _write(self, frame: Frame, steps: int) -> None:
        content = safetensors.numpy.save({name: np.ascontiguousarray(row) for name, row in frame.items()})
        with self.path.open("ab") as file:
            file.write(_HEAD.pack(len(content), zlib.crc32(content), steps * self.counts_steps) + content)
            if (now := time.monotonic()) - self._synced_at >= _SYNC_SECONDS:
                file.flush()
                os.fsync(file.fileno())
                self._synced_at = now

    def _records(self) -> Iterator[tuple[Frame, int]]:
        """Up to the first that is not whole."""
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            most = self.path.stat().st_size
            while len(head := file.read(_HEAD.size)) == _HEAD.size:
                size, checksum, steps = _HEAD.unpack(head)
                if not 0 < size <= most or zlib.crc32(content := file.read(size)) != checksum:
                    return
                yield safetensors.numpy.load(content), steps
