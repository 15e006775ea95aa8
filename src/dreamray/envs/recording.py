"""An episode under way, kept in little more memory than its numbers take."""

import numpy as np

from dreamray.core.episode import Ending, Episode
from dreamray.core.errors import InputError

# One row each of `obs.KEY` and `label.NAME` and, but for an episode's first, of the `action` and `reward` before them.
Frame = dict[str, np.ndarray]

_ROWS_IN_A_CHUNK = 256


class _Column:
    """Rows are joined as they come, since a small array costs over a hundred bytes beside its numbers."""

    def __init__(self) -> None:
        self.count = 0
        self._chunks: list[np.ndarray] = []
        self._rows: list[np.ndarray] = []

    def add(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        self._rows.append(rows)
        if len(self._rows) == _ROWS_IN_A_CHUNK:
            self._chunks.append(np.concatenate(self._rows))
            self._rows.clear()

    def whole(self) -> np.ndarray:
        self._chunks, self._rows = [np.concatenate(self._chunks + self._rows)], []
        return self._chunks[0]


class Recording:
    def __init__(self, first: Frame) -> None:
        self.frames = 0
        self._columns: dict[str, _Column] = {}
        self._label_widths: dict[str, int] = {}
        self.add(first)

    def add(self, frame: Frame) -> None:
        for name, row in frame.items():
            if name not in self._columns:
                self._columns[name] = _Column()
            if name.startswith("label."):
                if self._label_widths.setdefault(name, row.shape[1]) != row.shape[1]:
                    label = name.removeprefix("label.")
                    raise InputError(
                        f"the label {label!r} changes its size within an episode; give it one size in info"
                    )
                self._fill_gap(name)
            self._columns[name].add(row)
        self.frames += 1

    def episode(self, ending: Ending, has_last_obs: bool, both_flags: bool) -> Episode:
        for name in self._label_widths:
            self._fill_gap(name)
        whole = {name: column.whole() for name, column in self._columns.items()}
        obs, labels = (
            {name.removeprefix(part): values for name, values in whole.items() if name.startswith(part)}
            for part in ("obs.", "label.")
        )
        return Episode(obs, whole["action"], whole["reward"], ending, has_last_obs, labels, both_flags)

    def _fill_gap(self, label: str) -> None:
        if missing := self.frames - self._columns[label].count:
            self._columns[label].add(np.full((missing, self._label_widths[label]), np.nan, np.float32))
