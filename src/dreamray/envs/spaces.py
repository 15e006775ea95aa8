"""Between gymnasium's spaces and the stored description of an env."""

import math

import gymnasium as gym
import numpy as np

from dreamray.core.errors import InputError, did_you_mean
from dreamray.core.spaces import (
    MAX_VALUES,
    BoxSpec,
    DictSpec,
    DiscreteSpec,
    EnvSpec,
    LeafSpec,
    MultiBinarySpec,
    MultiDiscreteSpec,
    Route,
    SpaceSpec,
    TupleSpec,
    follow,
    key_of,
    leaves,
)
from dreamray.envs.config import EnvConfig

MAX_VECTOR_SIZE = 20_000
MAX_ACTION_SIZE = 4096
MAX_KEYS = 1000
MAX_NESTING = 16
# Envs often write float32's largest value where they mean no bound.
UNBOUNDED = 1e30
_MIN_IMAGE_SIDE = 16
_MAX_IMAGE_CHANNELS = 64
# Up to here a thin or an unbounded grid is more likely a table of features than a picture.
_LARGEST_TABLE = 4096


def describe_spaces(observation: gym.Space, action: gym.Space, config: EnvConfig) -> EnvSpec:
    unusable: dict[str, str] = {}
    observed = _describe(observation, unusable)
    parts = {key_of(route): leaf for route, leaf in leaves(observed).items()}
    if not len(parts) == len(leaves(observed)) <= MAX_KEYS:
        raise InputError(f"an observation may have {MAX_KEYS:,} keys, whose dotted names must differ; wrap the env")
    keys = _selected(list(parts), config.keys)
    texts = {key_of(route) for route in leaves(observed) if _is_text(observation, route)}
    usable = [key for key in keys if key not in unusable]
    # Text, such as MiniGrid's mission, is left out unless it is asked for. A Sequence or Graph may be the very state.
    needed = [key for key in keys if unusable.get(key) and (config.keys or key not in texts)]
    if unlearnable := needed or ([] if usable else keys or ["obs"]):
        fix = f"leave it out with env.keys={','.join(usable)}" if usable else "learn from pictures with env.pixels=true"
        kind = unusable.get(unlearnable[0]) or "space of nothing"
        raise InputError(f"observation {unlearnable[0]!r} is a {kind}, which cannot be learned from; {fix}")
    unplayable: dict[str, str] = {}
    played = _describe(action, unplayable)
    if unplayable or not 0 < played.size <= MAX_ACTION_SIZE:
        cause = f"hold a {next(iter(unplayable.values()))}" if unplayable else f"have size {played.size:,}"
        raise InputError(
            f"the actions {cause}; wrap the env so that they are made of Box, Discrete, MultiDiscrete and "
            f"MultiBinary, of size {MAX_ACTION_SIZE:,} at most"
        )
    shapes = {key: _model_shape(key, parts[key], config) for key in usable}
    return EnvSpec(
        observation=observed, action=played, shapes=shapes, crop=config.crop, action_repeat=config.action_repeat
    )


def image_axes(spec: LeafSpec) -> tuple[int, int] | None:
    """The axes of height and width, if this is an image. All other axes count as channels."""
    if not isinstance(spec, BoxSpec):
        return None
    is_large, is_bounded = spec.count > _LARGEST_TABLE, max(map(abs, spec.low + spec.high)) < UNBOUNDED
    grids = [
        (first, min(spec.shape[first : first + 2]))
        for first in reversed(range(len(spec.shape) - 1))
        if spec.count <= spec.shape[first] * spec.shape[first + 1] * _MAX_IMAGE_CHANNELS
    ]
    wide = [first for first, side in grids if side >= _MIN_IMAGE_SIDE and (is_bounded or is_large)]
    thin = [first for first, side in sorted(grids, key=lambda grid: -grid[1]) if is_large and side > 4]
    return next(((first, first + 1) for first in wide + thin), None)


def bounds(spec: BoxSpec) -> tuple[np.ndarray, np.ndarray]:
    low, high = (np.broadcast_to(np.array(bound, spec.dtype), spec.count) for bound in (spec.low, spec.high))
    return low.reshape(spec.shape), high.reshape(spec.shape)


def to_space(spec: SpaceSpec) -> gym.Space:
    if isinstance(spec, DictSpec):
        return gym.spaces.Dict([(key, to_space(part)) for key, part in spec.parts.items()])
    if isinstance(spec, TupleSpec):
        return gym.spaces.Tuple(map(to_space, spec.parts))
    if isinstance(spec, DiscreteSpec):
        return gym.spaces.Discrete(spec.n, start=spec.start)
    if isinstance(spec, MultiBinarySpec):
        return gym.spaces.MultiBinary(spec.shape[0] if len(spec.shape) == 1 else spec.shape)
    if isinstance(spec, MultiDiscreteSpec):
        nvec, start = (np.reshape(values, spec.shape) for values in (spec.nvec, spec.start))
        return gym.spaces.MultiDiscrete(nvec, spec.dtype, start=start)
    low, high = bounds(spec)
    return gym.spaces.Box(low.copy(), high.copy(), spec.shape, np.dtype(spec.dtype).type)


def _describe(space: gym.Space, unusable: dict[str, str], route: Route = ()) -> SpaceSpec:
    """A part that models cannot take is described as a constant, and noted in `unusable` with its type, if any."""
    if len(route) > MAX_NESTING:
        raise InputError(f"a space nests deeper than {MAX_NESTING} levels, the limit; flatten it")
    if isinstance(space, gym.spaces.Dict):
        if not all(isinstance(key, str) for key in space.spaces):
            raise InputError(f"the keys of a Dict space must be text, not {list(space.spaces)!r:.80}")
        return DictSpec(parts={key: _describe(part, unusable, (*route, key)) for key, part in space.spaces.items()})
    if isinstance(space, gym.spaces.Tuple):
        return TupleSpec(parts=[_describe(part, unusable, (*route, n)) for n, part in enumerate(space.spaces)])
    if isinstance(space, gym.spaces.Discrete):
        return DiscreteSpec(n=int(space.n), start=int(space.start))
    count = math.prod(getattr(space, "shape", None) or ())
    if count > MAX_VALUES:
        raise InputError(f"a space has {count:,} values, and the limit is {MAX_VALUES:,}; wrap the env to shrink it")
    is_empty = not count
    if isinstance(space, gym.spaces.MultiBinary) and not is_empty:
        return MultiBinarySpec(shape=space.shape)
    if isinstance(space, gym.spaces.MultiDiscrete) and not is_empty:
        nvec, start = space.nvec.ravel().tolist(), space.start.ravel().tolist()
        return MultiDiscreteSpec(shape=space.shape, dtype=str(space.dtype), nvec=nvec, start=start)
    if isinstance(space, gym.spaces.Box) and not is_empty:
        low, high = (
            (bound.ravel()[:1] if (bound == bound.flat[0]).all() else bound.ravel()).tolist()
            for bound in (space.low, space.high)
        )
        return BoxSpec(shape=space.shape, dtype=str(space.dtype), low=low, high=high)
    unusable[key_of(route)] = "" if is_empty else type(space).__name__
    return DiscreteSpec(n=1)


def _is_text(space: gym.Space, route: Route) -> bool:
    part = follow(space, route)
    return isinstance(part, gym.spaces.Text) or (part.dtype is not None and part.dtype.kind == "U")


def _selected(keys: list[str], asked: tuple[str, ...] | None) -> list[str]:
    """A name stands for all the keys below it too."""
    selected = []
    for name in asked or keys:
        if not (below := [key for key in keys if key == name or (asked and key.startswith(f"{name}."))]):
            hint = did_you_mean(name, keys, f"choose from {', '.join(keys)}")
            raise InputError(f"env.keys: there is no observation {name!r}; {hint}")
        selected += below
    return list(dict.fromkeys(selected))


def _model_shape(key: str, spec: LeafSpec, config: EnvConfig) -> tuple[int, ...]:
    if axes := image_axes(spec):
        return (*config.image_size, spec.count // (spec.shape[axes[0]] * spec.shape[axes[1]]))
    if spec.size > MAX_VECTOR_SIZE:
        raise InputError(
            f"observation {key!r} has {spec.size:,} values or choices, and the limit is {MAX_VECTOR_SIZE:,}; "
            "leave it out with env.keys, or wrap the env to make it smaller"
        )
    return (spec.size,)
