"""A folder that every node of a cluster can reach: a local path, a shared mount or a URI."""

import json
import uuid
from dataclasses import dataclass
from pathlib import Path

from pyarrow import fs
from pydantic import TypeAdapter, ValidationError

from dreamray.core.errors import InputError, describe, require_format
from dreamray.core.files import link_or_copy


@dataclass(frozen=True)
class Storage:
    """Names are relative, with `/` between folders."""

    filesystem: fs.FileSystem
    root: str

    @classmethod
    def at(cls, place: str) -> Storage:
        """`place` is an absolute path or a URI."""
        try:
            return cls(*fs.FileSystem.from_uri(place))
        except (OSError, ValueError) as error:
            raise InputError(f"cannot open {place} ({describe(error)}); give another --out") from error

    @property
    def local(self) -> Path | None:
        return Path(self.root) if isinstance(self.filesystem, fs.LocalFileSystem) else None

    def exists(self, name: str) -> bool:
        return self.filesystem.get_file_info(f"{self.root}/{name}").type != fs.FileType.NotFound

    def read(self, name: str) -> bytes:
        with self.filesystem.open_input_stream(f"{self.root}/{name}", compression=None) as file:
            return bytes(file.read())

    def read_record[Record](self, name: str, form: type[Record], known: int = 1) -> Record:
        """From JSON, which has a version if it is an object."""
        try:
            content = json.loads(self.read(name))
            require_format(f"{self.root}/{name}", content.get("version", 1) if isinstance(content, dict) else 1, known)
            return TypeAdapter(form).validate_python(content)
        except (json.JSONDecodeError, UnicodeDecodeError, ValidationError) as error:
            raise InputError(f"{self.root}/{name} is damaged or is no sweep's; restore it from a copy") from error

    def write(self, name: str, content: bytes) -> None:
        """Whole or not at all."""
        path = self._with_folder(name)
        partial = f"{path}.{uuid.uuid4().hex}.partial"
        with self.filesystem.open_output_stream(partial, compression=None) as file:
            file.write(content)
        self.filesystem.move(partial, path)

    def delete_folder(self, name: str) -> None:
        if self.exists(name):
            self.filesystem.delete_dir(f"{self.root}/{name}")

    def upload(self, file: Path, name: str) -> None:
        """For a file that never changes, which is linked where that is possible."""
        if self.local:
            link_or_copy(file, Path(self._with_folder(name)))
        else:
            self.write(name, file.read_bytes())

    def download(self, name: str, file: Path) -> None:
        """As `upload`."""
        file.parent.mkdir(parents=True, exist_ok=True)
        if self.local:
            link_or_copy(self.local / name, file)
        else:
            file.write_bytes(self.read(name))

    def _with_folder(self, name: str) -> str:
        path = f"{self.root}/{name}"
        self.filesystem.create_dir(path.rpartition("/")[0])
        return path
