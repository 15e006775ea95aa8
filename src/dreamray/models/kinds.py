"""The dynamics model of each `dynamics.kind`."""

import importlib
import sys

from dreamray.core.errors import InputError, describe
from dreamray.models.base import DynamicsModel
from dreamray.models.e2c import E2c
from dreamray.models.mdn_rnn import MdnRnn
from dreamray.models.mixture_dynamics import MixtureDynamics
from dreamray.models.world_machine import WorldMachine

DYNAMICS: dict[str, type[DynamicsModel]] = {"mdn_rnn": MdnRnn, "world_machine": WorldMachine, "e2c": E2c}


def dynamics_class(kind: str) -> type[DynamicsModel]:
    """A plug-in must have been imported, so that no stored file chooses what code runs."""
    if kind in DYNAMICS:
        return DYNAMICS[kind]
    module, _, name = kind.partition(":")
    if module not in sys.modules:
        raise InputError(f"this needs the plug-in {kind}; if you trust it, `import {module}` or give --plugin {module}")
    found = vars(sys.modules[module]).get(name)
    if not (isinstance(found, type) and issubclass(found, MixtureDynamics)):
        raise InputError(f"{module} has no subclass of dreamray.MixtureDynamics named {name}; check dynamics.kind")
    return found


def import_plugin(kind: str) -> None:
    """For a kind, or a module, that the user has named."""
    module = kind.partition(":")[0]
    try:
        if kind not in DYNAMICS:
            importlib.import_module(module)
    except Exception as error:
        cause = f"cannot import the plug-in {module!r} ({describe(error)})"
        raise InputError(f"{cause}; install it or add its folder to PYTHONPATH") from error
