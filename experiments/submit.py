"""A run or a sweep on the Ray cluster that this script is sent to. docs/clusters.md has the commands.

ray submit CLUSTER.yaml experiments/submit.py -- SOURCE [key=value ...] [--out DIR]
ray submit CLUSTER.yaml experiments/submit.py -- SWEEP.toml [key=value ...] [--out DIR]
"""

import contextlib
import os
import sys
from pathlib import Path

from dreamray import InputError
from dreamray.cli import main
from dreamray.config.sources import is_sweep, read_toml

# Where the cluster files put the folder that the command was typed in. `ray submit` starts in the home folder.
JOB_FOLDER = Path.home() / "job"


def command_for(arguments: list[str]) -> list[str]:
    if arguments[:1] in (["train"], ["sweep"]):
        return arguments
    with contextlib.suppress(InputError):  # `train` says what is wrong with it
        if any(word.lower().endswith(".toml") and is_sweep(read_toml(Path(word))) for word in arguments[:1]):
            return ["sweep", *arguments]
    return ["train", *arguments]


if __name__ == "__main__":
    if Path.cwd() == Path.home().resolve() and JOB_FOLDER.is_dir():
        os.chdir(JOB_FOLDER)
    command, *rest = command_for(sys.argv[1:])
    address = [] if any(word.startswith("ray_address=") for word in rest) or not rest else ["ray_address=auto"]
    sys.exit(main([command, *rest, *address]))
