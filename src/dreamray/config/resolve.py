"""Looking at the env, and at any logs, to settle the settings that depend on them."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dreamray.agents.config import CONTROLLERS
from dreamray.agents.network import NetworkController
from dreamray.config.goals import check_goal
from dreamray.config.run import KINDS, RunConfig, settle_kinds
from dreamray.config.sources import Table, merge, presets, special_defaults, stack
from dreamray.core.errors import InputError, RunError, did_you_mean
from dreamray.core.kinds import kind_of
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

# For logs in which no episode reached a time limit.
_LEAST_DREAM_STEPS = 1000
CASES = {
    "quick rounds": "there is an env, and no observation is an image or `collect.every` is above 0",
    "categories": "some observation is a choice or a grid of whole numbers, none is an image, and there is an env",
    "plant": "there is no env, and logs of plain numbers have times, exogenous columns, a `reward` or a limit",
    "whole log": "the dynamics model is `linear` or `narx`",
    "online model": "the dynamics model is a state-space model, and there is an env",
    "images and rare updates": "`images` holds, and `collect.every` is 0",
    "images and frequent updates": "`images` holds, and `collect.every` is above 0",
    "numbers": "all observations are plain numbers, as a Box's are, and no `codec.layers` or `codec.losses` is set",
    "gradients": "`numbers` holds, and gradients pass through the dynamics model",
    "continuous actions": "no observation is an image, and some action is a Box",
    "images": "some observation is an image",
    "labelled vectors": "`codec.losses` is set, and no observation is an image",
    "quick rounds and a budget": "`quick rounds` holds, and `budget.real_steps` is set",
    "frequent updates": "`collect.every` is above 0",
    "logs": "`collect.store` is set",
    "offline": "there is no env",
    "real arena": "`controller.arena` is `real`",
}


@dataclass(frozen=True)
class EnvFacts:
    spec: EnvSpec
    max_steps: int
    target_return: float = math.inf
    resets_repeat: bool = True
    has_time_limit: bool = True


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
        declared = getattr(env, "metadata", {}).get("exogenous", ())
        patterns = config.exogenous or list(map(str, [declared] if isinstance(declared, str | int) else declared))
        spec = spec.with_exogenous(patterns, "env.exogenous")
        limit = config.max_steps or time_limit(env)
        target = threshold_of(env, limit, is_made_by_id=maker.registration is not None)
        if with_resets and spec.image_keys:
            spec = spec.with_float_images(pool.retrying(lambda: Observations(spec).misfits(_first_obs(pool))))
        # No seed makes hardware repeat itself.
        repeats = not with_resets or config.rig or pool.retrying(lambda: _resets_repeat(pool, Observations(spec)))
        return EnvFacts(spec, limit or DEFAULT_MAX_STEPS, target, repeats, bool(limit))


def resolve(settings: Table, inspect: Callable[[EnvConfig], EnvFacts] = inspect_env) -> tuple[RunConfig, EnvSpec]:
    asked = RunConfig.parse(settings)
    logs = EpisodeStore.open(asked.collect.store) if asked.collect.store else None
    if logs:
        asked = RunConfig.parse(settings := stack({"env": _view_of(logs.spec, asked.is_offline)}, settings))
    facts = _facts_of_logs(logs, asked.env) if logs and asked.is_offline else inspect(asked.env)
    if logs:
        require_same_view(logs, facts.spec, with_actions=True)
        facts = replace(facts, spec=_with_names(facts.spec, logs.spec, asked))
    own_labels = [loss.label or name for name, loss in asked.codec.losses.items() if not loss.store]
    settled = {
        "target_return": facts.target_return if asked.target_return is None else asked.target_return,
        "env": {"max_steps": facts.max_steps, "labels": list(dict.fromkeys([*asked.env.labels, *own_labels]))},
    }
    config = with_defaults(merge(settings, settled), facts.spec)
    # Before any real step is spent.
    config.finetune.require_room(config.env.step_limit)
    _check_losses(config, facts.spec, logs)
    check_goal(config, facts.spec, logs)
    for section in (config.controller, config.dynamics):
        section.check(config, facts.spec)
    if config.finetune.steps and not issubclass(CONTROLLERS.find(config.controller.kind), NetworkController):
        raise InputError(f"finetune.steps needs a controller that is a network, and {config.controller.kind} is none")
    return config, facts.spec


def with_defaults(settings: Table, spec: EnvSpec) -> RunConfig:
    """Some cases follow from other defaults, so the tables are laid again until the cases stay the same."""
    general, asked = special_defaults(), RunConfig.parse(settings)
    cases, kinds = _cases(asked, spec), {}
    if str(settings.get("controller", {}).get("arena")).lower() == "real":
        cases.add("real arena")
    for name, registry in KINDS.items():
        named = [kind_of(table.get(name)) for case, table in general.items() if case in cases]
        kinds[name] = {"kind": (kind := kind_of(settings.get(name)) or [*filter(None, named)][-1])}
        if name == "dynamics":
            model = registry.find(kind)
            cases |= {"gradients"} if "numbers" in cases and model.has_gradients else set()
            cases |= {"whole log"} if model.fits_a_timeline else set()
            cases |= {"online model"} if model.learns_online and not asked.is_offline else set()
    own = [table for name, each in KINDS.items() for table in each.find(kinds[name]["kind"]).Config.default_tables()]
    while True:
        defaults = functools.reduce(merge, [table for case, table in [*general.items(), *own] if case in cases])
        config = RunConfig.parse(merge(defaults, settle_kinds(merge(settings, kinds))))
        found = _cases(config, spec) | config.dynamics.cases(cases) | config.controller.cases(cases)
        if (found := found | (cases & {"gradients", "online model", "whole log"})) == cases:
            return config
        cases = found


def _cases(config: RunConfig, spec: EnvSpec) -> set[str]:
    has_images = bool(spec.image_keys)
    is_vector, has_categories = not (has_images or config.is_offline), bool(spec.choice_keys or spec.grid_keys)
    are_quick = is_vector or config.collect.every
    is_a_plant = spec.names.period or spec.names.exogenous or config.has_goal
    applies = {
        "always": True,
        "quick rounds": are_quick,
        "numbers": not (has_images or has_categories or config.codec.layers or config.codec.losses),
        "categories": is_vector and has_categories,
        "plant": config.is_offline and spec.is_table and is_a_plant,
        "continuous actions": not has_images and Layout.of(spec.action).continuous,
        "images": has_images,
        "labelled vectors": not has_images and config.codec.losses,
        "quick rounds and a budget": are_quick and config.budget.real_steps,
        "frequent updates": config.collect.every,
        "images and rare updates": has_images and not config.collect.every,
        "images and frequent updates": has_images and config.collect.every,
        "logs": config.collect.store,
        "offline": config.is_offline,
        "real arena": config.controller.arena == "real",
    }
    return {case for case, holds in applies.items() if holds}


def _first_obs(pool: EnvPool) -> Any:
    return pool.call(api.reset, *pool.envs(1), 0, slow=True)[0]


def _resets_repeat(pool: EnvPool, observations: Observations) -> bool:
    first, second = (observations.to_model(_first_obs(pool)) for _ in range(2))
    return all(np.array_equal(first[key], second[key]) for key in first)


def _view_of(spec: EnvSpec, with_keys: bool) -> Table:
    sizes = {"image_size": spec.shapes[spec.image_keys[0]][:2]} if spec.image_keys else {}
    keys = {"keys": list(spec.shapes)} if with_keys else {}
    return {"crop": spec.crop, "action_repeat": spec.action_repeat, **sizes, **keys}


def _with_names(spec: EnvSpec, logged: EnvSpec, asked: RunConfig) -> EnvSpec:
    """Those of the logs. An env's episodes have no times."""
    if list(spec.parts) != list(logged.parts) or not (logged.names.obs or logged.names.action or asked.is_offline):
        return spec
    changes: Table = {} if asked.is_offline else {"period": None, "is_dated": False}
    changes |= {"exogenous": spec.names.exogenous} if spec.names.exogenous else {}
    spec = spec.model_copy(update={"names": logged.names.model_copy(update=changes)})
    return spec.with_exogenous(asked.env.exogenous * asked.is_offline, "env.exogenous")


def _facts_of_logs(logs: EpisodeStore, config: EnvConfig) -> EnvFacts:
    spec = describe_spaces(to_space(logs.spec.observation), to_space(logs.spec.action), config)
    longest = max(map(len, logs))
    endings = {episode.ending for episode in logs if len(episode) == longest}
    is_limit = "truncated" in endings or all(episode.ending != "terminated" for episode in logs)
    steps = longest if is_limit else max(longest, _LEAST_DREAM_STEPS)
    return EnvFacts(spec, config.max_steps or steps * config.action_repeat)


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
