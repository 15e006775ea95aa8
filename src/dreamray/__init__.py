"""Learn a world model, train a controller in its dream, act in the real env."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dreamray.core.errors import InputError, RunError

if TYPE_CHECKING:
    from dreamray.agents.base import Controller, Trainer
    from dreamray.agents.deployed import load
    from dreamray.agents.dreams import make_dream, make_dream_vec
    from dreamray.agents.export import export_onnx
    from dreamray.data.importers.minari_format import export_minari
    from dreamray.models.base import DynamicsModel
    from dreamray.models.conformance import check_dynamics
    from dreamray.models.encoders.codec import Codec
    from dreamray.models.mixture_dynamics import MixtureDynamics
    from dreamray.tools.check import check
    from dreamray.tools.evaluation import evaluate
    from dreamray.tools.forecaster import fit_sequences, load_forecaster
    from dreamray.tools.importing import import_logs
    from dreamray.tools.report.report import report
    from dreamray.tools.sweeps.sweep import sweep
    from dreamray.tools.sweeps.trial import trainable
    from dreamray.tools.train import train
    from dreamray.tools.what_if import what_if

# Torch's threads wait for each other by spinning for milliseconds, which on a busy machine keeps the other one waiting.
# OpenMP reads this when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")

__all__ = [
    "Codec",
    "Controller",
    "DynamicsModel",
    "InputError",
    "MixtureDynamics",
    "RunError",
    "Trainer",
    "check",
    "check_dynamics",
    "evaluate",
    "export_minari",
    "export_onnx",
    "fit_sequences",
    "import_logs",
    "load",
    "load_forecaster",
    "make_dream",
    "make_dream_vec",
    "report",
    "sweep",
    "train",
    "trainable",
    "what_if",
]

# Imported on first use, so that `import dreamray` does not wait for torch.
_HOMES = {
    "Codec": "dreamray.models.encoders.codec",
    "Controller": "dreamray.agents.base",
    "DynamicsModel": "dreamray.models.base",
    "Trainer": "dreamray.agents.base",
    "MixtureDynamics": "dreamray.models.mixture_dynamics",
    "check": "dreamray.tools.check",
    "check_dynamics": "dreamray.models.conformance",
    "evaluate": "dreamray.tools.evaluation",
    "export_minari": "dreamray.data.importers.minari_format",
    "export_onnx": "dreamray.agents.export",
    "fit_sequences": "dreamray.tools.forecaster",
    "import_logs": "dreamray.tools.importing",
    "load": "dreamray.agents.deployed",
    "load_forecaster": "dreamray.tools.forecaster",
    "make_dream": "dreamray.agents.dreams",
    "make_dream_vec": "dreamray.agents.dreams",
    "report": "dreamray.tools.report.report",
    "sweep": "dreamray.tools.sweeps.sweep",
    "train": "dreamray.tools.train",
    "trainable": "dreamray.tools.sweeps.trial",
    "what_if": "dreamray.tools.what_if",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dreamray' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
