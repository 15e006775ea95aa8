"""Scoring a stored agent in the real env."""

import os
from pathlib import Path
from typing import Any

from dreamray.agents.agent import Agent, AgentSpec
from dreamray.agents.mppi import planning
from dreamray.agents.workers import Workers
from dreamray.config.resolve import inspect_env
from dreamray.config.run import RunConfig
from dreamray.config.sources import env_settings, presets
from dreamray.core.errors import InputError
from dreamray.core.score import Score
from dreamray.core.seeds import FIRST_TRAINING_SEED
from dreamray.core.spaces import EnvSpec, LeafSpec, leaves
from dreamray.envs.config import EnvConfig
from dreamray.envs.functions import Source, named
from dreamray.tools.video import record_video
from dreamray.training.display import Display
from dreamray.training.last_evaluation import play_agent
from dreamray.training.pools import WorkerPools


def evaluate(
    run: str | os.PathLike[str],
    episodes: int = 100,
    seed: int = 0,
    *,
    video: str | os.PathLike[str] | None = None,
    env: Source | None = None,
    workers: int = 0,
    plan: bool = False,
    quiet: bool = False,
) -> Score:
    """Play the agent of a run folder or agent file on env seeds `seed`, `seed + 1` and so on.

    `video` is an .mp4 or .gif file for the first episode. `env` is a source to play in place of the stored one.
    With `plan`, an actor-critic's agent plans each action by MPPI.
    """
    if episodes < 1:
        raise InputError(f"episodes is {episodes}; give 1 or more")
    if not 0 <= seed <= FIRST_TRAINING_SEED - episodes:
        raise InputError(
            f"seed is {seed}; give one from 0 to {FIRST_TRAINING_SEED - episodes}, below the training seeds"
        )
    if workers < 0:
        raise InputError(f"workers is {workers}; give 0 or more")
    agent = planning(Agent.load(run)) if plan else Agent.load(run)
    with named("" if env is None else env) as source:
        config = choose_env(agent, source or None, is_folder=Path(run).expanduser().is_dir())
        agent.config = agent.config.model_copy(update={"env": config})
        if video is not None:
            record_video(agent, config, seed, Path(video).expanduser())
        with WorkerPools(
            RunConfig.model_construct(
                env=config, workers=workers, dynamics=agent.config.dynamics, controller=agent.config.controller
            )
        ) as pools:
            return score_agent(agent, pools.collectors, episodes, seed, Display(quiet))


def choose_env(agent: Agent, source: str | None, is_folder: bool) -> EnvConfig:
    """The source's env or else the stored one, once it is known to be trusted and to fit the agent."""
    config = _env_to_play(agent.config.env, source, is_folder)
    facts = inspect_env(config)
    _require_playable(agent.config, facts.spec, config.id)
    return config.model_copy(update={"max_steps": facts.max_steps})


def score_agent(agent: Agent, workers: Workers, episodes: int, first_seed: int, display: Display) -> Score:
    score = play_agent(agent, workers, episodes, first_seed, display).score()
    assert score is not None  # without an allowance no episode is cut
    return score


def _require_playable(trained: AgentSpec, found: EnvSpec, name: str) -> None:
    """Logs do not know their env's bounds, and may lack some of its actions."""
    own, theirs = leaves(trained.spec.action), leaves(found.action)
    fits = (trained.spec.shapes, own.keys()) == (found.shapes, theirs.keys()) and all(
        _lies_within(part, theirs[route]) for route, part in own.items()
    )
    if not (trained.spec.describes(found) if trained.env.id else fits):
        fix = "check --env" if trained.env.id else "check --env, or import the logs with it"
        raise InputError(f"the spaces of {name} are not those that the agent was trained on; {fix}")


def _lies_within(part: LeafSpec, whole: LeafSpec) -> bool:
    if (part.shape, bool(part.choices)) != (whole.shape, bool(whole.choices)):
        return False
    groups = zip(part.starts, part.choices, whole.starts, whole.choices, strict=False)
    return all(first <= start <= start + size <= first + count for start, size, first, count in groups)


def _env_to_play(stored: EnvConfig, source: str | None, is_folder: bool) -> EnvConfig:
    if source is not None:
        given = env_settings(source)
        kwargs = stored.kwargs if given.id == stored.id and not given.kwargs else given.kwargs
        # Logs only hint at a time limit.
        limit = stored.max_steps if stored.id else given.max_steps
        changes: dict[str, Any] = {"id": given.id, "kwargs": kwargs, "max_steps": limit}
        if given.rig != stored.rig and given.id != stored.id:
            changes |= given.model_dump(include={"rig", "batch", "timeout", "retries"})
        return stored.model_copy(update=changes)
    if not stored.id:
        raise InputError("this agent was trained on logs alone; name an env for it with --env")
    # Agent files get passed around, so one must not choose what code runs.
    is_plain_id = ":" not in stored.id and not stored.kwargs
    is_preset = any((env.id, env.kwargs) == (stored.id, stored.kwargs) for env in map(env_settings, presets()))
    if not (is_folder or is_plain_id or is_preset):
        raise InputError(
            f"this agent file would run {stored.id!r} with arguments {stored.kwargs}; "
            "if you trust that, name it with --env"
        )
    return stored
