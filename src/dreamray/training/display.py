"""Progress on stderr: a live bar in a terminal, plain lines elsewhere."""

import contextlib
import math
import time
from collections.abc import Callable
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from dreamray.core.job import Job, Metrics
from dreamray.core.pulse import pulse
from dreamray.core.threads import repeating

_SECONDS_BETWEEN_LINES = 5.0
_METRICS_SHOWN = 3


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)
        self._said_at = -math.inf

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)
        self._said_at = time.perf_counter()

    def say_if_silent(self, text: str) -> None:
        if time.perf_counter() - self._said_at >= _SECONDS_BETWEEN_LINES:
            self.say(text)

    def run(
        self, title: str, job: Job, after_update: Callable[[Metrics], None] = lambda _: None, is_brief: bool = False
    ) -> None:
        """Run the job to its end, showing how long it has left. One of many brief ones gets no line of its own."""
        if job.finished:
            return
        began = last_line = time.monotonic()
        done_before, shown, is_live = job.done, "", self._console.is_interactive
        columns = TextColumn(title, markup=False), BarColumn(20), TextColumn("{task.description}", markup=False)
        bar = Progress(*columns, console=self._console, transient=True, redirect_stdout=False)
        task = bar.add_task("", total=job.total, completed=job.done)

        def show_wait() -> None:
            """One step of a job may be an episode that takes minutes."""
            if (now := time.monotonic()) - last_line >= _SECONDS_BETWEEN_LINES:
                playing = f"  at step {pulse.episode_steps:,} of an episode" * bool(pulse.episode_steps)
                status = f"{min(job.done, job.total):,}/{job.total:,}  {_clock(now - began)} so far{playing}"
                bar.update(task, description=status) if is_live else self.say(f"{title}  {status}")

        with bar if is_live else contextlib.nullcontext(), repeating(show_wait, _SECONDS_BETWEEN_LINES):
            while not job.finished:
                pulse.episode_steps = 0
                metrics = job.update()
                after_update(metrics)
                now, done = time.monotonic(), min(job.done, job.total)
                left = (now - began) * (job.total - done) / max(1, done - done_before)
                shown = "  ".join(f"{name} {value:.4g}" for name, value in list(metrics.items())[:_METRICS_SHOWN])
                status = f"{done:,}/{job.total:,}  {_clock(left)} left  {shown}".rstrip()
                bar.update(task, completed=done, description=status)
                if is_live:
                    last_line = now
                elif not job.finished and now - last_line >= _SECONDS_BETWEEN_LINES:
                    self.say(f"{title}  {status}")
                    last_line = now
        if not is_brief:
            self.say(f"{title}  done in {_clock(time.monotonic() - began)}  {shown}".rstrip())


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
