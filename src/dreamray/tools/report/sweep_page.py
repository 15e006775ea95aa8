"""The page that compares a sweep's trials."""

import shlex
from itertools import cycle

from dreamray.config.sources import as_typed, as_words
from dreamray.data.storage import Storage
from dreamray.tools.report import charts
from dreamray.tools.report.page import Panel, render
from dreamray.tools.sweeps.table import Sweep, TrialRecord
from dreamray.training.folder import PAGE_FILE

_MOST_CHARTED = len(charts.PALETTE)


def sweep_page(sweep: Sweep, storage: Storage) -> bytes:
    """Charts number the points by rank, as the table does."""
    ranked = {f"#{rank}": row for rank, row in enumerate(sweep.rows[:_MOST_CHARTED], 1) if row.return_mean is not None}
    curves, pairs = {}, {}
    for (rank, row), colour in zip(ranked.items(), cycle(charts.PALETTE)):
        pairs[rank] = [row.dream_return or 0.0], [row.return_mean or 0.0], colour
        for number, name in enumerate(row.trials):
            record = TrialRecord.read(storage, name)
            scored = [(r.real_steps, r.selection.return_mean) for r in (record.rounds if record else ()) if r.selection]
            # The legend leaves out names that start with an underscore.
            curves[f"_{name}" if number else rank] = [x for x, _ in scored], [y for _, y in scored], colour
    panels = []
    if ranked:
        means, errors = (
            {k: row.return_mean or 0.0 for k, row in ranked.items()},
            [r.return_sem or 0.0 for r in ranked.values()],
        )
        panels = [
            Panel("Returns", "With their standard errors.", charts.bars(means, "real return", errors)),
            Panel("Learning curves", "One line a trial.", charts.lines(curves, "real steps", "return")),
            Panel(
                "Dream against real",
                "Below the line, the dream flatters.",
                charts.lines(pairs, "dream return", "real return", diagonal=True),
            ),
        ]
    reported = {name for row in sweep.rows for name in row.trials if storage.exists(f"trials/{name}/{PAGE_FILE}")}
    best = shlex.join(as_words(sweep.best.values)) if sweep.best else ""
    return render("sweep.html", sweep=sweep, panels=panels, reported=reported, best=best, as_typed=as_typed)
