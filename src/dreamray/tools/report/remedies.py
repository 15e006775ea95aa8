"""What to change in a run, for each thing that may hold it back."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dreamray.config.resolve import with_defaults
from dreamray.config.run import KINDS, RunConfig
from dreamray.core.spaces import EnvSpec
from dreamray.tools.report.figures import Figures

_LEAST_STEPS = 4000
# A learning rate that is this many times from its default is taken for a mistake.
_FAR = 10


@dataclass(frozen=True)
class Remedy:
    """With no settings, no command can do what the text says."""

    text: str
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Remedies:
    config: RunConfig
    spec: EnvSpec
    figures: Figures

    def more_steps(self) -> Remedy:
        config, figures = self.config, self.figures
        if config.is_offline:
            return Remedy("Import more episodes, with `dreamray import --append`, and run the same command again.")
        if not figures.finished:
            return Remedy("Let the run go on; the same command resumes it if it has stopped.")
        settings: dict[str, Any] = {"rounds": max(2 * len(figures.rounds), len(figures.rounds) + 3, config.rounds)}
        settings |= {"patience": 0} if config.patience else {}
        # Lucky episodes may have stopped it at a target that its last evaluation does not bear out.
        settings |= {"target_return": math.inf} if figures.stopped_by == "target_return" else {}
        if not (budget := config.budget.real_steps):
            return Remedy("Train for more rounds, from where this run has ended.", settings)
        settings["budget.real_steps"] = more = max(2 * budget, _LEAST_STEPS)
        text = f"Raise the budget from {budget:,} real steps to {more:,}"
        if more == 2 * budget:
            return Remedy(f"{text}, and go on from here.", settings)
        # A run keeps the units of its first few steps, and these were too few to set them by.
        first = more // 10 if config.collect.every else more // 3
        return Remedy(f"{text}, and train anew with more random play.", settings | {"collect.steps": first})

    def more_random_play(self) -> Remedy:
        """A model that is updated as it plays makes up for a poor start by itself."""
        config = self.config
        if config.collect.every or config.is_offline or 0 < (config.budget.real_steps or 0) < _LEAST_STEPS:
            return self.more_steps()
        settings = {"collect.steps": max(_LEAST_STEPS, 3 * config.collect.steps)}
        settings |= {"budget.real_steps": 3 * settings["collect.steps"]} if config.budget.real_steps else {}
        return Remedy("Add more random play to these episodes, and train anew.", settings)

    def longer_encoder(self) -> Remedy:
        if self.config.dynamics.joint:
            return Remedy("Fit the encoder with the dynamics model for longer.", self._more_updates("dynamics"))
        return Remedy("Fit the encoder for longer.", self._more_updates("codec"))

    def wider_encoder(self) -> Remedy:
        return Remedy("Give the encoder more room.", self._raised("codec.code_size") | self._restored("codec"))

    def longer_model(self) -> Remedy:
        return Remedy("Fit the dynamics model for longer.", self._more_updates("dynamics"))

    def truer_actions(self) -> Remedy:
        config, text = self.config, "Check that each logged action is the one that was played after its observation."
        if config.is_offline:
            return Remedy(text)
        anew = {"collect.store": None, "collect.steps": max(config.collect.steps, self.figures.fitting.steps)}
        if config.collect.store:
            return Remedy(f"{text} This learns without the logs, and so pays for new steps.", anew)
        return Remedy(
            "Hold each action for longer, so that it counts for more. The episodes so far do not fit such steps.",
            anew | {"env.action_repeat": 2 * config.env.action_repeat},
        )

    def longer_controller(self) -> Remedy:
        key = self.config.controller.AMOUNT
        settings = self._restored("controller") or (self._raised(f"controller.{key}") if key else {})
        return Remedy("Give the controller more training.", settings)

    def hotter_dream(self) -> Remedy:
        return Remedy("Dream hotter, so that the dream has the env's surprises.", {"dream.temperature": 1.0})

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        """For the same env, kinds and sort of run."""
        config = self.config
        settings = config.model_dump(include={"env": True, "collect": {"store", "every"}, "controller": {"arena"}})
        for name in KINDS:
            settings[name] = settings.get(name, {}) | {"kind": getattr(config, name).kind}
        return with_defaults(settings, self.spec).flat()

    def _raised(self, key: str) -> dict[str, Any]:
        return {key: max(2 * self.config.flat()[key], self._defaults[key])}

    def _more_updates(self, section: str) -> dict[str, Any]:
        return self._restored(section) | self._raised(f"{section}.updates") | self._raised(f"{section}.later_updates")

    def _restored(self, section: str) -> dict[str, Any]:
        """The defaults of those amounts of training that the run had far less of."""
        own, amounts = self.config.flat(), ("updates", "iterations", "generations", "learning_rate")
        keys = [key for key in self._defaults if key.startswith(f"{section}.") and key.endswith(amounts)]
        return {
            key: self._defaults[key]
            for key in keys
            if _FAR * own[key] <= self._defaults[key] > 0
            or (key.endswith("rate") and own[key] >= _FAR * self._defaults[key])
        }
