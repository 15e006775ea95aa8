"""Putting a round's training of C together: its learner, the workers that it runs on, and its guard."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.starts import training_starts
from dreamray.agents.tasks import Played, RealTask, score_population
from dreamray.agents.workers import Payload, Workers
from dreamray.core.seeds import training_seed
from dreamray.core.trainer import ControllerLearner
from dreamray.data.store import EpisodeStore
from dreamray.models.curiosity import Curiosity
from dreamray.training.budget import Budget
from dreamray.training.evolve import Evolution
from dreamray.training.goals import Openings, best_rewarded_code
from dreamray.training.pools import WorkerPools
from dreamray.training.reinforce import Reinforcement
from dreamray.training.validation import Validation


@dataclass(frozen=True)
class ControllerStage:
    agent: Agent
    store: EpisodeStore
    codes: EpisodeStore
    pools: WorkerPools
    budget: Budget
    seed: int

    def look_at_resets(self, say: Callable[[str], None]) -> None:
        """Start dreams where scored episodes start, and give a planner its goal."""
        agent, config, opened = self.agent, self.budget.progress.config, {}
        if not config.is_offline:
            seeds = [training_seed(self.seed, "reset", number) for number in range(config.env.batch)]
            self.pools.collectors.broadcast(Payload(agent))
            [opened] = self.pools.collectors.map([Openings(seeds)])
            agent.first_codes = opened["obs"]
        if agent.goal is not None:
            agent.goal.copy_(opened["goal"][0] if "goal" in opened else best_rewarded_code(self.codes))
            if "goal" not in opened:
                say("no info['goal'] was given, so the planner's own goal is the observation after the highest reward")

    @contextlib.contextmanager
    def open(
        self, carried: dict[str, Tensor], curiosity: Curiosity | None
    ) -> Iterator[tuple[ControllerLearner, Validation]]:
        config, pools, allowance = self.agent.config.controller, self.pools, self.budget.before_selection
        starts = training_starts(self.agent, self.codes, np.random.default_rng(self.seed))
        payload = Payload(self.agent, starts if config.arena == "dream" else None, curiosity)
        with contextlib.ExitStack() as closing:
            learner: ControllerLearner
            if config.kind == "rllib":
                # Its runners hold the CPUs, and keep the temperature that they began the round with.
                players, dreamers = pools.here, None
                learner = closing.enter_context(pools.rllib(payload, carried, allowance, self.seed))
            else:
                players, dreamers = pools.collectors, pools.dreamers if config.arena == "dream" else pools.collectors
                if config.kind == "cma":
                    learner = Evolution(payload, self.codes, dreamers, allowance, self.seed)
                else:
                    learner = Reinforcement(payload, carried, dreamers, self.seed)
            if players is not dreamers:
                players.broadcast(Payload(self.agent))
            check = partial(self._check, players)
            yield (
                learner,
                Validation(learner, payload, dreamers, check, self.budget.checks, self.budget.last_check_start),
            )

    def _check(self, players: Workers, weights: Tensor) -> Played:
        config = self.budget.progress.config
        seeds = [training_seed(self.seed, "check", episode) for episode in range(config.evaluation.check_episodes)]
        rows = min(config.env.batch, math.ceil(len(seeds) / 2))
        played = score_population(players, partial(RealTask, record=True), rows, weights.numpy()[None], seeds)
        self.store.add(played.episodes)
        return played._replace(returns=played.returns[0])
