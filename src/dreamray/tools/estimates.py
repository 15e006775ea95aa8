"""What a run will cost, from a few timed updates of its own trainers."""

import math
import time
from dataclasses import dataclass, replace

from dreamray.agents.agent import Agent
from dreamray.agents.base import Cycle
from dreamray.agents.goal import Goal
from dreamray.agents.workers import Payload, Pools
from dreamray.config.run import RunConfig
from dreamray.config.stages import USUAL_EPISODES, USUAL_STEPS
from dreamray.core.job import finish
from dreamray.core.threads import core_count
from dreamray.data.stacking import stacked
from dreamray.data.store import EpisodeStore
from dreamray.data.timeline import Timeline
from dreamray.models.linear import Linear
from dreamray.training.budget import MOST_ROUND_STEPS
from dreamray.training.codes import replay_of
from dreamray.training.fit import Fit, ModelTrainer
from dreamray.training.model_fits import (
    calibrate_codec,
    codec_fit,
    codec_trainer,
    dynamics_fit,
    dynamics_trainer,
    observed,
    prepare_dynamics,
)

_SECONDS_TIMED = 0.3
# By stage: the seconds of a first cycle, and of a later one.
_Costs = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Pace:
    """Of the real env, on one worker."""

    seconds_a_step: float
    episode_steps: float  # raw


@dataclass(frozen=True)
class Estimate:
    """If every round is played, and episodes stay as long as those seen."""

    seconds: dict[str, float]
    first_round_seconds: float
    real_steps: int


def estimate(config: RunConfig, agent: Agent, store: EpisodeStore, pools: Pools, pace: Pace) -> Estimate:
    """`store` holds a few episodes, and `agent` is changed."""
    store, workers = (
        stacked(store, agent.codec.frames),
        core_count() if config.workers is None else max(1, config.workers),
    )
    calibrate_codec(agent, store, None, 0)
    replay = replay_of(agent, store.episodes)
    prepare_dynamics(agent, replay, True, 0)
    cycles = [
        Cycle(Payload(agent), replay, 0, is_first, stretch=1.0 if config.collect.every else None)
        for is_first in (True, False)
    ]
    costs = (_plant_seconds if agent.dynamics.fits_a_timeline else _seconds)(agent, config, store, pools, cycles)
    first_steps, real_steps = _real_steps(config, pace)
    every = config.collect.every * config.env.action_repeat
    restarts = sum(map(config.dynamics.restarts_in, range(1, config.rounds + 1)))
    later = real_steps / every if every else config.rounds - 1 - restarts
    seconds = {name: (1 + restarts) * first + later * each for name, (first, each) in costs.items()}
    is_scored_apart = not (config.is_offline or config.budget_covers_evaluation)
    scored = (
        (config.evaluation.episodes or min(USUAL_EPISODES, USUAL_STEPS / pace.episode_steps)) * pace.episode_steps
        if is_scored_apart
        else 0
    )
    seconds["the env"] = (real_steps + scored) * pace.seconds_a_step / (1 if every else workers)
    first_round = first_steps * pace.seconds_a_step / workers + sum(first for first, _ in costs.values())
    return Estimate({name: value for name, value in seconds.items() if value}, first_round, real_steps)


def _seconds(agent: Agent, config: RunConfig, store: EpisodeStore, pools: Pools, cycles: list[Cycle]) -> _Costs:
    codec, dynamics = codec_trainer(agent, pools), dynamics_trainer(agent, pools)
    sampler = observed(agent, store) if config.dynamics.joint else cycles[0].replay
    return {
        "encoder": _fit_seconds(
            codec, [codec_fit(agent, store, cycle) for cycle in cycles if agent.codec.learned_size]
        ),
        "dynamics model": _fit_seconds(dynamics, [dynamics_fit(agent, sampler, c, dynamics.table) for c in cycles]),
        "controller": _controller_seconds(config, agent, pools, cycles),
    }


def _plant_seconds(agent: Agent, config: RunConfig, store: EpisodeStore, pools: Pools, cycles: list[Cycle]) -> _Costs:
    assert isinstance(agent.dynamics, Linear)
    began = time.perf_counter()
    agent.dynamics.fit(Timeline.of(cycles[0].replay, agent.config.spec.names))
    fitting, aimed = time.perf_counter() - began, [replace(cycle, goal=Goal(agent)) for cycle in cycles]
    return {"dynamics model": (fitting, 0.0), "controller": _controller_seconds(config, agent, pools, aimed)}


def _real_steps(config: RunConfig, pace: Pace) -> tuple[int, int]:
    """Before the first agent, and in all."""
    if config.is_offline:
        return 0, 0
    evaluation, later, cap = config.evaluation, config.collect.later_steps, config.budget.real_steps or math.inf
    scoring = min(evaluation.selection_episodes * pace.episode_steps, evaluation.selection_steps or math.inf)
    if config.dreams_and_plays:
        scoring += evaluation.checks * evaluation.check_episodes * pace.episode_steps
    else:
        scoring += config.controller.real_steps(pace.episode_steps, config.env.action_repeat)
    collecting = (config.rounds - (not config.collect.every)) * (
        (config.budget.real_steps or MOST_ROUND_STEPS) if later is None else later
    )
    total = config.collect.steps + collecting + config.rounds * scoring + config.finetune.steps
    return int(min(config.collect.steps + scoring, cap)), int(min(total, cap))


def _fit_seconds(trainer: ModelTrainer, fits: list[Fit]) -> tuple[float, float]:
    def seconds(updates: int) -> float:
        trainer.plan(replace(fits[0], updates=updates))
        began = time.perf_counter()
        finish(trainer)
        trainer.end()
        return time.perf_counter() - began

    if not fits:
        return 0.0, 0.0
    seconds(1)  # The first loads torch's optimisers.
    overhead = seconds(1)
    updates = max(2, min(30, int(2 * _SECONDS_TIMED / overhead)))
    each = max(seconds(1 + updates) - overhead, overhead / 10) / updates
    return each * fits[0].updates, each * fits[1].updates


def _controller_seconds(config: RunConfig, agent: Agent, pools: Pools, cycles: list[Cycle]) -> tuple[float, float]:
    trainer = agent.controller.trainer(agent, pools)
    if known := trainer.seconds_a_round(cycles[0]):
        return known
    if config.controller.arena == "real":
        return 0.0, 0.0
    trainer.begin(cycles[1])
    later, began = trainer.total, time.perf_counter()
    trainer.begin(cycles[0])
    if not trainer.finished:
        trainer.update()
    each = (time.perf_counter() - began) / max(1, trainer.done)
    trainer.end()
    return each * trainer.total, each * later
