"""A cycle's training of the controller: its goal, its curiosity, its trainer and its validation."""

import math
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.base import Cycle, Trainer
from dreamray.agents.network import NetworkController
from dreamray.agents.tasks import Played, RealTask, score_population
from dreamray.agents.workers import Payload
from dreamray.core.seeds import seeded, training_seed
from dreamray.models.density import Density
from dreamray.models.ensemble import Ensemble
from dreamray.training.budget import Budget
from dreamray.training.checkpoint import RunState
from dreamray.training.curiosity import EnsembleTrainer, density_of, rarity
from dreamray.training.goals import Openings, best_rewarded_code
from dreamray.training.overlap import train_elsewhere
from dreamray.training.pools import WorkerPools
from dreamray.training.validation import Validation


@dataclass(frozen=True)
class ControllerStage:
    state: RunState
    pools: WorkerPools

    def run(self, cycle: Cycle) -> None:
        state, agent, progress, budget = self.state, self.state.agent, self.state.progress, Budget(self.state.progress)
        config, is_resumed = progress.config, progress.is_within_stage
        if config.collect.reset_options or agent.follows_goals:
            self._look_at_resets(cycle)
        # A habit has taken over what the last controller knew. A curious one goes on, since it has found the reward.
        afresh = progress.restarts or bool(config.dynamics.habit_weight and not config.collect.every)
        if afresh and not is_resumed:
            state.forget("controller")
            with seeded(cycle.seed):
                agent.controller.load_state_dict(Agent(agent.config).controller.state_dict())
        if agent.follows_goals:
            return
        cycle = replace(cycle, is_first=cycle.is_first or afresh, allowance=budget.before_selection)
        cycle = self._with_doubt(cycle, is_resumed)
        trainer = state.trainer("controller", lambda: agent.controller.trainer(agent, self.pools))
        if not budget.checks and train_elsewhere(state, self.pools, trainer, cycle):
            return
        trainer.begin(cycle)
        if budget.checks and trainer.total and isinstance(agent.controller, NetworkController):
            check = partial(self._check, trainer, cycle.seed)
            state.complete(validation := Validation(trainer, check, budget.checks, budget.last_check_start))
            if validation.drifted:
                state.display.say(
                    f"round {progress.round}: the dream's return rose and the real one did not, so training stops here"
                )
            agent.network.weights.copy_(validation.weights)
            progress.real_steps += validation.real_steps
        else:
            state.complete(trainer)
        if config.controller.arena == "dream":
            progress.dream_steps += trainer.steps
        else:
            progress.real_steps += trainer.steps
        trainer.end()

    def _look_at_resets(self, cycle: Cycle) -> None:
        """Start dreams where scored episodes start, and give a planner its goal."""
        agent, config, opened = self.state.agent, self.state.progress.config, {}
        if not config.is_offline:
            seeds = [training_seed(cycle.seed, "reset", number) for number in range(config.env.batch)]
            self.pools.collectors.broadcast(Payload(agent))
            [opened] = self.pools.collectors.map([Openings(seeds)])
            agent.first_codes = opened["obs"]
        if (goal := agent.controller.goal) is not None:
            goal.copy_(opened["goal"][0] if "goal" in opened else best_rewarded_code(cycle.replay))
            if "goal" not in opened:
                self.state.display.say(
                    "no info['goal'] was given, so the planner's own goal is the observation after the highest reward"
                )

    def _with_doubt(self, cycle: Cycle, is_resumed: bool) -> Cycle:
        state, agent, progress = self.state, self.state.agent, self.state.progress
        # With no env, nothing that curiosity finds could be looked at.
        weight = progress.config.dream.curiosity if progress.config.dreams_and_plays else 0.0
        if weight == "auto":
            share, prize = rarity(cycle.replay.whole.episodes, agent.controller.layout)
            weight, cycle = share * prize, replace(cycle, rarity=share)
            if share == 1 and progress.aimless_rounds < progress.round:
                progress.aimless_rounds = progress.round
                state.display.say(
                    f"round {progress.round}: the data has no reward signal yet, so the controller explores"
                )
        else:
            weight *= agent.dynamics.typical_reward()
        explorer: Ensemble | Density | None = None
        if agent.ensemble or (weight and not agent.dynamics.learns_online):
            trainer = state.trainer("ensemble", lambda: EnsembleTrainer(agent, self.pools))
            explorer = trainer.ensemble
            if not is_resumed:
                trainer.fit(cycle)
        if weight and agent.dynamics.learns_online:
            explorer = density_of(agent, cycle)
        return replace(cycle, payload=Payload(agent, None, explorer, weight)) if weight else cycle

    def _check(self, trainer: Trainer, seed: int, weights: Tensor) -> Played:
        config, players = self.state.progress.config, trainer.players
        seeds = [training_seed(seed, "check", episode) for episode in range(config.evaluation.check_episodes)]
        rows = min(config.env.batch, math.ceil(len(seeds) / 2))
        players.broadcast(Payload(self.state.agent))
        played = score_population(players, partial(RealTask, record=True), rows, weights.numpy()[None], seeds)
        self.state.store.add(played.episodes)
        return played._replace(returns=played.returns[0])
