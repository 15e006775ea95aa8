"""`dreamray.train`. Heavy imports wait until the settings are known to be good."""

import itertools
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dreamray.config.run import RunConfig
from dreamray.config.sources import merge, read_settings, typed_keys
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

    It may also be a run folder, which is resumed. With another `out`, a copy goes on there, or if the settings do not
    allow that, a new run begins with its episodes. `env` gives such a run its function or object again.

    Settings are given as on the command line (`"dream.temperature=1.1"`) or as keywords (`seed=1`,
    `budget={"real_steps": 5000}`). `out` defaults to `runs/NAME`, or `runs/NAME-seedN` for a seed other than 0.
    """
    began, env = time.monotonic(), "" if isinstance(settings.get("env", {}), Mapping) else settings.pop("env")
    with named(source) as text, named(env) as env_id:
        settings |= {"env": {"id": env_id}} if env_id else {}
        name, table = read_settings(text, overrides, settings)
        seed = RunConfig.parse(table).seed

        from dreamray.tools.preflight import UNSEEDED, first_checks, require_disk
        from dreamray.training import branching
        from dreamray.training.display import Display
        from dreamray.training.loop import open_run

        typed, earlier = typed_keys(text, overrides, settings), branching.run_folder(text)
        checked, display = first_checks(table, typed), Display(quiet)
        if out is None:
            out = earlier.path if earlier else _usual_folder(name, seed, is_nameless=text == NAMELESS)
        folder = lasting(Path(out))
        if earlier and earlier.path.resolve() != folder.resolve():
            if branching.can_go_on(earlier, checked.config, checked.spec):
                branching.copy_run(earlier, folder)
            elif not (checked.config.is_offline or "collect.store" in typed):
                paid_for = {"store": str(earlier.episodes.resolve()), "steps": typed.get("collect.steps", 0)}
                checked = first_checks(merge(table, {"collect": paid_for}), typed)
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


def _usual_folder(name: str, seed: int, is_nameless: bool) -> Path:
    """Nothing says that an earlier lambda made the same env, so each gets a new folder."""
    folder = lasting(Path(f"runs/{name}-seed{seed}" if seed else f"runs/{name}"))
    numbered = (Path(f"{folder}-{number}") for number in itertools.count(1))
    return next(path for path in numbered if not path.exists()) if is_nameless else folder
