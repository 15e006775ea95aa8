"""Calling an env by gymnasium's API, and saying so where it keeps another."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple, SupportsFloat

import gymnasium as gym
import numpy as np

from dreamray.core.errors import InputError

OLD_GYM = "that is the old gym API, so port the env to gymnasium or wrap it in shimmy's GymV21CompatibilityV0"


class Held(NamedTuple):
    obs: Any
    reward: SupportsFloat
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]
    steps: int


def require_env(made: object, what: str) -> gym.Env:
    if isinstance(made, gym.Env):
        return made
    if any(cls.__module__.partition(".")[0] == "gym" for cls in type(made).__mro__):
        raise InputError(f"{what} an env of the package gym; {OLD_GYM}")
    raise InputError(f"{what} a {type(made).__name__}; it must be one gymnasium.Env")


def reset(env: gym.Env, seed: int, options: dict[str, Any] | None = None) -> tuple[Any, Mapping[str, Any]]:
    try:
        answer = env.reset(seed=seed, options=copy.deepcopy(options)) if options else env.reset(seed=seed)
    except TypeError as error:
        if "reset() got an unexpected keyword" in str(error):
            raise InputError(f"the env's reset must take seed and options, and does not; {OLD_GYM}") from error
        raise
    if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Mapping)):
        raise InputError(f"the env's reset does not return an observation and an info dict; {OLD_GYM}")
    return answer


def has_only_plain_wrappers(env: gym.Env) -> bool:
    """Any other wrapper must see every step's observation."""
    while isinstance(env, gym.wrappers.OrderEnforcing | gym.wrappers.TimeLimit):
        env = env.env
    return not isinstance(env, gym.Wrapper)


def hold(env: Any, action: Any, times: int) -> Held:
    """Repeat an action, and sum its rewards. Each step gets a copy, since an env may change its action in place."""
    if getattr(env, "can_hold", False):
        return env.hold(action, times)
    total = 0.0
    for played in range(1, times + 1):
        try:
            obs, reward, terminated, truncated, info = env.step(action if played == times else copy.deepcopy(action))
        except ValueError as error:
            # Here, or in a wrapper.
            if "(expected 5, got 4)" in str(error):
                raise InputError(f"the env's step returns four values, with one done; {OLD_GYM}") from error
            raise
        total += np.asarray(reward).item()
        if terminated or truncated:
            break
    return Held(obs, total, terminated, truncated, info, played)
