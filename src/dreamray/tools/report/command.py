"""A remedy as one command, which goes on from a run in a folder of its own."""

import itertools
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dreamray.config.sources import as_words
from dreamray.envs.functions import is_function


def next_command(run: Path, env_id: str, settings: Mapping[str, Any]) -> str:
    """An env that was given in Python has no name that a shell could pass on, so its command is Python too."""
    run = run.resolve()
    stem = re.sub(r"-next\d*$", "", run.name)
    names = (f"{stem}-next{number if number > 1 else ''}" for number in itertools.count(1))
    out = str(next(path for name in names if not (path := run.with_name(name)).exists()))
    words = [str(run), *as_words(settings)]
    if is_function(env_id):
        name = env_id.strip("<>")
        return (
            f"dreamray.train({', '.join(map(repr, words))}, env={name if name.isidentifier() else 'env'}, out={out!r})"
        )
    return shlex.join(["dreamray", "train", *words, "--out", out])
