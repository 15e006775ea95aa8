"""Sharing a cap on real steps out among a run's rounds and their stages. None stands for no cap."""

import math
from dataclasses import dataclass

from dreamray.training.records import Progress

# Later rounds learn little without a fair first model.
_FIRST_COLLECTION_SHARE = 1 / 3
# Of a round's steps.
_SELECTION_SHARE = 1 / 3
_REAL_ARENA_COLLECTION_SHARE = 1 / 4
# Of the whole budget.
_EVALUATION_SHARE = 1 / 10


@dataclass(frozen=True)
class Budget:
    progress: Progress

    @property
    def left(self) -> int | None:
        """For the rounds."""
        return None if self._cap is None else max(0, self._cap - self.progress.real_steps)

    @property
    def for_finetuning(self) -> int:
        config = self.progress.config
        return int(min(config.finetune.steps, (config.budget.real_steps or math.inf) - self.progress.real_steps))

    @property
    def covers_evaluation(self) -> bool:
        return self.progress.config.budget_covers_evaluation

    @property
    def for_evaluation(self) -> int:
        """Nothing, where that would not finish an episode."""
        steps = min(self._kept_for_evaluation, (self.progress.config.budget.real_steps or 0) - self.progress.real_steps)
        return steps if steps >= self._episode_steps else 0

    @property
    def _kept_for_evaluation(self) -> int:
        config = self.progress.config
        steps = int(((config.budget.real_steps or 0) - config.finetune.steps) * _EVALUATION_SHARE)
        return steps if self.covers_evaluation and steps >= self._episode_steps else 0

    @property
    def _episode_steps(self) -> int:
        return self.progress.longest_episode or self.progress.config.env.step_limit

    @property
    def _cap(self) -> int | None:
        config = self.progress.config
        return config.budget.real_steps and config.budget.real_steps - config.finetune.steps - self._kept_for_evaluation

    @property
    def left_in_round(self) -> int | None:
        """Each round still to come gets an equal share. A search in the real env takes what it needs instead."""
        config, rounds = self.progress.config, self.progress.rounds
        if (cap := self._cap) is None or config.controller.arena == "real":
            return self.left
        spent = rounds[-1].real_steps if rounds else int(cap * _FIRST_COLLECTION_SHARE)
        return max(0, spent + (cap - spent) // (config.rounds - len(rounds)) - self.progress.real_steps)

    @property
    def before_selection(self) -> int | None:
        if (left := self.left_in_round) is None:
            return None
        config = self.progress.config
        most = config.evaluation.selection_episodes * config.env.step_limit
        return max(0, left - min(most, max(int(left * _SELECTION_SHARE), self.progress.longest_episode)))

    @property
    def for_collecting(self) -> int | None:
        steps = self.before_selection
        if steps is not None and self.progress.config.controller.arena == "real":
            return math.ceil(steps * _REAL_ARENA_COLLECTION_SHARE)
        return steps

    @property
    def checks(self) -> int:
        """How many of the guard's checks fit, if all their episodes reach the time limit."""
        config, steps = self.progress.config, self.before_selection
        if not config.is_guarded:
            return 0
        return config.evaluation.checks if steps is None else min(config.evaluation.checks, steps // self._check_steps)

    @property
    def last_check_start(self) -> float:
        """Steps that a rig played before a crash may have taken the room of checks that were counted on."""
        return math.inf if (steps := self.before_selection) is None else steps - self._check_steps

    @property
    def _check_steps(self) -> int:
        return self.progress.config.evaluation.check_episodes * self.progress.config.env.step_limit
