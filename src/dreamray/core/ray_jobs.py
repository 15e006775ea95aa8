"""Living in a job of `ray job submit`, which runs in a scratch copy of the user's folder."""

import os
import re
from pathlib import Path

# Its name changes with the files in it, and Ray deletes it after the job.
_JOB_FOLDER = re.compile(r"^.*/_ray_pkg_\w+/")


def is_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def lasting(output: Path) -> Path:
    """A place for output. One inside the job's folder is moved to the same place under the home folder."""
    output = output.expanduser()
    inside = _JOB_FOLDER.match(f"{output.resolve()}/")
    return Path.home() / output.resolve().relative_to(inside[0]) if inside else output


def without_job_folder(text: str) -> str:
    """So that a file of a job is the same file when the job is submitted again."""
    return _JOB_FOLDER.sub("", text)
