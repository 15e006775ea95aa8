"""Taking a user's env to another process, which may be on a machine that has none of its files."""

import contextlib
import os
import pickle
import site
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import ClassVar

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration

from dreamray.core.errors import InputError, describe
from dreamray.core.reaper import Reaper
from dreamray.envs.functions import functions
from dreamray.envs.making import EnvMaker, copies_of_folders, module_to_import

MAX_TRAVELLING_BYTES = 64_000_000
MAX_TRAVELLING_FILES = 10_000

# A folder that holds one of these is a virtual environment, a run or a sweep.
_MARKS_OF_OTHER_FOLDERS = {"pyvenv.cfg", "conda-meta", "checkpoint.safetensors", "sweep.json"}


@dataclass(frozen=True)
class Surroundings:
    """What relative paths, imports and ids in an env meant where the command was typed."""

    folder: Path
    module_path: list[str]
    registrations: bytes  # pickled apart, since loading them may need the files
    plugins: list[str]
    files: dict[Path, bytes]

    _entered: ClassVar[Surroundings | None] = None
    _scratch: ClassVar[Reaper | None] = None

    @classmethod
    def gather(
        cls, makers: Iterable[EnvMaker], with_files: bool, say: Callable[[str], None], plugins: Iterable[str] = ()
    ) -> Surroundings:
        if cls._entered:  # a sweep's trial hands on what it was given
            return cls._entered
        makers = list(makers)
        registrations = {
            m.config.id: _by_value(m.registration)
            for m in makers
            if m.registration and not module_to_import(m.config.id)
        }
        try:
            given = {m.config.id: functions[m.config.id] for m in makers if m.config.id in functions}
            pickled = cloudpickle.dumps((registrations, given))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"the env's code holds something that cannot go to workers ({describe(error)}); "
                "make that inside the env, or set workers=0"
            ) from error
        modules = sorted({kind.partition(":")[0] for kind in plugins if ":" in kind})
        if "__main__" in modules:
            raise InputError("workers cannot import a plug-in from __main__; move it to a module, or set workers=0")
        owners = [*map(_own_paths, makers), *(_own_code(module.partition(".")[0]) for module in modules)]
        files = _read({path for paths in owners for path in paths}, say) if with_files else {}
        return cls(Path.cwd(), list(sys.path), pickled, modules, files)

    def enter(self) -> None:
        """Make this process see the same, from copies if this machine lacks any of the files."""
        if Surroundings._entered != self and not all(map(_is_here, self.files.items())):
            Surroundings._scratch = Reaper()
            self._unpack(Path(Surroundings._scratch.folder))
        Surroundings._entered = self
        root = copies_of_folders.get("root")
        with contextlib.suppress(OSError):
            os.chdir(root / self.folder.relative_to("/") if root else self.folder)
        sys.path += [entry for entry in self.module_path if entry not in sys.path]
        registrations, given = cloudpickle.loads(self.registrations)
        gym.registry.update(registrations)
        functions.update(given)
        for module in self.plugins:
            import_module(module)

    def _unpack(self, root: Path) -> None:
        (root / self.folder.relative_to("/")).mkdir(parents=True, exist_ok=True)
        for path, content in self.files.items():
            copy = root / path.relative_to("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        sys.path += [str(root / (self.folder / entry).relative_to("/")) for entry in self.module_path]
        copies_of_folders["root"] = root


def _by_value(registration: Registration) -> Registration:
    """A worker has another `__main__`, so a class there cannot go by its name."""
    entry = registration.entry_point
    if isinstance(entry, str) and entry.startswith("__main__:"):
        return replace(registration, entry_point=getattr(sys.modules["__main__"], entry.partition(":")[2]))
    return registration


def _own_paths(maker: EnvMaker) -> Iterator[Path]:
    """The folder of the env's code, unless that is installed, and what its arguments name by a relative path."""
    module = module_to_import(maker.config.id)
    if module.endswith(".py"):
        yield Path(module).resolve().parent
    else:
        entry = maker.registration.entry_point if maker.registration else functions.get(maker.config.id, "")
        entry = entry.func if isinstance(entry, partial) else entry
        names = {module, entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "")}
        for name in filter(None, names):
            yield from _own_code(name.partition(".")[0])
    for value in maker.config.kwargs.values():
        # os.path, since a long text that is no path at all must not raise.
        if isinstance(value, str) and value and not Path(value).is_absolute() and os.path.exists(value):  # noqa: PTH110
            yield Path(os.path.abspath(value))  # noqa: PTH100


def _own_code(top_module: str) -> Iterator[Path]:
    spec = None if top_module == "__main__" else find_spec(top_module)
    places = (spec.submodule_search_locations or [f"{spec.origin}/.."]) if spec else sys.path[:1]
    installed = [*site.getsitepackages(), site.getusersitepackages()]
    paths = (Path(place).resolve() for place in places)
    yield from (path for path in paths if not any(map(path.is_relative_to, installed)))


def _read(roots: set[Path], say: Callable[[str], None]) -> dict[Path, bytes]:
    """All the files if they are within the limits, or else the modules that lie directly in each folder."""
    paths = set(islice((path for root in roots for path in _files_in(root)), MAX_TRAVELLING_FILES + 1))
    if len(paths) > MAX_TRAVELLING_FILES or sum(path.stat().st_size for path in paths) > MAX_TRAVELLING_BYTES:
        say(
            f"{', '.join(map(str, sorted(roots)))} holds more than {MAX_TRAVELLING_FILES:,} files or "
            f"{MAX_TRAVELLING_BYTES:,} bytes, so only its own *.py files go to other nodes"
        )
        paths = {path for root in roots for path in root.glob("*.py")}
    return {path: path.read_bytes() for path in paths if os.access(path, os.R_OK)}


def _files_in(root: Path) -> Iterator[Path]:
    """Hidden files stay behind, as they are where secrets are kept."""
    if root.is_file():
        yield root
    for folder, folders, names in os.walk(root):
        if folder != str(root) and _MARKS_OF_OTHER_FOLDERS.intersection(folders + names):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        yield from filter(Path.is_file, (Path(folder, name) for name in names if not name.startswith(".")))


def _is_here(file: tuple[Path, bytes]) -> bool:
    path, content = file
    with contextlib.suppress(OSError):
        # Other files, such as a log that the env writes, may have changed since.
        return path.read_bytes() == content if path.suffix == ".py" else path.exists()
    return False
