"""From a sweep file to its list of trials."""

import itertools
import math
import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, ValidationError, field_validator, model_validator

from dreamray.config.run import CHANGEABLE_KEYS, KINDS, RunConfig, flatten, sections
from dreamray.config.sources import Table, anchor_paths, nest, read_settings, read_toml, stack
from dreamray.core.errors import InputError, did_you_mean
from dreamray.core.settings import Settings

MAX_TRIALS = 10_000

# A trial that takes over another's weights and episodes must agree with it on these.
_FIXED_IN_A_POPULATION = (
    *("seed", "env", "collect.store", "codec.code_size", "codec.channels", "codec.layers", "codec.losses"),
    *("codec.frames", "codec.differences", "codec.likelihood", *CHANGEABLE_KEYS),
)


class Range(Settings):
    """One of the three, as a pair of lowest and highest."""

    uniform: tuple[float, float] | None = None
    log_uniform: tuple[float, float] | None = None
    integer: tuple[int, int] | None = None

    @model_validator(mode="after")
    def _is_one_range(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("give one of uniform, log_uniform and integer")
        if self.bounds[0] > self.bounds[1] or (self.log_uniform and self.bounds[0] <= 0):
            raise ValueError("give the lowest value first, and one above 0 for log_uniform")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        return getattr(self, next(iter(self.model_fields_set)))

    def draw(self, rng: random.Random) -> float:
        if self.integer:
            return rng.randint(*self.integer)
        if self.log_uniform:
            return self.confine(math.exp(rng.uniform(*map(math.log, self.bounds))))
        return self.confine(rng.uniform(*self.bounds))

    def confine(self, value: float) -> float:
        """Into the range, and to four digits, so that the value in the table is the one that ran."""
        return min(max(value if self.integer else float(f"{value:.4g}"), self.bounds[0]), self.bounds[1])


_Choices = Annotated[list[JsonValue], Field(min_length=1)]


class Scheduler(Settings):
    kind: Literal["none", "asha", "pbt"] = "none"
    first_round: int = Field(1, ge=1)
    reduction: float = Field(2, gt=1)
    interval: int = Field(1, ge=1)
    share: float = Field(0.25, gt=0, le=0.5)


class SweepFile(Settings):
    version: Literal[1] = 1
    source: str
    seeds: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | Annotated[list[int], Field(min_length=1)] | None = None
    samples: int | None = Field(None, ge=1)
    settings: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, _Choices] = Field(default_factory=dict)
    random: dict[str, _Choices | Range] = Field(default_factory=dict)
    scheduler: Scheduler = Scheduler()

    @field_validator("scheduler", mode="before")
    @classmethod
    def _a_word_is_a_kind(cls, scheduler: Any) -> Any:
        return {"kind": scheduler} if isinstance(scheduler, str) else scheduler

    @field_validator("grid", "random", mode="before")
    @classmethod
    def _by_dotted_key(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        axes: dict[str, Any] = {}
        for key, value in flatten(table).items():
            parent, _, last = key.rpartition(".")
            if parent and last.lower().replace("loguniform", "log_uniform") in Range.model_fields:
                axes.setdefault(parent, {})[last.lower().replace("loguniform", "log_uniform")] = value
            else:
                axes[key] = value
        return axes


@dataclass(frozen=True)
class Plan:
    """`points` are the values tried, by dotted key. Each is run with every seed, and seeds vary fastest."""

    file: SweepFile
    base: Table
    points: list[Table]
    seeds: list[int]

    @property
    def trials(self) -> dict[str, Table]:
        """Each trial's name and values."""
        values = [point | {"seed": seed} for point in self.points for seed in self.seeds]
        return {f"{number:04d}": trial for number, trial in enumerate(values)}


def with_values(base: Table, values: Mapping[str, Any], folder: Path) -> Table:
    return anchor_paths(stack(base, nest(values)), folder)


def read_plan(path: Path, overrides: Iterable[str], settings: Mapping[str, Any]) -> Plan:
    file = _parse(path)
    later_keys = [*file.grid, *file.random, *flatten(read_settings({}, overrides := list(overrides), settings)[1])]
    _, source = read_settings(_found(file.source, path.parent), (), file.settings, later_keys)
    _, base = read_settings(source, overrides, settings)
    seeds = _seeds(file, base)
    if twice := [key for key in file.grid if key in file.random]:
        raise InputError(f"{path}: {twice[0]} is in both [grid] and [random]; keep one")
    if file.samples and not file.random:
        raise InputError(f"{path}: samples needs a [random] table to draw from; for repeats, set seeds")
    samples = file.samples or (10 if file.random else 1)
    grid = {key: choices for key, choices in file.grid.items() if key != "seed"}
    count = math.prod(map(len, grid.values())) * samples * len(seeds)
    if count > MAX_TRIALS:
        raise InputError(f"{path} makes {count:,} trials and the limit is {MAX_TRIALS:,}; try fewer values")
    rng = random.Random(0)
    draws = [{key: draw(axis, rng) for key, axis in file.random.items()} for _ in range(samples)]
    points = [dict(zip(grid, row, strict=True)) | drawn for row in itertools.product(*grid.values()) for drawn in draws]
    plan = Plan(file, base, list({repr(point): point for point in points}.values()), seeds)
    _check(plan, path)
    return plan


def draw(axis: list[Any] | Range, rng: random.Random) -> Any:
    return rng.choice(axis) if isinstance(axis, list) else axis.draw(rng)


def _parse(path: Path) -> SweepFile:
    try:
        return SweepFile.model_validate(read_toml(path))
    except ValidationError as error:
        # Of a union's complaints, the one that got furthest says most.
        problem = max(error.errors(), key=lambda found: (found["type"] in _MOST_TELLING, len(found["loc"])))
    table, *inner = map(str, problem["loc"])
    key = ".".join([table, *inner[:1]]) if table != "seeds" else table
    if problem["type"] == "missing" and key == "source":
        raise InputError(f'{path} names no source; add a first line such as source = "cartpole"')
    if problem["type"] == "extra_forbidden" and table != "random":
        known = Scheduler.model_fields if inner else SweepFile.model_fields
        hint = did_you_mean(key.rpartition(".")[2], known, "a run's own keys go under [settings], [grid] or [random]")
        raise InputError(f"{path}: unknown key {key}; {hint}")
    reason = problem["msg"].removeprefix("Value error, ")
    if table in _EXAMPLES and problem["type"] != "value_error":
        reason = f"give {_EXAMPLES[table]}"
    raise InputError(f"{path}: {key} cannot be {problem['input']!r:.80}; {reason}")


_MOST_TELLING = ("extra_forbidden", "value_error")
_EXAMPLES = {
    "grid": "a list of values, as in dream.temperature = [1.0, 1.2]",
    "random": "a list of values or a range, as in dream.temperature = { uniform = [0.8, 1.3] }",
    "seeds": f"a count from 1 to {MAX_TRIALS:,}, or a list of seeds",
}


def _found(source: str, beside: Path) -> str:
    """A path means what it does in the current folder; if nothing is there, it is looked for beside the sweep file."""
    file = Path(source.rpartition(":")[0] or source)
    is_beside = file.suffix.lower() in (".py", ".toml") and not file.exists() and (beside / file).exists()
    return str(beside / source) if is_beside else source


def _seeds(file: SweepFile, base: Table) -> list[int]:
    if "seed" in file.random or ("seed" in file.grid and file.seeds):
        raise InputError("seed is varied twice or at random; set only seeds, to a count or a list")
    seeds: Any = file.grid.get("seed") or file.seeds or 1
    if isinstance(seeds, list):
        return list({repr(seed): seed for seed in seeds}.values())
    first = RunConfig.parse({"env": {"id": "any"}, "seed": base.get("seed", 0)}).seed
    return list(range(first, first + seeds))


def _check(plan: Plan, path: Path) -> None:
    """Every value that a trial can take, before any trial starts."""
    file, first = plan.file, plan.points[0]
    ends = [
        first | {key: value}
        for key, axis in file.random.items()
        for value in (axis if isinstance(axis, list) else axis.bounds)
    ]
    for values in [*plan.points, *ends, *(first | {"seed": seed} for seed in plan.seeds)]:
        try:
            RunConfig.parse(with_values(plan.base, values, Path()))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    if file.scheduler.kind == "pbt":
        if len(plan.points) < 2:
            raise InputError(f"{path}: pbt needs values to vary; add a [random] table")
        kinds = [(name, config) for name, models in sections().items() if name in KINDS for config in models]
        shaping = [f"{name}.{key}" for name, config in kinds for key in ("kind", *getattr(config, "SHAPING", ()))]
        for key in flatten(nest(first)):
            if any(f"{key}.".startswith(f"{fixed}.") for fixed in (*_FIXED_IN_A_POPULATION, *shaping)):
                raise InputError(f"{path}: pbt cannot vary {key}, since trials take over each other's runs; use asha")
