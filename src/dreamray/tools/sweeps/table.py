"""What a sweep's trials have come to, as a table."""

import csv
import io
import json
import math
import statistics
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from dreamray.core.errors import InputError
from dreamray.core.score import Score
from dreamray.core.settings import Settings
from dreamray.data.storage import Storage
from dreamray.training.records import Result, RoundRecord

RESULTS_FILE = "results.json"
_FIGURES = ("return_mean", "return_sem", "dream_return", "real_steps")
# A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class TrialRecord(Settings):
    """`trials/NAME.json`, written after each round."""

    model_config = ConfigDict(allow_inf_nan=True)

    version: Literal[1] = 1
    values: dict[str, Any]
    rounds: list[RoundRecord]
    best_round: int
    result: Result | None
    stopped: bool  # by the scheduler

    @classmethod
    def read(cls, storage: Storage, name: str) -> TrialRecord | None:
        path = f"trials/{name}.json"
        return storage.read_record(path, cls) if storage.exists(path) else None

    def write(self, storage: Storage, name: str) -> None:
        storage.write(f"trials/{name}.json", self.model_dump_json(indent=2).encode())

    @property
    def score(self) -> Score | None:
        """A trial that has not finished has had no last evaluation, so its best selection score stands in."""
        return self.result or self.rounds[self.best_round - 1].selection


def status_of(record: TrialRecord | None) -> str:
    return "finished" if record and record.result else "stopped" if record and record.stopped else "unfinished"


class Row(Settings):
    """One point over its seeds. The standard error is over seeds, or over episodes if only one has a score."""

    values: dict[str, Any]
    trials: dict[str, str]  # each one's status
    return_mean: float | None = None
    return_sem: float | None = None
    dream_return: float | None = None
    real_steps: int | None = None

    model_config = ConfigDict(allow_inf_nan=True)

    @classmethod
    def of(cls, values: dict[str, Any], records: dict[str, TrialRecord | None]) -> Row:
        trials = {name: status_of(record) for name, record in records.items()}
        scored = [(record, record.score) for record in records.values() if record and record.score]
        if not scored:
            return cls(values=values, trials=trials)
        means = [score.return_mean for _, score in scored]
        return cls(
            values=values,
            trials=trials,
            return_mean=statistics.fmean(means),
            return_sem=statistics.stdev(means) / math.sqrt(len(means)) if len(means) > 1 else scored[0][1].return_sem,
            dream_return=statistics.fmean(record.rounds[record.best_round - 1].dream_return for record, _ in scored),
            real_steps=round(statistics.fmean(record.rounds[-1].real_steps for record, _ in scored)),
        )

    @property
    def can_win(self) -> bool:
        return "finished" in self.trials.values() and "unfinished" not in self.trials.values()

    def cells(self) -> dict[str, Any]:
        values = {key: v if isinstance(v, str | int | float) else json.dumps(v) for key, v in self.values.items()}
        statuses = ", ".join(f"{count} {status}" for status, count in Counter(self.trials.values()).items())
        names = list(self.trials)
        span = names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"
        return values | self.model_dump(include=set(_FIGURES)) | {"status": statuses, "trials": span}


@dataclass(frozen=True)
class Sweep:
    """A sweep's place, and its rows with the best first."""

    place: str
    rows: list[Row]

    @classmethod
    def ranked(cls, place: str, rows: list[Row]) -> Sweep:
        return cls(place, sorted(rows, key=lambda r: (not r.can_win, r.return_mean is None, -(r.return_mean or 0))))

    @classmethod
    def read(cls, storage: Storage, place: str) -> Sweep | None:
        if not storage.exists(RESULTS_FILE):
            return None
        try:
            return cls(
                place, TypeAdapter(Annotated[list[Row], Field(min_length=1)]).validate_json(storage.read(RESULTS_FILE))
            )
        except ValidationError as error:
            raise InputError(f"{place}/{RESULTS_FILE} is no sweep's; run the sweep again to write it") from error

    @property
    def best(self) -> Row | None:
        return self.rows[0] if self.rows[0].can_win else None

    def to_csv(self) -> str:
        text = io.StringIO()
        lines = [list(self.rows[0].cells()), *(list(row.cells().values()) for row in self.rows)]
        csv.writer(text).writerows(
            [f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in line]
            for line in lines
        )
        return text.getvalue()

    def __str__(self) -> str:
        lines = [list(self.rows[0].cells()), *([_shown(cell) for cell in row.cells().values()] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = ["  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines]
        return "\n".join(
            [*table, f"best config {self.place.partition('?')[0] if '://' in self.place else self.place}/best.toml"]
            if self.best
            else table
        )


def _shown(cell: Any) -> str:
    return "" if cell is None else f"{cell:.5g}" if isinstance(cell, float) else str(cell)
