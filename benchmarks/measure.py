"""Measures what experiments/results lacks for the present src/, then writes the manual's tables and charts from it.

    python benchmarks/measure.py                  # everything; run it again to resume
    python benchmarks/measure.py grids atari      # only these
    python benchmarks/measure.py --list           # the commands that are left
    python benchmarks/measure.py --write-only     # the tables and charts, with no measuring

A result counts as stored if its commit has the same src/ as now, so a commit to the manual outdates nothing.
"""

import argparse
import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import charts
import stored
import tables
from control import git, provenance
from measurements import MEASUREMENTS, Job
from stored import RESULTS, ROOT, Row


@functools.cache
def source(commit: str | None) -> str | None:
    """The git tree of src/ at a commit, or None if git does not know it."""
    return git("rev-parse", "--verify", f"{commit}:src") if commit else None


def is_stored(job: Job, rows: list[Row], commit: str) -> bool:
    return any(job.marks.items() <= row.items() and source(row["commit"]) == source(commit) for row in rows)


def run(job: Job) -> list[Row]:
    """No rows if the script fails. It starts in an empty folder, so that it cannot resume an older source's runs."""
    words = [ROOT / word if (ROOT / word).is_file() else word for word in job.command.split()]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([sys.executable, *words], cwd=folder, stdout=subprocess.PIPE, text=True)
    return [] if done.returncode else [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"')]


def measure(measurements: dict[str, list[Job]], folder: Path, only_list: bool = False) -> list[Job]:
    """Gives the jobs that failed. A job's rows are stored when it has ended, so an interrupted one begins anew."""
    failed = []
    for name, jobs in measurements.items():
        for job in jobs:
            origin = provenance()
            if not source(origin["commit"]):
                raise SystemExit("a result must name its commit, so run this in a clone whose src/ has no edits")
            if is_stored(job, stored.read(folder), origin["commit"]):
                continue
            print(f"{name}: python {job.command}", flush=True)
            if only_list:
                continue
            if rows := run(job):
                stored.add(folder / f"{name}.jsonl", [job.marks | row | origin for row in rows])
            else:
                failed.append(job)
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", choices=MEASUREMENTS, metavar="name", help="of %(choices)s; default: all")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--list", action="store_true", help="print what is left to measure, and change nothing")
    mode.add_argument("--write-only", action="store_true", help="write the tables and charts, and measure nothing")
    arguments = parser.parse_args()
    chosen = {name: MEASUREMENTS[name] for name in arguments.names or MEASUREMENTS}
    failed = [] if arguments.write_only else measure(chosen, RESULTS, arguments.list)
    if not arguments.list:
        rows = stored.read(RESULTS)
        for page in tables.PAGES:
            page.write_text(tables.filled(page.read_text(), rows))
        charts.draw(rows, ROOT / "docs" / "images")
    if failed:
        raise SystemExit("\n".join(["these failed, and nothing is stored for them:", *(job.command for job in failed)]))


if __name__ == "__main__":
    main()
