"""The score that a run reports for the agent that it hands over."""

import math
from collections.abc import Sequence

import numpy as np

from dreamray.agents.agent import Agent
from dreamray.agents.tasks import dream_returns
from dreamray.agents.workers import Payload, Workers
from dreamray.config.stages import USUAL_EPISODES, USUAL_STEPS
from dreamray.core.score import Score
from dreamray.core.seeds import FIRST_TRAINING_SEED, derive_seed
from dreamray.training.budget import Budget
from dreamray.training.checkpoint import RunState
from dreamray.training.collector import Collector
from dreamray.training.display import Display
from dreamray.training.pools import WorkerPools
from dreamray.training.records import Progress


def play_agent(
    agent: Agent,
    workers: Workers,
    episodes: int,
    first_seed: int,
    display: Display,
    allowance: int | None = None,
    enough: int | None = None,
) -> Collector:
    workers.broadcast(Payload(agent))
    play = Collector(
        workers, agent.config.env, lambda number: first_seed + number, episodes, allowance=allowance, enough=enough
    )
    display.run("evaluate", play)
    return play


def first_seed(progress: Progress) -> int:
    """A rig's episodes are all stored, so one that has been scored must not be used for that in a later round."""
    labels = [progress.best_round] if progress.config.env.rig else []
    return derive_seed(progress.config.seed, "evaluation", *labels) % (FIRST_TRAINING_SEED // 2)


def estimated_returns(progress: Progress, agent: Agent, seeds: Sequence[int]) -> np.ndarray:
    """Of whole dreams. Where there is an estimate, its two ends take their place, since it knows better."""
    if found := progress.estimate:
        return np.array([found.low, found.high]) * int(agent.episode_steps)
    return dream_returns(agent, seeds)


def evaluate_last(state: RunState, pools: WorkerPools) -> Score:
    """Unless the run has the score that its settings ask for."""
    progress, config, budget = state.progress, state.progress.config, Budget(state.progress)
    episodes, enough = (
        (config.evaluation.episodes, None) if config.evaluation.episodes else (USUAL_EPISODES, USUAL_STEPS)
    )
    if (score := progress.final_score) is not None:
        is_full = (score.episodes == episodes or progress.evaluation_steps >= (enough or math.inf)) and not (
            progress.reused_episodes or progress.lacks_real_score
        )
        if is_full or (budget.covers_evaluation and not progress.lacks_real_score):
            return score
    state.begin("evaluate")
    agent, seed, score = Agent.load(state.folder.agent), first_seed(progress), None
    progress.reused_episodes = progress.evaluation_steps = 0
    if budget.covers_evaluation:
        score = _within_budget(state, pools, agent, budget.for_evaluation)
    elif not config.is_offline:
        with state.outside_the_budget():
            play = play_agent(agent, pools.collectors, episodes, seed, state.display, enough=enough)
        score, progress.evaluation_steps = play.score(), play.real_steps
    progress.lacks_real_score = score is None and not config.is_offline
    progress.final_score = score or Score.of(estimated_returns(progress, agent, range(seed, seed + episodes)))
    state.save()
    return progress.final_score


def _within_budget(state: RunState, pools: WorkerPools, agent: Agent, allowance: int) -> Score | None:
    """The episodes that chose the agent flatter it a little, so they count only where the new ones are fewer."""
    progress, fresh = state.progress, None
    if allowance:
        play = play_agent(agent, pools.collectors, USUAL_EPISODES, first_seed(progress), state.display, allowance)
        fresh, progress.evaluation_steps = play.score(), play.real_steps
        progress.real_steps += play.real_steps
    chosen_on = None if progress.is_finetuned else progress.kept.selection
    if chosen_on is None or (fresh and fresh.episodes >= chosen_on.episodes):
        return fresh
    progress.reused_episodes = chosen_on.episodes
    return fresh.pooled(chosen_on) if fresh else chosen_on
