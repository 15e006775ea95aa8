"""From what the user typed to settings: a source, overrides on top, and defaults that suit the env below."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from dreamray.config.run import KINDS, RunConfig, flatten
from dreamray.core.errors import InputError, require_format
from dreamray.core.format_1 import upgrade_run
from dreamray.core.kinds import import_plugin, kind_of
from dreamray.envs.config import EnvConfig

Table = dict[str, Any]

MAX_CONFIG_BYTES = 1_000_000
MAX_NESTING = 32

_FIRST_SHARD = "00000000.safetensors"
_PACKAGE = resources.files("dreamray.config")
# People type Python's spellings too.
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def presets() -> dict[str, str]:
    """Each preset's name and its TOML, whose first line is a summary."""
    files = sorted((_PACKAGE / "presets").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".toml"): file.read_text("utf-8") for file in files}


def preset_name(typed: str) -> str:
    return typed.lower().replace("_", "-")


def read_source(source: str) -> tuple[str, Table]:
    """A name for the run, and the settings of an episode store, a preset, a TOML file, a run or an env."""
    path = Path(source).expanduser()
    if os.path.exists(path / _FIRST_SHARD):  # noqa: PTH110
        return f"{path.resolve().name}-offline", {"collect": {"store": source}}
    if text := presets().get(name := preset_name(source)):
        return name, tomllib.loads(text)
    if path.suffix.lower() in (".csv", ".tsv", ".parquet", ".npz"):
        raise InputError(f"{source} holds logs; run `dreamray import {source} --out DIR`, and train on DIR")
    if path.suffix.lower() == ".toml":
        table = read_toml(path)
        if is_sweep(table):
            raise InputError(f"{source} is a sweep; run it with `dreamray sweep {source}`")
        if table.get("version") == 1:
            upgrade_run(table)
        return path.stem, anchor_paths(table, path.parent)
    if path.suffix == ".py":
        raise InputError(f"{source} needs the name of the function that makes the env, as in {source}:make_env")
    if os.path.exists(path / "config.toml"):  # noqa: PTH110
        return path.resolve().name, read_source(str(path / "config.toml"))[1]
    if os.path.isdir(path) and not re.search(r"-v\d+$", source):  # noqa: PTH112
        raise InputError(f"{source} is no episode store; `dreamray import {source} --out DIR` makes one from logs")
    return source.rpartition(":")[2].replace("/", "-").strip("<()>"), {"env": {"id": source}}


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
        except tomllib.TOMLDecodeError, RecursionError:
            value = text
        table = merge(table, nest({key: value}))
    return table


def as_words(settings: Mapping[str, Any]) -> list[str]:
    """The words that `parse_overrides` reads as these settings."""
    return [f"{key}={as_typed(value)}" for key, value in flatten(settings).items()]


def as_typed(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{json.dumps(key)}={_as_toml(inner)}' for key, inner in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_as_toml, value))}]"
    if isinstance(value, str):
        return value if value and parse_overrides([f"key={value}"]) == {"key": value} else json.dumps(value)
    return str(value).lower()


def _as_toml(value: Any) -> str:
    return json.dumps(value) if isinstance(value, str) else as_typed(value)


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
    """Merge layers of settings. One that changes a section's kind drops what only other kinds take from those below."""
    table: Table = {}
    for layer in layers:
        for name, registry in KINDS.items():
            below, kind = table.get(name), kind_of(layer.get(name))
            if (
                isinstance(below, Mapping)
                and kind
                and kind != kind_of(below)
                and (":" in kind or kind in registry.names)
            ):
                table[name] = for_kind(below, name, kind)
        table = merge(table, layer)
    return table


def for_kind(section: Mapping[str, Any], name: str, kind: str) -> Table:
    """Without the keys that only other kinds take."""
    if ":" in kind:
        import_plugin(kind.partition(":")[0])
    configs = KINDS[name].configs().values()
    others = {key for config in configs for key in config.model_fields} - set(
        KINDS[name].find(kind).Config.model_fields
    )
    return {key: value for key, value in section.items() if key not in others}


def read_settings(
    source: str | Table, overrides: Iterable[str], settings: Mapping[str, Any], later_keys: Iterable[str] = ()
) -> tuple[str, Table]:
    """A name for the run, and all that the user asked for. `later_keys` are those that a sweep will set on top."""
    name, table = read_source(source) if isinstance(source, str) else ("", source)
    asked = merge(parse_overrides(overrides), nest(settings))
    if isinstance(source, str) and preset_name(source) in presets():
        _drop_what_no_longer_holds(table, [*flatten(asked), *later_keys])
    return name, anchor_paths(stack(table, asked), Path())


def typed_keys(source: str, overrides: Iterable[str], settings: Mapping[str, Any]) -> Table:
    """By dotted key, the settings that the user means for this very run."""
    asked = flatten(merge(parse_overrides(overrides), nest(settings)))
    # A word may switch off what a file has set up. A file with a version was written by a run, with every key.
    if not source.lower().endswith(".toml") or any("." in key for key in asked):
        return asked
    in_file = read_toml(Path(source).expanduser())
    return asked if "version" in in_file else flatten(in_file) | asked


def _drop_what_no_longer_holds(preset: Table, changed: list[str]) -> None:
    """A preset's target is for its own task, and its long last evaluation is for a run whose steps are free."""
    if any(key.startswith(("env.id", "env.kwargs", "env.max_steps")) for key in changed):
        preset.pop("target_return", None)
    if "budget.real_steps" in changed:
        preset.get("evaluation", {}).pop("episodes", None)


def env_settings(source: str | None, overrides: Iterable[str] = ()) -> EnvConfig:
    """Of the source's env, or of none."""
    asked = parse_overrides(overrides)
    if others := flatten({key: value for key, value in asked.items() if key != "env"}):
        raise InputError(f"{min(others)} has no effect here; only settings of env do")
    # The store stands in for a missing env.
    return RunConfig.parse(read_settings(source or {"collect": {"store": "."}}, (), asked)[1]).env


def anchor_paths(settings: Table, folder: Path) -> Table:
    """Make the paths of stores and of `file.py:factory` absolute, so that the run can be used from any folder."""
    anchored = {}
    for key, value in flatten(settings).items():
        file, colon, factory = str(value).rpartition(":") if key in ("env.id", "reward") else (str(value), "", "")
        is_store = re.fullmatch(r"(collect|codec\.losses\.[\w-]+)\.store", key) and isinstance(value, str | os.PathLike)
        if is_store or (colon and file.endswith(".py")):
            path = Path(value if is_store else file)
            anchored[key] = f"{(folder / path.expanduser()).resolve()}{colon}{factory}"
    return merge(settings, nest(anchored))


def special_defaults() -> dict[str, Table]:
    """For each case, the settings that replace the config classes' defaults."""
    return tomllib.loads((_PACKAGE / "defaults.toml").read_text("utf-8"))


def read_toml(path: Path) -> Table:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise InputError(f"{path} is larger than {MAX_CONFIG_BYTES:,} bytes, the limit for a config")
        table = merge({}, tomllib.loads(path.read_text("utf-8-sig")))
        require_format(path, table.get("version", 1), known=2)
        return table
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
