"""Looking at the env, and at any logs, to settle the settings that depend on them."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dreamray.config.run import RunConfig, settle_kinds
from dreamray.config.sources import Table, merge, presets, special_defaults, stack
from dreamray.core.errors import InputError, RunError, did_you_mean
from dreamray.core.layout import Layout
from dreamray.core.spaces import EnvSpec
from dreamray.data.offline import require_same_view
from dreamray.data.store import EpisodeStore
from dreamray.envs import api
from dreamray.envs.config import DEFAULT_MAX_STEPS, EnvConfig
from dreamray.envs.making import EnvMaker, UnknownEnvError, time_limit
from dreamray.envs.observations import Observations
from dreamray.envs.pool import EnvPool
from dreamray.envs.spaces import describe_spaces, to_space
from dreamray.envs.targets import threshold_of
from dreamray.models.encoders.supervision import labelled_sides
from dreamray.models.kinds import dynamics_class, import_plugin

# For logs in which no episode reached a time limit.
_LEAST_DREAM_STEPS = 1000
_LONG_EPISODE_STEPS = 900
_QUICK_FRAMES_A_SECOND, _QUICK_REPEAT = 50, 4


@dataclass(frozen=True)
class EnvFacts:
    spec: EnvSpec
    max_steps: int
    target_return: float = math.inf
    declared_limit: int | None = None
    resets_repeat: bool = True
    frames_a_second: float = 0

    @property
    def has_quick_images(self) -> bool:
        is_steered = self.spec.image_keys and Layout.of(self.spec.action).continuous
        return bool(is_steered) and self.frames_a_second >= _QUICK_FRAMES_A_SECOND


def inspect_env(config: EnvConfig, with_resets: bool = False) -> EnvFacts:
    """Build the env once, in this process. It is never stepped, since real steps may be dear."""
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
        if missing := [name for name in ("observation_space", "action_space") if not hasattr(env, name)]:
            raise InputError(f"{config.id} has no {missing[0]}; set it in the env's __init__")
        spec = describe_spaces(env.observation_space, env.action_space, config)
        limit = config.max_steps or time_limit(env)
        target = threshold_of(env, limit, is_made_by_id=maker.registration is not None)
        if with_resets and spec.image_keys:
            spec = spec.with_float_images(pool.retrying(lambda: Observations(spec).misfits(_first_obs(pool))))
        # No seed makes hardware repeat itself.
        repeats = not with_resets or config.rig or pool.retrying(lambda: _resets_repeat(pool, Observations(spec)))
        pace = env.metadata.get("render_fps") or 0
        return EnvFacts(spec, limit or DEFAULT_MAX_STEPS, target, limit, repeats, pace)


def resolve(settings: Table, inspect: Callable[[EnvConfig], EnvFacts] = inspect_env) -> tuple[RunConfig, EnvSpec]:
    asked = RunConfig.parse(settings)
    import_plugin(asked.dynamics.kind)
    dynamics_class(asked.dynamics.kind)
    logs = EpisodeStore.open(asked.collect.store) if asked.collect.store else None
    if logs:
        asked = RunConfig.parse(settings := stack({"env": _view_of(logs.spec, asked.is_offline)}, settings))
    facts = _facts_of_logs(logs, asked.env) if logs and asked.is_offline else inspect(asked.env)
    if logs:
        require_same_view(logs, facts.spec, with_actions=True)
    if facts.has_quick_images and "action_repeat" not in asked.env.model_fields_set:
        settings = stack({"env": {"action_repeat": _QUICK_REPEAT}}, settings)
        facts = replace(facts, spec=facts.spec.model_copy(update={"action_repeat": _QUICK_REPEAT}))
    own_labels = [loss.label or name for name, loss in asked.codec.losses.items() if not loss.store]
    settled = {
        "target_return": facts.target_return if asked.target_return is None else asked.target_return,
        "env": {"max_steps": facts.max_steps, "labels": list(dict.fromkeys([*asked.env.labels, *own_labels]))},
    }
    config = RunConfig.parse(stack(*_defaults_for(asked, facts), merge(settle_kinds(settings), settled)))
    # Before any real step is spent.
    config.finetune.require_room(config.env.step_limit)
    _check_losses(config, facts.spec, logs)
    _check_kinds(config, facts.spec)
    if config.controller.kind == "rllib":
        from dreamray.platform.rllib_config import algorithm_config

        algorithm_config(config.controller)
    return config, facts.spec


def _first_obs(pool: EnvPool) -> Any:
    return pool.call(api.reset, *pool.envs(1), 0, slow=True)[0]


def _resets_repeat(pool: EnvPool, observations: Observations) -> bool:
    first, second = (observations.to_model(_first_obs(pool)) for _ in range(2))
    return all(np.array_equal(first[key], second[key]) for key in first)


def _view_of(spec: EnvSpec, with_keys: bool) -> Table:
    sizes = {"image_size": spec.shapes[spec.image_keys[0]][:2]} if spec.image_keys else {}
    keys = {"keys": list(spec.shapes)} if with_keys else {}
    return {"crop": spec.crop, "action_repeat": spec.action_repeat, **sizes, **keys}


def _facts_of_logs(logs: EpisodeStore, config: EnvConfig) -> EnvFacts:
    spec = describe_spaces(to_space(logs.spec.observation), to_space(logs.spec.action), config)
    longest = max(map(len, logs))
    endings = {episode.ending for episode in logs if len(episode) == longest}
    is_limit = "truncated" in endings or all(episode.ending != "terminated" for episode in logs)
    steps = longest if is_limit else max(longest, _LEAST_DREAM_STEPS)
    return EnvFacts(spec, config.max_steps or steps * config.action_repeat)


def _defaults_for(asked: RunConfig, facts: EnvFacts) -> list[Table]:
    controller, dynamics, has_images = asked.controller, asked.dynamics, bool(facts.spec.image_keys)
    is_e2c = dynamics.kind == "e2c"
    is_continuous = not has_images and bool(Layout.of(facts.spec.action).continuous)
    is_open = not (has_images or asked.budget.real_steps or asked.is_offline)
    applies = {
        "images": has_images,
        "continuous_control": is_continuous,
        "long_continuous_control": is_continuous and (facts.declared_limit or 0) >= _LONG_EPISODE_STEPS,
        "open_ended": is_open and "rounds" not in asked.model_fields_set and controller.kind == "actor_critic",
        "open_ended_collecting": is_open and "steps" not in asked.collect.model_fields_set,
        "labelled_vectors": not has_images and bool(asked.codec.losses),
        "quick_images": facts.has_quick_images,
        "world_machine": asked.dynamics.kind == "world_machine",
        "world_machine_on_images": asked.dynamics.kind == "world_machine" and has_images,
        "e2c": is_e2c,
        "e2c_on_images": is_e2c and has_images,
        "e2c_fitted_afterwards": is_e2c and has_images and "joint" in dynamics.model_fields_set and not dynamics.joint,
        "e2c_as_published": is_e2c and getattr(dynamics, "loss", None) == "published",
        "with_logs": bool(asked.collect.store),
        "offline": asked.is_offline,
        "real_arena": controller.arena == "real",
    }
    if controller.kind == "rllib":
        applies |= {controller.algorithm: True, f"{controller.algorithm}_in_the_real_arena": applies["real_arena"]}
    chosen = {"dynamics": {"kind": asked.dynamics.kind}, "controller": {"kind": controller.kind}}
    return [settle_kinds(stack(table, chosen)) for case, table in special_defaults().items() if applies.get(case)]


def _check_kinds(config: RunConfig, spec: EnvSpec) -> None:
    chosen = [key for key, part in spec.learned_parts.items() if part.choices]
    if config.controller.kind == "ilqr" and Layout.of(spec.action).choices:
        raise InputError("controller.kind=ilqr follows slopes, which discrete actions lack; use actor_critic or cma")
    if config.controller.kind == "ilqr" and chosen:
        raise InputError(f"controller.kind=ilqr follows slopes, and {chosen[0]!r} is discrete; use actor_critic or cma")
    if chosen and not dynamics_class(config.dynamics.kind).takes_choices:
        raise InputError(
            f"dynamics.kind={config.dynamics.kind} is linear in z, and observation {chosen[0]!r} is discrete; "
            "use mdn_rnn, or leave it out with env.keys"
        )
    if getattr(config.dynamics, "loss", None) == "published" and not (config.dynamics.joint and spec.all_images):
        raise InputError("dynamics.loss=published trains an encoder of images; it needs only those, and dynamics.joint")


def _check_losses(config: RunConfig, spec: EnvSpec, logs: EpisodeStore | None) -> None:
    vectors = [key for key, part in spec.learned_parts.items() if len(spec.shapes[key]) == 1 and not part.choices]
    learned = config.codec.code_size * (len(spec.image_keys) + len(vectors) * bool(config.codec.layers))
    for name, loss in config.codec.losses.items():
        if learned < (needed := np.size(loss.centres[0]) if loss.centres else 1):
            raise InputError(
                f"codec.losses.{name} needs {needed} learned number(s) in z, and there are {learned}; "
                "raise codec.code_size, or give Box observations codec.layers"
            )
        if store := EpisodeStore.open(loss.store) if loss.store else logs if config.is_offline else None:
            require_same_view(store, spec, with_actions=False)
            labelled_sides(name, loss, store)
