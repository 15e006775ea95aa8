"""Learn a world model, train a controller in its dream, act in the real env."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dreamray.core.errors import InputError, RunError

if TYPE_CHECKING:
    from dreamray.agents.agent import load
    from dreamray.agents.dreams import make_dream, make_dream_vec
    from dreamray.pipeline.evaluation import evaluate
    from dreamray.pipeline.forecasting import fit_sequences, load_forecaster
    from dreamray.pipeline.sweeps.sweep import sweep
    from dreamray.pipeline.sweeps.trial import trainable
    from dreamray.pipeline.train import train

__all__ = [
    "InputError",
    "RunError",
    "evaluate",
    "fit_sequences",
    "load",
    "load_forecaster",
    "make_dream",
    "make_dream_vec",
    "sweep",
    "train",
    "trainable",
]

# Imported on first use, so that `import dreamray` does not wait for torch.
_HOMES = {
    "evaluate": "dreamray.pipeline.evaluation",
    "fit_sequences": "dreamray.pipeline.forecasting",
    "load": "dreamray.agents.agent",
    "load_forecaster": "dreamray.pipeline.forecasting",
    "make_dream": "dreamray.agents.dreams",
    "make_dream_vec": "dreamray.agents.dreams",
    "sweep": "dreamray.pipeline.sweeps.sweep",
    "train": "dreamray.pipeline.train",
    "trainable": "dreamray.pipeline.sweeps.trial",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dreamray' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
