"""`dreamray.sweep`. Heavy imports wait until the file is known to be good."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dreamray.core.ray_jobs import lasting
from dreamray.tools.sweeps.plan import read_plan

if TYPE_CHECKING:
    from dreamray.tools.sweeps.table import Sweep


def sweep(
    file: str | os.PathLike[str],
    *overrides: str,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Sweep:
    """Run the sweep that a TOML file describes, or resume the one in `out`, a folder or a URI.

    Settings are given as to `train`, and apply to every trial. `out` defaults to `runs/NAME-sweep`. A sweep that is
    cut short writes its table all the same, and then raises `RunError` or `KeyboardInterrupt`.
    """
    path = Path(file).expanduser()
    plan = read_plan(path, overrides, settings)
    place = os.fspath(out) if out is not None else f"runs/{path.stem}-sweep"

    from dreamray.tools.sweeps.conduct import conduct
    from dreamray.training.display import Display

    return conduct(plan, place.rstrip("/") if "://" in place else str(lasting(Path(place)).resolve()), Display(quiet))
