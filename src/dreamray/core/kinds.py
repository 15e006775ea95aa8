"""The kinds of a config section. Each is one module that names its class as `KIND`, or a user's `module:Class`."""

import importlib
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from typing import Any, ClassVar

from dreamray.core.errors import InputError, describe
from dreamray.core.settings import Settings


class KindConfig(Settings):
    """What the config class of a kind tells the rest of the package."""

    # By case, the settings of any section that replace the fields' own defaults. A subclass's go on top.
    DEFAULTS: ClassVar[dict[str, dict[str, Any]]] = {}

    kind: str = ""

    @classmethod
    def default_tables(cls) -> Iterator[tuple[str, dict[str, Any]]]:
        for owner in reversed(cls.__mro__):
            yield from vars(owner).get("DEFAULTS", {}).items()

    def cases(self, known: Collection[str]) -> set[str]:
        """Further cases of `DEFAULTS` that apply, given those that are known to."""
        return set()

    def idle_keys(self) -> dict[str, str]:
        """Its keys that would do nothing under its other settings, each with the reason."""
        return {}

    def check(self, run: Any, spec: Any) -> None:
        """Raises `InputError` if the kind cannot work under this `RunConfig` on this `EnvSpec`."""


@dataclass(frozen=True)
class Registry:
    """Nothing is imported until it is asked for, since a kind's module needs torch."""

    section: str
    package: str
    base: str  # the class in the package's `base` module that all kinds derive from

    @cached_property
    def names(self) -> list[str]:
        files = [file for file in resources.files(self.package).iterdir() if file.name.endswith(".py")]
        return sorted(file.name.removesuffix(".py") for file in files if b"\nKIND = " in file.read_bytes())

    def find(self, kind: str) -> Any:
        """A plug-in must have been imported, so that no stored file chooses what code runs."""
        if kind in self.names:
            return importlib.import_module(f"{self.package}.{kind}").KIND
        module, is_plugin, name = kind.partition(":")
        if not is_plugin:
            raise InputError(f"{self.section}.kind cannot be {kind!r:.80}; choose from {', '.join(self.names)}")
        if module not in sys.modules:
            raise InputError(
                f"this needs the plug-in {kind}; if you trust it, `import {module}` or give --plugin {module}"
            )
        found, base = (
            vars(sys.modules[module]).get(name),
            getattr(importlib.import_module(f"{self.package}.base"), self.base),
        )
        if not (isinstance(found, type) and issubclass(found, base)):
            raise InputError(
                f"{module} has no subclass of dreamray.{self.base} named {name}; check {self.section}.kind"
            )
        return found

    def configs(self) -> dict[str, Any]:
        return {name: self.find(name).Config for name in self.names}

    def validate(self, section: Any, otherwise: Callable[[Any], Any]) -> Any:
        """A table becomes the config of the kind that it names."""
        if isinstance(section, Mapping) and (kind := kind_of(section)):
            return self.find(kind).Config.model_validate({**section, "kind": kind})
        return otherwise(section)


def kind_of(section: object) -> str:
    """Empty if the table names none. Only a plug-in's name keeps its letter case."""
    kind = str(section.get("kind", "")) if isinstance(section, Mapping) else ""
    return kind if ":" in kind else kind.lower()


def import_plugin(module: str) -> None:
    """For one that the user has named."""
    try:
        importlib.import_module(module)
    except Exception as error:
        cause = f"cannot import the plug-in {module!r} ({describe(error)})"
        raise InputError(f"{cause}; install it or add its folder to PYTHONPATH") from error
