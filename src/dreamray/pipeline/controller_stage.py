"""Putting a round's training of C together: its learner, the workers that it runs on, and its guard."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from dreamray.agents.bundle import Bundle
from dreamray.core.seeds import training_seed
from dreamray.data.store import EpisodeStore
from dreamray.models.curiosity import Curiosity
from dreamray.pipeline.budget import Budget
from dreamray.pipeline.crew import Crew
from dreamray.training.evolve import Evolution
from dreamray.training.goals import Openings, best_rewarded_code
from dreamray.training.guard import Guard
from dreamray.training.learner import ControllerLearner
from dreamray.training.reinforce import Reinforcement
from dreamray.training.starts import training_starts
from dreamray.training.tasks import Played, RealTask, score_population
from dreamray.training.workers import Shipment, Workers


@dataclass(frozen=True)
class ControllerStage:
    bundle: Bundle
    store: EpisodeStore
    codes: EpisodeStore
    crew: Crew
    budget: Budget
    seed: int

    def look_at_resets(self, say: Callable[[str], None]) -> None:
        """Start dreams where scored episodes start, and give a planner its goal."""
        bundle, config, opened = self.bundle, self.budget.progress.config, {}
        if not config.is_offline:
            seeds = [training_seed(self.seed, "reset", number) for number in range(config.env.batch)]
            self.crew.collectors.broadcast(Shipment(bundle))
            [opened] = self.crew.collectors.map([Openings(seeds)])
            bundle.first_codes = opened["obs"]
        if bundle.goal is not None:
            bundle.goal.copy_(opened["goal"][0] if "goal" in opened else best_rewarded_code(self.codes))
            if "goal" not in opened:
                say("no info['goal'] was given, so the planner's own goal is the observation after the highest reward")

    @contextlib.contextmanager
    def open(
        self, carried: dict[str, Tensor], curiosity: Curiosity | None
    ) -> Iterator[tuple[ControllerLearner, Guard]]:
        config, crew, allowance = self.bundle.blueprint.controller, self.crew, self.budget.before_selection
        starts = training_starts(self.bundle, self.codes, np.random.default_rng(self.seed))
        shipment = Shipment(self.bundle, starts if config.arena == "dream" else None, curiosity)
        with contextlib.ExitStack() as closing:
            learner: ControllerLearner
            if config.kind == "rllib":
                # Its runners hold the CPUs, and keep the temperature that they began the round with.
                players, dreamers = crew.here, None
                learner = closing.enter_context(crew.rllib(shipment, carried, allowance, self.seed))
            else:
                players, dreamers = crew.collectors, crew.dreamers if config.arena == "dream" else crew.collectors
                if config.kind == "cma":
                    learner = Evolution(shipment, self.codes, dreamers, allowance, self.seed)
                else:
                    learner = Reinforcement(shipment, carried, dreamers, self.seed)
            if players is not dreamers:
                players.broadcast(Shipment(self.bundle))
            check = partial(self._check, players)
            yield learner, Guard(learner, shipment, dreamers, check, self.budget.checks, self.budget.last_check_start)

    def _check(self, players: Workers, weights: Tensor) -> Played:
        config = self.budget.progress.config
        seeds = [training_seed(self.seed, "check", episode) for episode in range(config.evaluation.check_episodes)]
        rows = min(config.env.batch, math.ceil(len(seeds) / 2))
        played = score_population(players, partial(RealTask, record=True), rows, weights.numpy()[None], seeds)
        self.store.add(played.episodes)
        return played._replace(returns=played.returns[0])
