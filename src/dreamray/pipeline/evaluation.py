"""Scoring a stored agent in the real env."""

import os
from pathlib import Path

from dreamray.agents.bundle import Bundle
from dreamray.core.errors import InputError
from dreamray.core.seeds import FIRST_TRAINING_SEED
from dreamray.envs.config import EnvConfig
from dreamray.pipeline.config import RunConfig
from dreamray.pipeline.crew import Crew
from dreamray.pipeline.display import Display
from dreamray.pipeline.resolve import inspect_env
from dreamray.pipeline.sources import anchor_env, presets, read_source
from dreamray.pipeline.video import record_video
from dreamray.training.play import Play, Score
from dreamray.training.workers import Shipment, Workers


def evaluate(
    run: str | os.PathLike[str],
    episodes: int = 100,
    seed: int = 0,
    *,
    video: str | os.PathLike[str] | None = None,
    env: str | None = None,
    workers: int = 0,
    quiet: bool = False,
) -> Score:
    """Play the agent of a run folder or agent file on env seeds `seed`, `seed + 1` and so on.

    `video` is an .mp4 or .gif file for the first episode. `env` is a source to play in place of the stored one.
    """
    if episodes < 1:
        raise InputError(f"episodes is {episodes}; give 1 or more")
    if not 0 <= seed <= FIRST_TRAINING_SEED - episodes:
        raise InputError(
            f"seed is {seed}; give one from 0 to {FIRST_TRAINING_SEED - episodes}, below the training seeds"
        )
    if workers < 0:
        raise InputError(f"workers is {workers}; give 0 or more")
    bundle = Bundle.load(run)
    config = _env_to_play(bundle.blueprint.env, env, is_folder=Path(run).expanduser().is_dir())
    if inspect_env(config).spec != bundle.blueprint.spec:
        raise InputError(f"the spaces of {config.id} are not those that the agent was trained on; check --env")
    if video is not None:
        record_video(bundle, config, seed, Path(video).expanduser())
    with Crew(RunConfig.model_construct(env=config, workers=workers)) as crew:
        return score_agent(bundle, crew.collectors, episodes, seed, Display(quiet))


def score_agent(bundle: Bundle, workers: Workers, episodes: int, first_seed: int, display: Display) -> Score:
    workers.broadcast(Shipment(bundle))
    play = Play(workers, bundle.blueprint.env, lambda number: first_seed + number, episodes)
    display.run("evaluate", play)
    score = play.score()
    assert score is not None  # without an allowance no episode is cut
    return score


def _env_to_play(stored: EnvConfig, source: str | None, is_folder: bool) -> EnvConfig:
    if source is not None:
        named = _env_of(source)
        same_env = named.id == stored.id and not named.kwargs
        return stored.model_copy(update={"id": named.id, "kwargs": stored.kwargs if same_env else named.kwargs})
    # Agent files get passed around, so one must not choose what code runs.
    is_plain_id = ":" not in stored.id and not stored.kwargs
    is_preset = any((env.id, env.kwargs) == (stored.id, stored.kwargs) for env in map(_env_of, presets()))
    if not (is_folder or is_plain_id or is_preset):
        raise InputError(
            f"this agent file would run {stored.id!r} with arguments {stored.kwargs}; "
            "if you trust that, name it with --env"
        )
    return stored


def _env_of(source: str) -> EnvConfig:
    return RunConfig.parse(anchor_env(read_source(source)[1], Path())).env
