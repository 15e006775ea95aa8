"""The manual's charts, from stored results."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from measurements import TASKS
from stored import Row, grouped, origins, published, runs
from tables import defaults

BLUE, GREY = "#1f66b3", "#666666"
SUITE = TASKS["states"]


def draw(rows: list[Row], folder: Path) -> None:
    score_against_time(whole_suite(rows)).savefig(folder / "score-against-time.png", dpi=110)
    learning_curves(rows).savefig(folder / "learning-curves.png", dpi=80)


def whole_suite(rows: list[Row]) -> list[Row]:
    """Times from different CPUs cannot share an axis, so these are of the last CPU that has run every task."""
    plain = [row for row in rows if row.get("task") in SUITE and not row["overrides"]]
    for cpu in dict.fromkeys(row["cpu"] for row in reversed(plain)):
        found = runs([row for row in plain if row["cpu"] == cpu])
        if {row["task"] for row in found} == set(SUITE):
            return found
    raise SystemExit("no one CPU has run all the tasks of `states`, so their chart cannot be drawn")


def curve_minutes(row: Row) -> list[float]:
    """A row that has no times for its rounds shares its total out by their steps."""
    return row.get("curve_minutes") or [row["core_minutes"] * steps / row["real_steps"] for steps, _ in row["curve"]]


def score_against_time(rows: list[Row]) -> Figure:
    """Rounds end at the same steps in every run, so a point is one round's mean over seeds and then over tasks."""
    tasks, rounds = grouped(rows, lambda row: row["task"]).values(), min(len(row["curve"]) for row in rows)

    def points(row: Row) -> list[tuple[float, float]]:
        curve = list(zip(curve_minutes(row), (score for _, score in row["curve"]), strict=True))
        return [*curve[:rounds], (row["core_minutes"], row["return"])]

    *curve, (minutes, score) = np.mean([np.mean([points(row) for row in seeds], 0) for seeds in tasks], 0)
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for method, level in published(SUITE).items():
        axes.axhline(level, color=GREY, linestyle="--", linewidth=0.8)
        axes.annotate(f" {method} {level:.0f}", (1, level), xycoords=("axes fraction", "data"), va="center", color=GREY)
    axes.plot(*np.transpose(curve), color=BLUE, marker=".", label="dreamray, each round's score")
    axes.plot(minutes, score, "*", color=BLUE, markersize=13, label=f"the kept agents, on new episodes: {score:.0f}")
    axes.plot([], [], "--", color=GREY, linewidth=0.8, label="published, after the same 100,000 steps")
    shared_out = "" if all("curve_minutes" in row for row in rows) else " (each run's total, shared out by its steps)"
    axes.set(xlim=(0, None), ylim=(0, None), xlabel=f"Minutes of one CPU core a task{shared_out}", ylabel="Mean return")
    axes.set_title(f"{len(SUITE)} DeepMind Control tasks from states, with no settings", loc="left")
    axes.legend(loc="lower right", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(f"{len(rows)} runs. Commit {origins(rows)}.", fontsize=8, color=GREY, wrap=True)
    return figure


def learning_curves(rows: list[Row], columns: int = 6) -> Figure:
    found = grouped(defaults(rows, [task for tasks in TASKS.values() for task in tasks]), lambda row: row["task"])
    tasks = {task: seeds for task, seeds in found.items() if any(len(row["curve"]) > 1 for row in seeds)}
    lines = math.ceil(len(tasks) / columns)
    figure = Figure(figsize=(2.5 * columns, 1.8 * lines))
    figure.subplots_adjust(left=0.05, right=0.99, bottom=0.06, top=0.97, wspace=0.35, hspace=0.55)
    for place, (task, seeds) in enumerate(tasks.items(), 1):
        axes = figure.add_subplot(lines, columns, place)
        for row in seeds:
            axes.plot([steps / 1000 for steps, _ in row["curve"]], [score for _, score in row["curve"]], color=BLUE)
        axes.set_title(task, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Thousands of real steps")
    return figure
