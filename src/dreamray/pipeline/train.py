"""`dreamray.train`. Heavy imports wait until the settings are known to be good."""

import contextlib
import functools
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dreamray.core.errors import RunError
from dreamray.pipeline.config import RunConfig
from dreamray.pipeline.sources import anchor_env, merge, nest, parse_overrides, read_source

if TYPE_CHECKING:
    from dreamray.core.spaces import EnvSpec
    from dreamray.pipeline.records import Result


@dataclass(frozen=True)
class Run:
    """A finished run. It is a path too, so `load` and `make_dream` take it."""

    folder: Path
    result: "Result"

    def __fspath__(self) -> str:
        return str(self.folder)


def train(
    source: str | os.PathLike[str],
    *overrides: str,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train an agent, or resume or extend the run in `out`.

    `source` is a preset, a gymnasium id, `file.py:factory` or a TOML file. Settings are given as on the command
    line (`"dream.temperature=1.1"`) or as keywords (`seed=1`, `budget={"real_steps": 5000}`). `out` defaults
    to `runs/NAME`, or `runs/NAME-seedN` for a seed other than 0.
    """
    began = time.monotonic()
    name, table = read_source(os.fspath(source))
    table = anchor_env(merge(merge(table, parse_overrides(overrides)), nest(settings)), Path())
    seed = RunConfig.parse(table).seed

    from dreamray.pipeline.resolve import resolve

    config, spec = resolve(table)
    folder = Path(out).expanduser() if out is not None else Path("runs", f"{name}-seed{seed}" if seed else name)
    try:
        return Run(folder, _run(folder.resolve(), config, spec, quiet, began))
    except OSError as error:
        cause = f"{error.strerror or error} ({error.filename or folder})"
        raise RunError(f"{cause}; once that is put right, the same command resumes the run") from error


def _run(path: Path, config: RunConfig, spec: "EnvSpec", quiet: bool, began: float) -> "Result":
    from dreamray.core.threads import torch_threads
    from dreamray.pipeline.checkpointing import RunState
    from dreamray.pipeline.display import Display
    from dreamray.pipeline.folder import RunFolder
    from dreamray.pipeline.loop import CoTraining
    from dreamray.pipeline.workers import open_workers
    from dreamray.training.workers import Workers

    folder, display = RunFolder(path), Display(quiet)
    with folder.locked(), torch_threads(config.threads), contextlib.ExitStack() as stack:
        progress, tensors = folder.resume(config, spec)
        state = stack.enter_context(contextlib.closing(RunState(folder, progress, tensors, display, began)))
        display.say(f"{'resuming' if tensors else 'training'} {config.env.id} in {path}")

        @functools.cache
        def workers() -> Workers:
            return stack.enter_context(contextlib.closing(open_workers(config.env, config.workers, config.ray_address)))

        result = CoTraining(state, workers).run()
        display.say(f"stopped by {result.stopped_by}; the agent kept is from round {result.best_round}")
        return result
