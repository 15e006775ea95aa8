"""Looking at the env to settle the settings that depend on it."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

from dreamray.core.errors import InputError, RunError, did_you_mean
from dreamray.core.spaces import BoxSpec, EnvSpec
from dreamray.envs.config import DEFAULT_MAX_STEPS, EnvConfig
from dreamray.envs.making import EnvMaker, UnknownEnvError
from dreamray.envs.pool import EnvPool
from dreamray.envs.spaces import describe_env
from dreamray.pipeline.config import RunConfig, settle_kinds
from dreamray.pipeline.sources import Table, merge, presets, special_defaults, stack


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


def resolve(settings: Table, inspect: Callable[[EnvConfig], EnvFacts] = inspect_env) -> tuple[RunConfig, EnvSpec]:
    asked = RunConfig.parse(settings)
    facts, controller = inspect(asked.env), asked.controller
    target = facts.target_return if asked.target_return is None else asked.target_return
    settings = merge(settle_kinds(settings), {"target_return": target, "env": {"max_steps": facts.max_steps}})
    applies = {
        "images": bool(facts.spec.image_keys),
        "continuous_control": not facts.spec.image_keys and isinstance(facts.spec.action, BoxSpec),
        "world_machine": asked.dynamics.kind == "world_machine",
        "world_machine_on_images": asked.dynamics.kind == "world_machine" and bool(facts.spec.image_keys),
        "real_arena": controller.arena == "real",
    }
    if controller.kind == "rllib":
        applies |= {controller.algorithm: True, f"{controller.algorithm}_in_the_real_arena": applies["real_arena"]}
    chosen = {"dynamics": {"kind": asked.dynamics.kind}, "controller": {"kind": controller.kind}}
    cases = [defaults for case, defaults in special_defaults().items() if applies.get(case)]
    layers = [settle_kinds(stack(defaults, chosen)) for defaults in cases]
    config = RunConfig.parse(stack(*layers, settings))
    if config.controller.kind == "rllib":
        from dreamray.platform.rllib_config import algorithm_config

        algorithm_config(config.controller)  # before any real step is spent
    return config, facts.spec
