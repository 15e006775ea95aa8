"""Streaming the arrays of an .npz file, which has one row per step or per observation."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from dreamray.core.errors import InputError, describe
from dreamray.data.importers.columns import Columns, Rows
from dreamray.data.importers.options import LogOptions
from dreamray.data.importers.times import both_ways, joined_times, read_times

MAX_ROW_BYTES = 2**27
_BLOCK_BYTES = 2**23
_WORK_BYTES = 50  # that splitting needs for each row
_TIME_KINDS = "iufMmUS"


class _Array:
    """Read from the top down. `np.load` would read it whole."""

    def __init__(self, archive: zipfile.ZipFile, name: str, kinds: str = "biuf") -> None:
        self._file = file = archive.open(f"{name}.npy")
        is_old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
        self.shape, by_columns, self._dtype = read_header(file)
        if self._dtype.kind not in kinds or not self.shape or 0 in self.shape:
            kind = "Python objects, which are never unpickled" if self._dtype.hasobject else "no rows of numbers"
            raise InputError(f"{name} holds {kind}; save one array of numbers for each key")
        self.is_spelled = self._dtype.kind in "MmUS"
        self.row_bytes = math.prod(self.shape[1:]) * self._dtype.itemsize
        if self.row_bytes > MAX_ROW_BYTES or self.row_bytes * self.shape[0] > archive.getinfo(file.name).file_size:
            raise InputError(f"{name} is cut off, or a row of it has more than {MAX_ROW_BYTES:,} bytes, the limit")
        self._whole = np.frombuffer(file.read(), self._dtype).reshape(self.shape, order="F") if by_columns else None

    def rows(self, first: int, end: int) -> np.ndarray:
        """Rows that the array lacks are NaN."""
        count = max(0, min(end, self.shape[0]) - first)
        if self._whole is not None:
            rows = self._whole[first:end]
        else:
            rows = np.frombuffer(self._file.read(count * self.row_bytes), self._dtype).reshape(count, *self.shape[1:])
        if count == end - first:
            return rows
        blank = np.nan if rows.dtype.kind in "biuf" else np.array("NaT", rows.dtype)
        return np.concatenate([rows, np.full((1, *self.shape[1:]), blank)])


class Arrays:
    """Rows count from 0. Observations may have one more than the rest, as in a file of one episode."""

    def __init__(self, path: Path, options: LogOptions) -> None:
        self._path, self._date_order = path, options.date_order
        self.totals = 0
        with self._open() as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            self.columns = columns = Columns.find(names, options)
            if "step" in columns.roles and _Array(archive, columns.roles["step"][0], "b" + _TIME_KINDS).is_spelled:
                self.columns = columns.with_step_as_time()
            roles = self.columns.roles
            lengths = {_Array(archive, roles[role][0]).shape[0] for role in roles.keys() & {"obs", "action"}}
            self.has_last_row = len(lengths) > 1
            if not (options.time or self._has_a_time_for_each_row(archive, lengths)):
                self.columns = self.columns.without("time")

    def rows(self, columns: Columns, reading: int = 0) -> Iterator[Rows]:
        """`reading` is for tables, whose dates may be values too."""
        with self._open() as archive:
            values = columns.of_values
            arrays = {n: _Array(archive, n, "biuf" if n in values else _TIME_KINDS) for n in columns.needed}
            total = self._length(columns, {name: array.shape[0] for name, array in arrays.items()})
            at_once = max(1, _BLOCK_BYTES // (_WORK_BYTES + sum(array.row_bytes for array in arrays.values())))
            for first in range(0, total, at_once):
                end = min(first + at_once, total)
                block = {name: array.rows(first, end) for name, array in arrays.items()}
                rows = columns.gather(block, np.arange(first, end))
                if names := columns.roles.get("time"):
                    rows["time"], is_spelled = joined_times([self._times(block[name], name) for name in names])
                    rows["spelled"] = np.full(end - first, is_spelled)
                yield rows

    def _times(self, values: np.ndarray, name: str) -> tuple[np.ndarray, bool]:
        if values.size != len(values):
            raise InputError(f"{name} has several numbers in a row; name another with --time")
        if values.dtype.kind in "US":
            return read_times(pa.array(values.ravel().astype(str).tolist()), self._date_order), True
        return both_ways(values), values.dtype.kind == "M"

    def _has_a_time_for_each_row(self, archive: zipfile.ZipFile, lengths: set[int]) -> bool:
        """An array that is only named like a time may hold anything, such as the day of the recording."""
        try:
            shapes = [_Array(archive, name, _TIME_KINDS).shape for name in self.columns.roles.get("time", [])]
        except InputError:
            return False
        return all(shape[0] in lengths and math.prod(shape[1:]) == 1 for shape in shapes)

    def _length(self, columns: Columns, lengths: dict[str, int]) -> int:
        roles = columns.roles
        leader = (roles.get("obs") or roles.get("action") or columns.needed)[0]
        total = lengths[leader]
        if "obs" not in roles and any(lengths[name] == total + 1 for name in roles.get("time", [])):
            total += 1  # Times may go with the observations, which have a row more.
        of_steps = [name for role, names in roles.items() if role not in ("obs", "time") for name in names]
        steps = total - 1 if "action" in roles and lengths[roles["action"][0]] == total - 1 else total
        for name, length in lengths.items():
            is_label = name not in of_steps + roles.get("obs", [])
            if length not in ((steps, total) if is_label else (steps if name in of_steps else total,)):
                raise InputError(
                    f"it is ragged from row {min(length, total)}: {leader} has {total} rows and {name} has {length}; "
                    "save one row for each step, or one file for each episode"
                )
        return total

    @contextlib.contextmanager
    def _open(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                yield archive
        except InputError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
            raise InputError(f"it is damaged or is no .npz file ({describe(error):.200})") from error
