"""Envs that the calling program gives as Python functions or objects.

A config holds only a name: `<make_env>` for a function, and `<Arm()>` for an object.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from dreamray.core.errors import InputError


class Steppable(Protocol):
    """An env, as far as that can be said without importing gymnasium."""

    def step(self, action: Any) -> Any: ...


type Source = str | os.PathLike[str] | Callable[..., Any] | Steppable

NAMELESS = "<env>"
# Only for the length of a call: a later function of the same name may make another env.
functions: dict[str, Callable[..., Any]] = {}
# The one copy of each rig that the call has used so far.
rigs: dict[str, Any] = {}


def is_function(env_id: str) -> bool:
    return env_id.startswith("<")


def is_object(env_id: str) -> bool:
    return is_function(env_id) and env_id.endswith("()>")


@contextlib.contextmanager
def named(source: Source) -> Iterator[str]:
    """The source as text. A rig that a factory makes meanwhile is closed at the end, and an object never is."""
    known_functions, known_rigs = dict(functions), set(rigs)
    try:
        yield os.fspath(source) if isinstance(source, str | os.PathLike) else _register(source)
    finally:
        functions.clear()
        functions.update(known_functions)
        for env_id in rigs.keys() - known_rigs:
            rig = rigs.pop(env_id)
            # An env that has failed may fail to close, and the first error is the one to report.
            with contextlib.suppress(Exception):
                if not is_object(env_id):
                    rig.env.close()


def _register(source: Any) -> str:
    if hasattr(source, "step") and not isinstance(source, type):
        from dreamray.envs.api import require_env

        bare = require_env(source, "the source is").unwrapped
        name = f"<{re.sub(r'\W', '-', bare.spec.id if bare.spec else type(bare).__name__)}()>"
        functions[name] = lambda: source
    elif callable(source):
        own = str(getattr(source, "__name__", ""))
        name = f"<{own}>" if re.fullmatch(r"\w+", own) else NAMELESS
        functions[name] = source
    else:
        raise InputError(f"the source is a {type(source).__name__}; give an env, its id, or a function that makes it")
    return name
