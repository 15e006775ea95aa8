"""What a run will cost, from a few timed steps of its own learners."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from dreamray.agents.agent import Agent
from dreamray.agents.config import ActorCriticConfig, CmaConfig, IlqrConfig
from dreamray.agents.tasks import DreamTask
from dreamray.agents.workers import Payload, Workers
from dreamray.config.run import RunConfig
from dreamray.config.stages import USUAL_EPISODES
from dreamray.core.threads import core_count
from dreamray.core.trainer import finish
from dreamray.data.stacking import stacked
from dreamray.data.store import EpisodeStore
from dreamray.training.codes import Encoding
from dreamray.training.fit import ModelFit
from dreamray.training.reinforce import Reinforcement
from dreamray.training.world_model import codec_fit, dynamics_fit, prepare_dynamics

_SECONDS_TIMED = 0.3
_DREAM_STEPS_TIMED = 8
# RLlib's own work for each step outweighs the dream's. From benchmarks/rllib_speed.py and whole runs.
_RLLIB_STEPS_A_SECOND = {"ppo": 5000, "appo": 5000, "sac": 400}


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


def estimate(config: RunConfig, agent: Agent, store: EpisodeStore, here: Workers, pace: Pace, cache: Path) -> Estimate:
    """`store` holds a few episodes, and `bundle` is changed."""
    codec, dynamics, workers = config.codec, config.dynamics, config.workers
    workers = core_count() if workers is None else max(1, workers)
    store = stacked(store, agent.codec.frames)
    a_codec_update = _an_update(codec_fit(agent, store, here, True, 0))
    a_codec_update *= 1 + sum(loss.batch for loss in codec.losses.values()) / codec.batch / 2  # they skip the decoder
    encoding = Encoding(agent, store.shards, here, cache)
    finish(encoding)
    prepare_dynamics(agent, encoding.codes, True, 0)
    a_dynamics_update = _an_update(dynamics_fit(agent, store if dynamics.joint else encoding.codes, here, True, 0))
    a_controller_step, controller_steps, in_the_real_arena = _controller(agent, here, workers, pace)
    evaluation, rounds = config.evaluation, []
    checks = evaluation.checks * evaluation.check_episodes * config.is_guarded
    for later in (False, True):
        collected = config.collect.later_steps if later else config.collect.steps
        steps = collected + (evaluation.selection_episodes + checks) * pace.episode_steps + in_the_real_arena
        rounds.append(
            {
                "real steps": 0 if config.is_offline else steps,
                "V": a_codec_update * (codec.later_updates if later else codec.updates),
                "M": a_dynamics_update * (dynamics.later_updates if later else dynamics.updates),
                "C": a_controller_step * controller_steps[later],
            }
        )
    restarts = sum(map(dynamics.restarts_in, range(1, config.rounds + 1)))
    firsts = {name: 1 + restarts * (name in ("M", "C")) for name in rounds[0]}
    seconds = {
        name: count * rounds[0][name] + (config.rounds - count) * rounds[1][name] for name, count in firsts.items()
    }
    real_steps = int(min(seconds.pop("real steps") + config.finetune.steps, config.budget.real_steps or math.inf))
    is_scored_apart = not (config.is_offline or config.budget_covers_evaluation)
    scored = is_scored_apart * (evaluation.episodes or USUAL_EPISODES) * pace.episode_steps
    seconds["the env"] = (real_steps + scored) * pace.seconds_a_step / workers
    first = min(rounds[0].pop("real steps"), real_steps) * pace.seconds_a_step / workers + sum(rounds[0].values())
    return Estimate({name: value for name, value in seconds.items() if value}, first, real_steps)


def _an_update(fit: ModelFit | None) -> float:
    def seconds(updates: int) -> float:
        assert fit is not None
        fit.total = fit.done + updates
        return _timed(partial(finish, fit))

    if fit is None:
        return 0.0
    seconds(1)  # the first loads torch's optimisers
    overhead = seconds(1)
    updates = max(2, min(30, int(2 * _SECONDS_TIMED / overhead)))
    return max(seconds(1 + updates) - overhead, overhead / 10) / updates


def _controller(agent: Agent, here: Workers, workers: int, pace: Pace) -> tuple[float, tuple[int, int], float]:
    """The seconds of a step, the steps of the first and of a later round, and a round's real steps."""
    config, env = agent.config.controller, agent.config.env
    if isinstance(config, ActorCriticConfig):
        once = config.model_copy(update={"iterations": 2, "learners": 1})
        agent.config = agent.config.model_copy(update={"controller": once})
        seconds = _timed(Reinforcement(Payload(agent), {}, here, 0).step) / once.iterations
        return seconds * math.ceil(config.learners / workers), (config.iterations, config.later_iterations), 0
    if isinstance(config, CmaConfig):
        rows, generations = config.population * config.episodes, (config.generations, config.generations)
        if config.arena == "real":
            return 0.0, generations, config.generations * rows * pace.episode_steps
        at_once = min(rows, config.task_rows)
        here.broadcast(Payload(agent))
        task = DreamTask(range(at_once), np.zeros((1, len(agent.controller.weights)), np.float32), _DREAM_STEPS_TIMED)
        a_task = _timed(lambda: list(here.map([task]))) * agent.training_horizon / _DREAM_STEPS_TIMED
        return a_task * math.ceil(rows / at_once / workers), generations, 0
    if isinstance(config, IlqrConfig):
        return 0.0, (0, 0), 0
    real_steps = config.steps * env.action_repeat * (config.arena == "real")
    return 1 / _RLLIB_STEPS_A_SECOND[config.algorithm], (config.steps, config.steps), real_steps


def _timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
