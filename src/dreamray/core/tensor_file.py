"""The one container of agents, checkpoints and episode shards: safetensors with a versioned JSON header.

Writing one needs no torch, so importing logs does not wait for that.
"""

import contextlib
import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from dreamray.core.errors import InputError, describe, require_format
from dreamray.core.files import write_atomically

if TYPE_CHECKING:
    from torch import Tensor

# For what a model builds and does not store.
_SPARE_NUMBERS = 2**25


@dataclass(frozen=True)
class TensorFormat[Header: BaseModel]:
    name: str
    version: int
    header_type: type[Header]
    remedy: str
    """What to do about a damaged file."""
    checksummed: bool = True
    """Off for files too large to read whole on opening."""
    upgrade: Callable[[dict[str, Any], dict[str, Tensor]], None] | None = None
    """Turns the header and tensors of format 1 into today's, in place."""

    def write(self, path: Path, header: Header, tensors: Mapping[str, Tensor | np.ndarray]) -> None:
        tensors = {key: _as_array(value) for key, value in tensors.items()}
        header_json = header.model_dump_json()
        envelope = {
            "format": self.name,
            "version": self.version,
            "checksum": self._checksum(header_json, tensors),
            "header": header_json,
        }
        # One metadata key, because safetensors writes several in a random order.
        write_atomically(path, safetensors.numpy.save(tensors, {"dreamray": json.dumps(envelope)}))

    def read(self, path: Path) -> tuple[Header, dict[str, Tensor]]:
        """The tensors are mapped, not copied."""
        try:
            with safetensors.safe_open(path, "pt") as file:
                envelope = json.loads((file.metadata() or {}).get("dreamray", "{}"))
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            if envelope.get("format") != self.name:
                raise self.damaged(path, f"it has no dreamray {self.name} header")
            require_format(path, envelope["version"], self.version)
            if envelope["checksum"] != self._checksum(envelope["header"], tensors):
                raise self.damaged(path, "its checksum does not match")
            header = json.loads(envelope["header"])
            if self.upgrade and envelope["version"] == 1:
                with self.building(path, tensors):
                    self.upgrade(header, tensors)
            return self.header_type.model_validate(header), tensors
        except ValidationError as error:
            if isinstance(cause := error.errors()[0].get("ctx", {}).get("error"), InputError):
                raise cause from None
            raise self.damaged(path, "its header is not valid") from error
        except (OSError, KeyError, AttributeError, json.JSONDecodeError, safetensors.SafetensorError) as error:
            raise self.damaged(path, describe(error)) from error

    @contextlib.contextmanager
    def building(self, path: Path, tensors: dict[str, Tensor]) -> Iterator[None]:
        """For making a model from the header and loading it. It may not ask for much more memory than the file has."""
        from dreamray.core.allowance import Allowance

        try:
            with Allowance(_SPARE_NUMBERS + 2 * sum(value.numel() for value in tensors.values())):
                yield
        except (RuntimeError, KeyError) as error:
            raise self.damaged(path, "its weights do not fit its header") from error

    def damaged(self, path: Path, reason: str) -> InputError:
        return InputError(f"{path} is damaged or is no {self.name} file ({reason}); {self.remedy}")

    def _checksum(self, header_json: str, tensors: Mapping[str, Tensor | np.ndarray]) -> int:
        return zlib.crc32(header_json.encode(), checksum(tensors) if self.checksummed else 0)


def checksum(tensors: Mapping[str, Tensor | np.ndarray]) -> int:
    total = 0
    for key in sorted(tensors):
        total = zlib.crc32(key.encode(), total)
        total = zlib.crc32(_as_array(tensors[key]).reshape(-1).view(np.uint8), total)
    return total


def _as_array(value: Tensor | np.ndarray) -> np.ndarray:
    return np.asarray(value if isinstance(value, np.ndarray) else value.numpy(), order="C")


def with_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{key}": value for key, value in tensors.items()}


def under_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {key.removeprefix(start): value for key, value in tensors.items() if key.startswith(start)}
