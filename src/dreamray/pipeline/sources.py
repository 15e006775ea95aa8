"""From what the user typed to settings: a source, overrides on top, and defaults that suit the env below."""

import tomllib
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from dreamray.core.errors import InputError
from dreamray.pipeline.config import kinds_of

Table = dict[str, Any]

MAX_CONFIG_BYTES = 1_000_000
MAX_NESTING = 32

_PACKAGE = resources.files("dreamray.pipeline")
# People type Python's spellings too.
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def presets() -> dict[str, str]:
    """Each preset's name and its TOML, whose first line is a summary."""
    files = sorted((_PACKAGE / "presets").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".toml"): file.read_text("utf-8") for file in files}


def preset_name(typed: str) -> str:
    return typed.lower().replace("_", "-")


def read_source(source: str) -> tuple[str, Table]:
    """A name for the run, and the settings of a preset, a TOML file or an env."""
    if text := presets().get(name := preset_name(source)):
        return name, tomllib.loads(text)
    path = Path(source).expanduser()
    if path.suffix.lower() == ".toml":
        table = read_toml(path)
        if is_sweep(table):
            raise InputError(f"{source} is a sweep; run it with `dreamray sweep {source}`")
        return path.stem, anchor_env(table, path.parent)
    if path.suffix == ".py":
        raise InputError(f"{source} needs the name of the function that makes the env, as in {source}:make_env")
    if path.is_dir() and (path / "config.toml").exists():
        raise InputError(
            f"{source} is a run folder; to resume it, run `dreamray train {path}/config.toml --out {path}`"
        )
    return source.rpartition(":")[2].replace("/", "-"), {"env": {"id": source}}


def is_sweep(table: Table) -> bool:
    return "source" in table


def parse_overrides(overrides: Iterable[str]) -> Table:
    """`key.path=value` words. A value is read as TOML, and as plain text if it is none."""
    table: Table = {}
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not (key and equals and text):
            raise InputError(f"{override!r} is not a setting; write key=value, as in seed=1")
        try:
            value = _WORDS[text.lower()] if text.lower() in _WORDS else tomllib.loads(f"value = {text}")["value"]
        except (tomllib.TOMLDecodeError, RecursionError):
            value = text
        table = merge(table, nest({key: value}))
    return table


def nest(settings: Mapping[str, Any]) -> Table:
    """Turn dotted keys into tables."""
    table: Table = {}
    for key, value in settings.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        table = merge(table, value)
    return table


def merge(below: Mapping[str, Any], above: Mapping[str, Any]) -> Table:
    _check_nesting(above)
    merged = dict(below)
    for key, value in above.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def stack(*layers: Mapping[str, Any]) -> Table:
    """Merge layers of settings. One that names a section's kind drops what only other kinds take from those below."""
    table: Table = {}
    for layer in layers:
        for name, section in layer.items():
            kinds, below = kinds_of(name), table.get(name)
            kind = str(section.get("kind")).lower() if isinstance(section, Mapping) else None
            if kind in kinds and isinstance(below, Mapping):
                others = {key for model in kinds.values() for key in model.model_fields} - set(kinds[kind].model_fields)
                table[name] = {key: value for key, value in below.items() if key not in others}
        table = merge(table, layer)
    return table


def read_settings(source: str | Table, overrides: Iterable[str], settings: Mapping[str, Any]) -> tuple[str, Table]:
    """A name for the run, and all that the user asked for."""
    name, table = read_source(source) if isinstance(source, str) else ("", source)
    return name, anchor_env(stack(table, merge(parse_overrides(overrides), nest(settings))), Path())


def anchor_env(settings: Table, folder: Path) -> Table:
    """Make the path in `file.py:factory` absolute, so that the run can be scored from any folder."""
    env = settings.get("env")
    file, _, factory = str(env.get("id") if isinstance(env, dict) else "").rpartition(":")
    if not file.endswith(".py"):
        return settings
    return merge(settings, {"env": {"id": f"{(folder / Path(file).expanduser()).resolve()}:{factory}"}})


def special_defaults() -> dict[str, Table]:
    """For each kind of run, the settings that replace the config classes' defaults."""
    return tomllib.loads((_PACKAGE / "defaults.toml").read_text("utf-8"))


def read_toml(path: Path) -> Table:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise InputError(f"{path} is larger than {MAX_CONFIG_BYTES:,} bytes, the limit for a config")
        return merge({}, tomllib.loads(path.read_text("utf-8-sig")))
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); check the path") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}; `dreamray presets cartpole` prints an example") from error
    except RecursionError as error:
        raise InputError(f"{path} nests deeper than {MAX_NESTING} levels, the limit for a config") from error


def _check_nesting(value: object, depth: int = 0) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"the settings nest deeper than {MAX_NESTING} levels, the limit for a config")
    if isinstance(value, Mapping | list):
        for inner in value.values() if isinstance(value, Mapping) else value:
            _check_nesting(inner, depth + 1)
