"""Looking at the env to settle the settings that depend on it."""

import contextlib
import functools
import math
from dataclasses import dataclass

from dreamray.core.errors import InputError, RunError, did_you_mean
from dreamray.core.spaces import BoxSpec, EnvSpec
from dreamray.envs.config import DEFAULT_MAX_STEPS, EnvConfig
from dreamray.envs.making import EnvMaker, UnknownEnvError
from dreamray.envs.pool import EnvPool
from dreamray.envs.spaces import describe_env
from dreamray.pipeline.config import RunConfig
from dreamray.pipeline.sources import Table, merge, presets, special_defaults


@dataclass(frozen=True)
class EnvFacts:
    spec: EnvSpec
    max_steps: int
    target_return: float


def inspect_env(config: EnvConfig) -> EnvFacts:
    """Build the env once, in this process."""
    try:
        maker = EnvMaker.find(config)
    except UnknownEnvError as error:
        hint = did_you_mean(config.id, presets(), "")
        if not hint or "-v" in config.id:
            raise
        raise InputError(f"unknown preset {config.id!r}; {hint}") from error
    with contextlib.closing(EnvPool(maker)) as pool:
        try:
            [env] = pool.retrying(lambda: pool.envs(1))
        except RunError as error:
            raise InputError(f"cannot make the env: {error}; check env.id and env.kwargs") from error
        declared_limit = env.spec.max_episode_steps if env.spec else None
        threshold = env.spec.reward_threshold if env.spec else None
        return EnvFacts(
            spec=describe_env(env, config),
            max_steps=config.max_steps or declared_limit or DEFAULT_MAX_STEPS,
            target_return=math.inf if threshold is None else threshold,
        )


def resolve(settings: Table) -> tuple[RunConfig, EnvSpec]:
    asked = RunConfig.parse(settings)
    facts = inspect_env(asked.env)
    target = facts.target_return if asked.target_return is None else asked.target_return
    settings = merge(settings, {"target_return": target, "env": {"max_steps": facts.max_steps}})
    applies = {
        "images": bool(facts.spec.image_keys),
        "continuous_control": not facts.spec.image_keys and isinstance(facts.spec.action, BoxSpec),
        "real_arena": asked.controller.arena == "real",
    }
    layers = [defaults for case, defaults in special_defaults().items() if applies[case]]
    return RunConfig.parse(functools.reduce(merge, [*layers, settings])), facts.spec
