"""Going on from a run in another folder, so that its real steps are not paid for twice."""

import os
import shutil
from pathlib import Path

from dreamray.config.run import RunConfig
from dreamray.core.errors import InputError
from dreamray.core.files import link_or_copy, locked, new_folder
from dreamray.core.spaces import EnvSpec
from dreamray.training.folder import RunFolder


def run_folder(source: str) -> RunFolder | None:
    folder = RunFolder(Path(source).expanduser())
    return folder if os.path.exists(folder.checkpoint) else None  # noqa: PTH110


def can_go_on(earlier: RunFolder, config: RunConfig, spec: EnvSpec) -> bool:
    try:
        earlier.resume(config, spec)
    except InputError:
        return False
    return True


def copy_run(earlier: RunFolder, path: Path) -> None:
    """Unless an earlier call has made the copy. Episodes never change, so both folders share them where they can."""
    if RunFolder(path).checkpoint.exists():
        return
    with locked(earlier.path), new_folder(path) as copy:
        shards = list(earlier.episodes.glob("*.safetensors"))
        for file in (earlier.checkpoint, *earlier.readable_files(), *earlier.step_logs(), *shards):
            (target := copy / file.relative_to(earlier.path)).parent.mkdir(exist_ok=True)
            (link_or_copy if file.parent == earlier.episodes else shutil.copyfile)(file, target)
