"""Sharing real steps out among a run's rounds and their stages. None stands for no cap."""

import math
from dataclasses import dataclass

from dreamray.config.run import RunConfig
from dreamray.training.records import Progress

# Later rounds learn little without a fair first model, unless it is updated as they go.
_FIRST_COLLECTION_SHARE, _FIRST_SHARE_IF_FREQUENT = 1 / 3, 1 / 10
# Of a round's steps.
_SELECTION_SHARE = 1 / 3
_REAL_ARENA_COLLECTION_SHARE = 1 / 4
# Of the whole budget.
_EVALUATION_SHARE = 1 / 10
# With no budget, a round collects half as many steps as all before it, so that an easy task ends soon.
_LEAST_ROUND_STEPS, MOST_ROUND_STEPS = 1000, 5000
# Over the last part of a budget, learning rates fall to this share.
_SETTLING_SHARE, _LAST_RATE = 0.4, 0.3
# A run is young for so many agent steps, or for this share of its budget.
_YOUTH_STEPS, _YOUTH_SHARE = 15_000, 0.25
# A target is not judged on fewer episodes than this, however long they are. An agent may fail in one of several.
_LEAST_TARGET_EPISODES = 10
# With frequent updates, a collected episode is cut once it has this many agent steps and this share of all so far.
_LEAST_CUT_STEPS, _CUT_SHARE = 1000, 0.2


def most_steps(config: RunConfig, rounds: int) -> int | None:
    """The cap on so many rounds of a run with no budget. A search in the real env takes what it needs."""
    if config.controller.arena == "real":
        return None
    later, limit = config.collect.later_steps, config.env.step_limit
    a_round = (MOST_ROUND_STEPS if later is None else later) + limit + _most_for_selection(config)
    a_round += config.evaluation.checks * _check_steps(config)
    return config.collect.steps + rounds * a_round + _room_to_confirm(config)


def announcement(config: RunConfig) -> str:
    """What a run says of the real steps that no budget covers."""
    episodes, limit = config.evaluation.episodes, config.env.step_limit
    if config.is_offline or config.budget_covers_evaluation:
        return ""
    if episodes and config.budget.real_steps:
        return (
            f"evaluation.episodes is given, so the last evaluation is outside the budget: {episodes:,} episode(s), or "
            f"up to {episodes * limit:,} more real steps"
        )
    if (most := most_steps(config, config.rounds)) is None:
        return ""
    return (
        f"it may take up to {most + config.finetune.steps:,} real steps and a last evaluation, and stops sooner at its "
        f"target{' or when its score levels off' * bool(config.patience)}; budget.real_steps sets another cap"
    )


@dataclass(frozen=True)
class Budget:
    progress: Progress

    @property
    def left(self) -> int | None:
        """For the rounds."""
        cap = most_steps(self._config, self.progress.round) if self._cap is None else self._cap
        return None if cap is None else max(0, cap - self.progress.real_steps)

    @property
    def is_spent(self) -> bool:
        """A round that could not score its agent could not keep it."""
        return self._cap is not None and self._cap - self.progress.real_steps <= self.progress.longest_episode

    @property
    def rate(self) -> float:
        to_go = 1 - self.progress.real_steps / self._cap if self._cap else 1
        return _LAST_RATE + (1 - _LAST_RATE) * min(1, to_go / _SETTLING_SHARE)

    @property
    def youth(self) -> float:
        span = min(_YOUTH_STEPS * self._config.env.action_repeat, (self._cap or math.inf) * _YOUTH_SHARE)
        return 0.0 if self._config.is_offline else math.exp(-self.progress.real_steps / span)

    @property
    def for_finetuning(self) -> int:
        config = self._config
        return int(min(config.finetune.steps, (config.budget.real_steps or math.inf) - self.progress.real_steps))

    @property
    def covers_evaluation(self) -> bool:
        return self._config.budget_covers_evaluation

    @property
    def for_evaluation(self) -> int:
        """Nothing, where that would not finish an episode."""
        steps = min(self._kept_for_evaluation, (self._config.budget.real_steps or 0) - self.progress.real_steps)
        return steps if steps >= self._episode_steps else 0

    @property
    def left_in_round(self) -> int | None:
        """Each round still to come gets an equal share. A search in the real env takes what it needs instead."""
        if (cap := self._cap) is None:
            return None
        config, rounds = self._config, self.progress.rounds
        if config.controller.arena == "real":
            return self.left
        spent = rounds[-1].real_steps if rounds else self._first_steps(cap)
        return max(0, spent + (cap - spent) // (config.rounds - len(rounds)) - self.progress.real_steps)

    @property
    def before_selection(self) -> int | None:
        if (left := self.left_in_round) is None:
            return None
        share = left + self.progress.round_steps * bool(self._config.collect.every)
        selection = max(int(share * _SELECTION_SHARE), self.progress.longest_episode)
        return max(0, left - min(_most_for_selection(self._config), selection))

    @property
    def to_collect(self) -> int:
        """Raw steps that the round has yet to collect, or the run's first random ones."""
        progress, collect, cap = self.progress, self._config.collect, self._cap
        if not progress.cycles:
            return min(collect.steps, max(1, self._first_steps(cap))) if cap and collect.every else collect.steps
        wanted = collect.later_steps
        if wanted is None:
            before = progress.rounds[-1].real_steps if progress.rounds else 0
            wanted = cap or min(max(before // 2, _LEAST_ROUND_STEPS), MOST_ROUND_STEPS)
        room = self.left if cap is None else self._room_to_collect
        return max(0, min(wanted - progress.round_steps, wanted if room is None else room))

    @property
    def for_collecting(self) -> int | None:
        """Where episodes are cut. With frequent updates they may run into the next round's share."""
        if self._cap is None:
            # The trials of a sweep share their first episodes, so those may not depend on later settings.
            return self.left if self.progress.cycles else None
        if self._config.collect.every and self.progress.cycles:
            return max(0, (self.left or 0) - self.progress.longest_episode)
        return self._room_to_collect

    @property
    def longest_collected(self) -> int | None:
        """Models are updated between episodes, so one that an untrained agent never ends must not eat the budget."""
        least = _LEAST_CUT_STEPS * self._config.env.action_repeat
        return max(least, int(self.progress.real_steps * _CUT_SHARE)) if self._config.collect.every else None

    @property
    def longest_selected(self) -> int | None:
        """An episode that is cut has no score, so the last round's are not."""
        is_last = self.progress.round >= self._config.rounds
        return None if is_last or self.longest_collected is None else 2 * self.longest_collected

    @property
    def for_selection(self) -> int | None:
        """After so many steps, no further episode begins."""
        share = self.left_in_round
        if share is None and self._config.collect.every:
            share = int(self.progress.round_steps * _SELECTION_SHARE / (1 - _SELECTION_SHARE))
        limits = [steps for steps in (share, self._config.evaluation.selection_steps or None) if steps is not None]
        return max(1, min(limits)) if limits else None

    @property
    def for_confirming(self) -> int:
        """This takes the place of `for_selection` while a round's episodes are on target."""
        config = self._config
        return max(config.evaluation.selection_steps, _room_to_confirm(config)) or _most_for_selection(config)

    @property
    def checks(self) -> int:
        """How many of the validation's checks fit, if all their episodes reach the time limit."""
        checks, steps = self._config.evaluation.checks * self._config.dreams_and_plays, self.before_selection
        return checks if steps is None else min(checks, steps // _check_steps(self._config))

    @property
    def last_check_start(self) -> float:
        """Steps that a rig played before a crash may have taken the room of checks that were counted on."""
        steps = self.left if self._cap is None else self.before_selection
        return math.inf if steps is None else steps - _check_steps(self._config)

    @property
    def _config(self) -> RunConfig:
        return self.progress.config

    @property
    def _room_to_collect(self) -> int | None:
        steps = self.before_selection
        if steps is not None and self._config.controller.arena == "real":
            return math.ceil(steps * _REAL_ARENA_COLLECTION_SHARE)
        return steps

    @property
    def _kept_for_evaluation(self) -> int:
        steps = int(((self._config.budget.real_steps or 0) - self._config.finetune.steps) * _EVALUATION_SHARE)
        return steps if self.covers_evaluation and steps >= self._episode_steps else 0

    @property
    def _episode_steps(self) -> int:
        return self.progress.longest_episode or self._config.env.step_limit

    @property
    def _cap(self) -> int | None:
        config = self._config
        return config.budget.real_steps and config.budget.real_steps - config.finetune.steps - self._kept_for_evaluation

    def _first_steps(self, cap: int) -> int:
        collect = self._config.collect
        return min(collect.steps, int(cap * (_FIRST_SHARE_IF_FREQUENT if collect.every else _FIRST_COLLECTION_SHARE)))


def _most_for_selection(config: RunConfig) -> int:
    evaluation, limit = config.evaluation, config.env.step_limit
    return min(evaluation.selection_episodes, math.ceil((evaluation.selection_steps or 1e18) / limit)) * limit


def _room_to_confirm(config: RunConfig) -> int:
    return _LEAST_TARGET_EPISODES * config.env.step_limit if config.evaluation.selection_steps else 0


def _check_steps(config: RunConfig) -> int:
    return config.evaluation.check_episodes * config.env.step_limit
