"""What an env looks like, in a form that is stored with its episodes and its agent."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PositiveInt, model_validator

from dreamray.core.errors import InputError
from dreamray.core.names import Names, places_of
from dreamray.core.settings import Settings

# The key of an observation that is not a Dict or Tuple.
ONLY_KEY = "obs"
# In one part of a space, learned from or not. An 8K colour frame has 100 million.
MAX_VALUES = 2**27
# Numbers of these types may differ by less than float32 can tell.
WIDE_TYPES = frozenset(["float64", "int32", "uint32", "int64", "uint64"])
# Wider than any picture's values, yet finite, as an image's bounds are.
_ANY_LEVEL = 2.0**32

# The keys and positions that lead to a part of a nested space.
Route = tuple[str | int, ...]


class _Leaf(Settings):
    shape: tuple[PositiveInt, ...]
    dtype: str

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if self.count > MAX_VALUES:
            raise ValueError(f"it has {self.count:,} values")
        return self

    @property
    def count(self) -> int:
        """Of its raw numbers."""
        return math.prod(self.shape)

    @property
    def choices(self) -> tuple[int, ...]:
        """How many values each number can take; empty if they are continuous."""
        return (2,) * self.count if self.dtype == "bool" else ()

    @property
    def starts(self) -> tuple[int, ...]:
        return (0,) * self.count

    @property
    def size(self) -> int:
        """As a model's vector, where each choice is one-hot."""
        return sum(self.choices) or self.count


class BoxSpec(_Leaf):
    """A bound that is the same everywhere is one number, else it is flat."""

    model_config = ConfigDict(allow_inf_nan=True)

    kind: Literal["box"] = "box"
    low: tuple[int | float, ...]
    high: tuple[int | float, ...]

    @property
    def fits_bytes(self) -> bool:
        """As an image. Wider bounds are often loose, and all that matters could fall between two levels."""
        return self.dtype in ("uint8", "int8") or max(self.high) - min(self.low) <= 2


class DiscreteSpec(_Leaf):
    kind: Literal["discrete"] = "discrete"
    shape: tuple[()] = ()
    dtype: str = "int64"
    n: PositiveInt
    start: int = 0

    @property
    def choices(self) -> tuple[int, ...]:
        return (self.n,)

    @property
    def starts(self) -> tuple[int, ...]:
        return (self.start,)


class MultiDiscreteSpec(_Leaf):
    kind: Literal["multi_discrete"] = "multi_discrete"
    nvec: tuple[PositiveInt, ...]
    start: tuple[int, ...]

    @property
    def choices(self) -> tuple[int, ...]:
        return self.nvec

    @property
    def starts(self) -> tuple[int, ...]:
        return self.start


class MultiBinarySpec(_Leaf):
    kind: Literal["multi_binary"] = "multi_binary"
    dtype: str = "int8"

    @property
    def choices(self) -> tuple[int, ...]:
        return (2,) * self.count


class _Nest(Settings):
    @property
    def size(self) -> int:
        assert isinstance(self, DictSpec | TupleSpec)
        return sum(leaf.size for leaf in leaves(self).values())


class DictSpec(_Nest):
    kind: Literal["dict"] = "dict"
    parts: dict[str, SpaceSpec]


class TupleSpec(_Nest):
    kind: Literal["tuple"] = "tuple"
    parts: tuple[SpaceSpec, ...]


LeafSpec = BoxSpec | DiscreteSpec | MultiDiscreteSpec | MultiBinarySpec
SpaceSpec = Annotated[LeafSpec | DictSpec | TupleSpec, Field(discriminator="kind")]


def leaves(spec: SpaceSpec) -> dict[Route, LeafSpec]:
    if not isinstance(spec, DictSpec | TupleSpec):
        return {(): spec}
    parts = spec.parts.items() if isinstance(spec, DictSpec) else enumerate(spec.parts)
    return {(step, *route): leaf for step, part in parts for route, leaf in leaves(part).items()}


def key_of(route: Route) -> str:
    return ".".join(map(str, route)) if route else ONLY_KEY


def follow(value: Any, route: Route) -> Any:
    for step in route:
        value = value[step]
    return value


def assemble(spec: SpaceSpec, value_at: Callable[[Route], Any], route: Route = ()) -> Any:
    """Nested dicts and tuples in the form of the space."""
    if isinstance(spec, DictSpec):
        return {key: assemble(part, value_at, (*route, key)) for key, part in spec.parts.items()}
    if isinstance(spec, TupleSpec):
        return tuple(assemble(part, value_at, (*route, place)) for place, part in enumerate(spec.parts))
    return value_at(route)


def _numbered(spec: SpaceSpec, whole: str) -> tuple[str, ...]:
    keys = {key_of(route) if route else whole: leaf.count for route, leaf in leaves(spec).items()}
    return tuple(f"{key}[{place}]" if count > 1 else key for key, count in keys.items() for place in range(count))


class EnvSpec(Settings):
    """The env's own spaces, and how models see them. Episodes of equal specs can be mixed."""

    observation: SpaceSpec
    action: SpaceSpec
    shapes: dict[str, tuple[PositiveInt, ...]]
    """The keys learned from: (height, width, channels) of uint8 or float32, or (size,) of floats."""
    crop: tuple[float, float, float, float] = (0.0, 1.0, 0.0, 1.0)
    action_repeat: PositiveInt = 1
    names: Names = Field(Names(), exclude_if=lambda names: names == Names())

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        """A stored file may claim anything."""
        parts = self.parts
        for key, shape in self.shapes.items():
            if key not in parts or (len(shape) != 3 and shape != (parts[key].size,)):
                raise ValueError(f"the size of {key!r} is not that of its space")
        names, counts = self.names, (sum(leaf.count for leaf in each.values()) for each in (parts, leaves(self.action)))
        if any(len(own) not in (0, count) for own, count in zip((names.obs, names.action), counts, strict=True)):
            raise ValueError("its names are not as many as its numbers")
        if max(names.exogenous, default=-1) >= len(names.obs):
            raise ValueError("an exogenous number has no name")
        return self

    @property
    def obs_names(self) -> tuple[str, ...]:
        return self.names.obs or _numbered(self.observation, ONLY_KEY)

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.names.action or _numbered(self.action, "action")

    @property
    def renamed(self) -> dict[str, str]:
        """From `key[place]` to the name that the logs gave that number."""
        places = (f"{key}[{place}]" for key, part in self.parts.items() for place in range(part.count))
        return dict(zip(places, self.names.obs, strict=True)) if self.names.obs else {}

    @property
    def is_table(self) -> bool:
        """Whether the observation is plain numbers, all of which are learned from."""
        is_whole = list(self.shapes) == list(self.parts)
        return is_whole and not (self.image_keys or self.grid_keys or self.choice_keys)

    def with_exogenous(self, patterns: Sequence[str], option: str) -> EnvSpec:
        """A pattern may also be a key of the observation, or a number's place in it."""
        if not patterns:
            return self
        if not self.is_table:
            raise InputError(f"{option} needs an observation of plain numbers, with no key left out")
        names, keys = self.obs_names, {key: f"{key}[*" for key, part in self.parts.items() if part.count > 1}
        spelled = keys | {str(place): name for place, name in enumerate(names)} | {name: name for name in names}
        places = places_of(names, [spelled.get(pattern.strip(), pattern) for pattern in patterns], option)
        if len(places) == len(names):
            raise InputError(f"{option} names the whole observation, which leaves nothing to control")
        return self.model_copy(update={"names": self.names.model_copy(update={"obs": names, "exogenous": places})})

    @property
    def parts(self) -> dict[str, LeafSpec]:
        """Every key of the observation, learned from or not."""
        return {key_of(route): leaf for route, leaf in leaves(self.observation).items()}

    @property
    def learned_parts(self) -> dict[str, LeafSpec]:
        parts = self.parts
        return {key: parts[key] for key in self.shapes}

    @property
    def image_keys(self) -> list[str]:
        return [key for key, shape in self.shapes.items() if len(shape) == 3]

    @property
    def float_image_keys(self) -> list[str]:
        parts = self.parts
        images = {key: parts[key] for key in self.image_keys}
        return [key for key, part in images.items() if isinstance(part, BoxSpec) and not part.fits_bytes]

    @property
    def grid_keys(self) -> list[str]:
        """Of whole numbers in rows and columns, too few to be an image."""
        boxes = {key: part for key, part in self.learned_parts.items() if isinstance(part, BoxSpec)}
        grids = [key for key, box in boxes.items() if "int" in box.dtype and sum(side > 1 for side in box.shape) > 1]
        return [key for key in grids if key not in self.image_keys]

    @property
    def choice_keys(self) -> list[str]:
        return [key for key, part in self.learned_parts.items() if part.choices]

    @property
    def all_images(self) -> bool:
        """An image's code is noisier than rounding to fewer bits makes it. A vector's is exact."""
        return len(self.image_keys) == len(self.shapes)

    def with_float_images(self, keys: Collection[str]) -> EnvSpec:
        """For images whose values do not fit the Box that their env declares."""

        def widened(space: SpaceSpec, route: Route) -> SpaceSpec:
            if isinstance(space, DictSpec):
                return DictSpec(parts={key: widened(part, (*route, key)) for key, part in space.parts.items()})
            if isinstance(space, TupleSpec):
                return TupleSpec(parts=[widened(part, (*route, place)) for place, part in enumerate(space.parts)])
            is_chosen = key_of(route) in keys
            return (
                BoxSpec(shape=space.shape, dtype="float32", low=(-_ANY_LEVEL,), high=(_ANY_LEVEL,))
                if is_chosen
                else space
            )

        return self.model_copy(update={"observation": widened(self.observation, ())})

    def describes(self, found: EnvSpec) -> bool:
        """Whether an env whose spaces are `found` now is the one that this spec was stored for."""
        floats = [key for key in self.image_keys if self.with_float_images([key]) == self]
        return self == found.with_float_images(floats).model_copy(update={"names": self.names})

    @property
    def step_bytes(self) -> int:
        """Of one stored step."""
        widths = {key: 8 if part.dtype in WIDE_TYPES and not part.choices else 4 for key, part in self.parts.items()}
        widths |= dict.fromkeys(self.image_keys, 1) | dict.fromkeys(self.float_image_keys, 4)
        observation = sum(math.prod(shape) * widths[key] for key, shape in self.shapes.items())
        return observation + 4 * (self.action.size + 1)
