"""A round's stages for a model that is fitted to a whole log, and the decision whether to trust its controller."""

from dataclasses import replace
from functools import cached_property

import torch

from dreamray.agents.base import Cycle
from dreamray.agents.bptt import Bptt
from dreamray.agents.estimate import Estimate, dream_the_log, estimate
from dreamray.agents.goal import Goal
from dreamray.core.errors import InputError
from dreamray.core.seeds import seeded
from dreamray.data.replay import Replay
from dreamray.data.timeline import MOST_STEPS, Timeline
from dreamray.envs.making import function_in_file
from dreamray.models.beside_the_log import BesideTheLog, Paths
from dreamray.models.held_out import best_unit_weight
from dreamray.models.linear import Linear
from dreamray.training.checkpoint import RunState

_LEAST_STEPS_TO_FIT, _LEAST_STEPS, _LEAST_DAYS = 20, 500, 7
# The share of an action's spread that must not follow from what the controller saw.
_LEAST_DITHER = 0.025
_LEAST_GAIN = 0.02
# A controller may be outside the limits this often, or as often as the logged one.
_SELDOM_OUTSIDE = 0.01
_REWARD_SAMPLES = 8000
_CHOICES = {
    True: "a network forecasts held-out time better than a linear model, so it is used",
    False: "a network forecasts held-out time no better than a linear model, so the model is linear",
}


class PlantStages:
    def __init__(self, state: RunState, replay: Replay) -> None:
        self._state, self._agent, self._names = state, state.agent, state.progress.spec.names
        assert isinstance(state.agent.dynamics, Linear) and isinstance(state.agent.controller, Bptt)
        self._controller = state.agent.controller
        self._model, self._log = state.agent.dynamics, Timeline.of(replay, self._names)
        source = state.progress.config.reward
        self._goal = Goal(state.agent, function_in_file(source, "takes obs, action and next_obs") if source else None)

    def fit(self, seed: int, has_new_steps: bool) -> None:
        model, log, say = self._model, self._log, self._state.display.say
        if (steps := int(log.is_step.sum())) < _LEAST_STEPS_TO_FIT:
            raise InputError(f"the log has {steps} whole step(s), too few for any model; log for longer")
        rewards = self._goal.logged_rewards(log)
        with seeded(seed), torch.no_grad():
            if has_new_steps:
                if len(log) == MOST_STEPS:
                    say(f"the newest {MOST_STEPS:,} steps are used; import with a longer --period to cover more time")
                model.history.usual_action.copy_(log.action[log.is_step].mean(0))
                model.fit(log, best_unit_weight(model, log))
                if model.units:
                    say(_CHOICES[model.judging_members.has_network])
            if self._goal.function is None:
                every = torch.cat([log.z, log.action, log.following], dim=1)
                model.fit_rewards(every[log.is_step], rewards[log.is_step], log.blocks[log.is_step])

    def prepare(self, cycle: Cycle) -> Cycle | None:
        """None if the log gives no ground for any controller but the logged one."""
        controller, progress = self._controller, self._state.progress
        if self._doubt:
            return None
        if not progress.is_within_stage:
            controller.set_bounds(self._agent, self._log)
            if progress.estimate is None or progress.estimate.acts_as_logged or progress.has_new_goal:
                self._state.forget("controller")
                controller.imitate(BesideTheLog(self._model, self._log))
        return replace(cycle, goal=self._goal)

    def judge(self, seed: int) -> Estimate:
        """Also makes the agent ready to be stored."""
        controller, beside = self._controller, BesideTheLog(self._model, self._log)
        # The limits may have changed while the run was stopped.
        controller.set_bounds(self._agent, self._log)
        if not (doubt := self._doubt):
            found = estimate(paths := dream_the_log(controller, beside), beside, self._goal)
            doubt = self._fault(found)
        if doubt:
            controller.imitate(beside)
            found = estimate(paths := dream_the_log(controller, beside), beside, self._goal)
            changes = {"gain_low": min(0, found.gain_low), "gain_high": max(0, found.gain_high), "acts_as_logged": True}
            found = found.model_copy(update=changes | {"reason": doubt[0], "experiment": doubt[1]})
        self._keep_what_dreams_need(paths, seed)
        return found

    @cached_property
    def _doubt(self) -> tuple[str, str] | None:
        """Why the log cannot tell what actions do, and what would help."""
        log, columns, steps = self._log, self._goal.columns, int(self._log.is_step.sum())
        if not (self._goal.logged_rewards(log).diff().any() or self._state.progress.config.limits):
            return "the reward never varies", "Give reward=file.py:function, or import the logs with --reward."
        if steps < (least := max(_LEAST_DAYS * log.steps_a_day - 10, 0) if log.steps_a_day else _LEAST_STEPS):
            return (
                f"the log has only {self._names.duration(steps)}",
                f"Log at least {self._names.duration(2 * least + 20)} {self._dither(columns.action)}",
            )
        copy = Bptt(self._agent.config, self._model)
        unexplained = copy.imitate(BesideTheLog(self._model, log))
        if plain := [
            name for name, (place, *_) in columns.actions.scaled.items() if unexplained[place] < _LEAST_DITHER
        ]:
            return (
                f"{', '.join(plain)} only ever followed the observations, so the log cannot tell cause from effect",
                f"Log {self._names.duration(max(2 * least + 20, 1000))} {self._dither(tuple(plain))}",
            )
        return None

    def _fault(self, found: Estimate) -> tuple[str, str] | None:
        columns = self._goal.columns
        own = ", ".join(name for place, name in enumerate(columns.obs) if place not in self._names.exogenous)
        experiment = (
            f"Step the set points of {own:.200} to other levels for a while each, towards where a gain is hoped for, "
            f"{self._dither(columns.action)}"
        )
        if found.outside_limits > max(_SELDOM_OUTSIDE, found.logged_outside_limits):
            return (
                f"the best controller found may be outside the limits on {found.outside_limits:.1%} of steps",
                experiment,
            )
        # Keeping limits that the log breaks may have a price.
        keeps_limits = found.logged_outside_limits > 5 * max(_SELDOM_OUTSIDE, found.outside_limits)
        if found.gain_low < _LEAST_GAIN and not keeps_limits:
            return (
                f"the best controller found may earn anything from {found.gain_low:+.1%} to {found.gain_high:+.1%}",
                experiment,
            )
        return None

    def _dither(self, names: tuple[str, ...]) -> str:
        scaled = self._goal.columns.actions.scaled
        sizes = [
            f"about {(scaled[n][2] - scaled[n][1]) / 30:.2g} on {n}" if n in scaled else f"some switches of {n}"
            for n in names
        ]
        return f"with random noise of {' and '.join(sizes)}. Add that log with --append."

    def _keep_what_dreams_need(self, paths: Paths, seed: int) -> None:
        """A stored agent runs no reward function, and knows the range of the log and of its own dreams."""
        model, log = self._model, self._log
        dreamed = [part.transpose(1, 2)[paths.counts] for part in paths.steps]
        model.confine(torch.stack(torch.cat([log.z, dreamed[2].median(1).values]).aminmax(dim=0)), model.reward_range)
        if self._goal.function is None:
            return
        with seeded(seed), torch.no_grad():
            logged = log.z, log.action, log.following
            z, action, following = (
                torch.cat([own, other[:, :2].flatten(0, 1)]) for own, other in zip(logged, dreamed, strict=True)
            )
            rows, others = torch.randint(len(z), (2, _REWARD_SAMPLES))
            # With other steps' actions too, as a person who plays the dream would try.
            steps = z[rows], action[rows.where(torch.rand(len(rows)) < 0.5, others)], following[rows]
            model.fit_rewards(torch.cat(steps, dim=1), self._goal.given_reward(*steps), torch.arange(len(rows)) % 8)
