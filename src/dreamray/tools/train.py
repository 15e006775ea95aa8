"""`dreamray.train`. Heavy imports wait until the settings are known to be good."""

import itertools
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dreamray.config.run import RunConfig
from dreamray.config.sources import read_settings, typed_keys
from dreamray.core.ray_jobs import lasting
from dreamray.envs.functions import NAMELESS, Source, named

if TYPE_CHECKING:
    from dreamray.training.records import Result


@dataclass(frozen=True)
class Run:
    """A finished run. It is a path too, so `load` and `make_dream` take it."""

    folder: Path
    result: Result

    def __fspath__(self) -> str:
        return str(self.folder)


def train(
    source: Source,
    *overrides: str,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train an agent, or resume or extend the run in `out`.

    `source` is a preset, a gymnasium id, `file.py:factory`, a function that makes the env, an env object, an
    episode store or a TOML file. An env object is a rig: it is never copied or closed.

    Settings are given as on the command line (`"dream.temperature=1.1"`) or as keywords (`seed=1`,
    `budget={"real_steps": 5000}`). `out` defaults to `runs/NAME`, or `runs/NAME-seedN` for a seed other than 0.
    """
    began = time.monotonic()
    with named(source) as text:
        name, table = read_settings(text, overrides, settings)
        seed = RunConfig.parse(table).seed

        from dreamray.tools.preflight import UNSEEDED, first_checks, require_disk
        from dreamray.training.display import Display
        from dreamray.training.loop import open_run

        checked, display = first_checks(table, typed_keys(text, overrides, settings)), Display(quiet)
        folder = lasting(Path(out if out is not None else f"runs/{name}-seed{seed}" if seed else f"runs/{name}"))
        if out is None and text == NAMELESS:  # nothing says that an earlier lambda made the same env
            folder = next(path for n in itertools.count(1) if not (path := Path(f"{folder}-{n}")).exists())
        if not os.path.exists(folder / "episodes"):  # noqa: PTH110
            require_disk(checked.config, checked.spec, folder)
        if not checked.config.env.keys and (unused := checked.spec.parts.keys() - checked.spec.shapes.keys()):
            display.say(f"left out, as no model can use it: observation {', '.join(map(repr, sorted(unused)))}")
        if not checked.resets_repeat:
            display.say(UNSEEDED)
        with open_run(folder.resolve(), checked.config, checked.spec, display, began) as training:
            result = training.run()
    assert result is not None
    display.say(f"stopped by {result.stopped_by}; the agent kept is from round {result.best_round}")
    if checked.config.report:
        from dreamray.tools.report.report import report

        written = report(folder)
        display.say(f"{written.verdict}\n" * (not result.estimate) + f"report {written.page}")
    return Run(folder, result)
