"""The return at which an env counts as solved."""

import math

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration

from dreamray.envs.rig import Rig

# Any other wrapper may change rewards or endings.
_HARMLESS_WRAPPERS = (
    Rig,
    gym.ActionWrapper,
    gym.ObservationWrapper,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.TimeLimit,
)


def threshold_of(env: gym.Env, time_limit: int | None, is_made_by_id: bool) -> float:
    """The registered one, or infinity unless the env has the time limit, arguments and rewards that it was set for."""
    if (made := env.unwrapped.spec) is None:
        return math.inf
    registered = gym.registry.get(made.id, made)
    is_as_registered = (
        time_limit == registered.max_episode_steps
        and _arguments(made) == _arguments(registered)
        and (is_made_by_id or _has_harmless_wrappers(env))
    )
    return registered.reward_threshold if is_as_registered and registered.reward_threshold is not None else math.inf


def _arguments(registration: Registration) -> dict[str, str]:
    """As text, since arrays do not compare."""
    return {name: repr(value) for name, value in registration.kwargs.items() if name != "render_mode"}


def _has_harmless_wrappers(env: gym.Env) -> bool:
    while isinstance(env, _HARMLESS_WRAPPERS):
        env = env.env
    return not isinstance(env, gym.Wrapper)
