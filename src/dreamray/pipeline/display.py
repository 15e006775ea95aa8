"""Progress on stderr: a live bar in a terminal, plain lines elsewhere."""

import contextlib
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from dreamray.training.learner import Learner, Metrics

_SECONDS_BETWEEN_LINES = 10.0
_METRICS_SHOWN = 3


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    @contextlib.contextmanager
    def stage(self, title: str, learner: Learner) -> Iterator[Callable[[Metrics], None]]:
        """Yields a function to call after each of the learner's steps."""
        began = last_line = time.monotonic()
        done_before, shown = learner.done, ""
        bar = Progress(
            TextColumn(title, markup=False),
            BarColumn(20),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
        )
        task = bar.add_task("", total=learner.total, completed=learner.done)

        def report(metrics: Metrics) -> None:
            nonlocal last_line, shown
            now, done = time.monotonic(), min(learner.done, learner.total)
            left = (now - began) * (learner.total - done) / max(1, done - done_before)
            shown = "  ".join(f"{name} {value:.4g}" for name, value in list(metrics.items())[:_METRICS_SHOWN])
            status = f"{done:,}/{learner.total:,}  {_clock(left)} left  {shown}"
            bar.update(task, completed=done, description=status)
            if not self._console.is_interactive and now - last_line >= _SECONDS_BETWEEN_LINES:
                self.say(f"{title}  {status}")
                last_line = now

        with bar if self._console.is_interactive else contextlib.nullcontext():
            yield report
        self.say(f"{title}  done in {_clock(time.monotonic() - began)}  {shown}".rstrip())


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
