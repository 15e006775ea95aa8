"""Writing a file or a folder whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from dreamray.core.errors import InputError, RunError
from dreamray.core.reaper import Reaper

PARTIAL_SUFFIX = ".partial"


def write_atomically(path: Path, content: bytes) -> None:
    """After a kill or a full disk, `path` holds the old content or the new."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    """For a file that never changes."""
    try:
        os.link(source, target)
    except OSError:
        write_atomically(target, source.read_bytes())


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Gives a hidden folder to fill, which gets its name once it is whole. Nothing that exists is overwritten."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} exists already; give another folder, or delete that one")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(Reaper(str(path.parent.absolute()), hidden=True)) as scratch:
            (partial := Path(scratch.folder, path.name)).mkdir()
            yield partial
            partial.replace(path)
    except OSError as error:
        raise RunError(f"{error.strerror or error} ({error.filename or path}); nothing was written") from error


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The kernel holds the lock, so a killed run leaves none."""
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"another run is writing {folder}; wait for it, or give another --out") from error
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot write the folder {folder} ({error.strerror}); give another --out") from error
    try:
        yield
    finally:
        lock.release()
