"""`dreamray.train`. Heavy imports wait until the settings are known to be good."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dreamray.core.jobs import lasting
from dreamray.pipeline.config import RunConfig
from dreamray.pipeline.sources import read_settings

if TYPE_CHECKING:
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
    name, table = read_settings(os.fspath(source), overrides, settings)
    seed = RunConfig.parse(table).seed

    from dreamray.pipeline.display import Display
    from dreamray.pipeline.loop import open_run
    from dreamray.pipeline.resolve import resolve

    config, spec = resolve(table)
    folder = lasting(Path(out if out is not None else f"runs/{name}-seed{seed}" if seed else f"runs/{name}"))
    display = Display(quiet)
    with open_run(folder.resolve(), config, spec, display, began) as training:
        result = training.run()
    assert result is not None
    display.say(f"stopped by {result.stopped_by}; the agent kept is from round {result.best_round}")
    return Run(folder, result)
