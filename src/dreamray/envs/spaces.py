"""Between gymnasium's spaces and the stored description of an env."""

import math

import gymnasium as gym
import numpy as np

from dreamray.core.errors import InputError, did_you_mean
from dreamray.core.spaces import ONLY_KEY, BoxSpec, DiscreteSpec, EnvSpec, SpaceSpec
from dreamray.envs.config import EnvConfig

MAX_VECTOR_SIZE = 20_000
MAX_ACTION_SIZE = 4096
_MIN_IMAGE_SIDE = 16
_MAX_IMAGE_CHANNELS = 64


def describe_env(env: gym.Env, config: EnvConfig) -> EnvSpec:
    space = env.observation_space
    parts = dict(space.spaces) if isinstance(space, gym.spaces.Dict) else {ONLY_KEY: space}
    specs = {key: spec for key, part in parts.items() if (spec := _describe(part))}
    shapes = {}
    for key in config.keys or parts:
        if key not in parts:
            hint = did_you_mean(key, parts, f"choose from {', '.join(parts)}")
            raise InputError(f"env.keys: {config.id} has no observation {key!r}; {hint}")
        if key not in specs:
            fix = "leave it out of env.keys" if specs else "wrap the env in FlattenObservation"
            raise InputError(
                f"observation {key!r} of {config.id} is a {type(parts[key]).__name__}, not a Box or Discrete; {fix}"
            )
        shapes[key] = _model_shape(key, specs[key], config)
    action = _describe(env.action_space)
    if action is None or action.size > MAX_ACTION_SIZE:
        raise InputError(
            f"the actions of {config.id} are a {type(env.action_space).__name__}; wrap the env so that they "
            f"are a Box or Discrete of size {MAX_ACTION_SIZE} at most"
        )
    return EnvSpec(observation=specs, is_dict=isinstance(space, gym.spaces.Dict), action=action, shapes=shapes)


def image_axes(spec: SpaceSpec) -> tuple[int, int] | None:
    """The axes of height and width, if this is an image. All other axes count as channels."""
    if not isinstance(spec, BoxSpec) or not all(map(math.isfinite, spec.low + spec.high)):
        return None
    for first in reversed(range(len(spec.shape) - 1)):
        height, width = spec.shape[first : first + 2]
        if min(height, width) >= _MIN_IMAGE_SIDE and spec.size <= height * width * _MAX_IMAGE_CHANNELS:
            return first, first + 1
    return None


def bounds(spec: BoxSpec) -> tuple[np.ndarray, np.ndarray]:
    low, high = (np.broadcast_to(np.array(bound, spec.dtype), spec.size) for bound in (spec.low, spec.high))
    return low.reshape(spec.shape), high.reshape(spec.shape)


def to_space(spec: SpaceSpec) -> gym.Space:
    if isinstance(spec, DiscreteSpec):
        return gym.spaces.Discrete(spec.size, start=spec.start)
    low, high = bounds(spec)
    return gym.spaces.Box(low.copy(), high.copy(), spec.shape, np.dtype(spec.dtype).type)


def observation_space(spec: EnvSpec) -> gym.Space:
    spaces = {key: to_space(part) for key, part in spec.observation.items()}
    return gym.spaces.Dict(spaces) if spec.is_dict else spaces[ONLY_KEY]


def _describe(space: gym.Space) -> SpaceSpec | None:
    if isinstance(space, gym.spaces.Discrete):
        return DiscreteSpec(size=int(space.n), start=int(space.start))
    if not isinstance(space, gym.spaces.Box) or space.low.size == 0:
        return None
    low, high = (
        (bound.ravel()[:1] if (bound == bound.flat[0]).all() else bound.ravel()).tolist()
        for bound in (space.low, space.high)
    )
    return BoxSpec(shape=space.shape, dtype=str(space.dtype), low=low, high=high)


def _model_shape(key: str, spec: SpaceSpec, config: EnvConfig) -> tuple[int, ...]:
    if isinstance(spec, BoxSpec) and (axes := image_axes(spec)):
        return (*config.image_size, spec.size // (spec.shape[axes[0]] * spec.shape[axes[1]]))
    if spec.size > MAX_VECTOR_SIZE:
        raise InputError(
            f"observation {key!r} has {spec.size:,} values and the limit for a vector is {MAX_VECTOR_SIZE:,}; "
            "if it is an image, give its Box finite bounds"
        )
    return (spec.size,)
