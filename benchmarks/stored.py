"""The stored results: JSON lines that each name their commit and CPU, and the published scores beside them."""

import csv
import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "experiments" / "results"

type Row = dict[str, Any]


def read(folder: Path) -> list[Row]:
    """The rows of all files, oldest first. Those with no date are older than the rest."""
    rows = [json.loads(line) for path in sorted(folder.glob("*.jsonl")) for line in path.read_text().splitlines()]
    return sorted(rows, key=lambda row: row.get("date", ""))


def add(path: Path, rows: list[Row]) -> None:
    with path.open("a") as file:
        file.write("".join(f"{json.dumps(row)}\n" for row in rows))


def grouped[Key: Hashable](rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def newest(rows: list[Row], *keys: str) -> list[Row]:
    """Of the rows that have these keys, the last for each set of their values."""
    return list({tuple(row[key] for key in keys): row for row in rows if row.keys() >= set(keys)}.values())


def runs(rows: list[Row]) -> list[Row]:
    """The newest of control.py's rows for each task, method and seed. The default's method is empty."""

    def method(row: Row) -> str:
        sizes = ("budget.real_steps=", "evaluation.episodes=")
        return " ".join(sorted(word for word in row["overrides"] if not word.startswith(sizes)))

    return newest([row | {"method": method(row)} for row in rows if "curve" in row], "task", "method", "seed")


def origins(rows: list[Row]) -> str:
    return "; ".join(dict.fromkeys(f"{row['commit'] or 'an unknown commit'}, on {row['cpu']}" for row in rows))


def published(tasks: list[str]) -> dict[str, float]:
    """The mean score of each method that has one for all these tasks."""
    with (RESULTS / "published.csv").open() as file:
        methods = grouped((row for row in csv.DictReader(file) if row["task"] in tasks), lambda row: row["method"])
    scores = {method: [float(row["return"]) for row in rows] for method, rows in methods.items()}
    return {method: sum(each) / len(tasks) for method, each in scores.items() if len(each) == len(tasks)}
