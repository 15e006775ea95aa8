"""A model with no memory: one perceptron for the change in the code, and one for the reward and the ending."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from dreamray.core.episode import Batch
from dreamray.core.layout import Layout
from dreamray.core.protocols import State, Step
from dreamray.core.settings import Layers
from dreamray.models.base import DynamicsModel
from dreamray.models.config import DynamicsModelConfig
from dreamray.models.perceptron import Perceptron, Standardiser

_OUTCOME_LAYERS = (96, 96)
_LEAST_LOG_STD = -4.0


class MlpConfig(DynamicsModelConfig):
    """A perceptron that predicts one step from the code alone, and lets gradients through."""

    DEFAULTS: ClassVar = {
        "always": {
            "dynamics": {
                "window": 1,
                "batch": 256,
                "optimizer": "soap",
                "learning_rate": 6e-3,
                "weight_decay": 0.02,
                "reward_weight": 1.0,
                "end_weight": 1.0,
            }
        },
        "numbers": {"codec": {"frames": "auto", "differences": True}},
        "frequent updates": {"dynamics": {"updates": 400}},
    }
    SHAPING: ClassVar = ("layers", "habit_weight")

    layers: Layers = (128, 128, 128)
    """Units of the hidden layers."""


class Mlp(DynamicsModel):
    Config = MlpConfig
    config: MlpConfig
    takes_choices, has_gradients, recalibrates, recent_share = False, True, True, 0.25
    takes_exogenous = True

    is_exogenous: Tensor

    def __init__(self, code: Layout, action_size: int, config: MlpConfig) -> None:
        super().__init__(code, action_size, config)
        self.noise_size = self.feature_size = self.forecast_size = code.size
        self.standardise = Standardiser(code.size)
        self.change = Perceptron([code.size + action_size, *config.layers, 2 * code.size])
        self.outcome = Perceptron([2 * code.size + action_size, *_OUTCOME_LAYERS, 3])
        self.outcome.biases[-1].data[1] = -4.0  # Endings are rare.
        is_exogenous = torch.isin(torch.arange(code.size), torch.tensor(code.exogenous))
        self.register_buffer("is_exogenous", is_exogenous, persistent=False)

    def calibrate(self, codes: Tensor, batch: Batch) -> None:
        super().calibrate(codes, batch)
        self.standardise.calibrate(codes[batch.seen])

    def loss(self, codes: Tensor, batch: Batch, guesses: Tensor | None = None) -> dict[str, Tensor]:
        z, following, action = codes[:, :-1][batch.valid], codes[:, 1:][batch.valid], batch.action[batch.valid]
        inputs, has_next = self._inputs(z, action), batch.has_next[batch.valid]
        mean, log_std = self._gaussian(inputs, frozen=False)
        std = log_std.exp()
        # Weighting by the deviation keeps hard steps, such as contacts, from being written off as noise.
        surprise = (0.5 * ((mean - (following - z) / self.change_scale) / std).square() + log_std) * std.detach()
        following = following.where(has_next.unsqueeze(1), torch.addcmul(z, mean.detach(), self.change_scale))
        outcome = self.outcome(torch.cat([inputs, self.standardise(following)], dim=1))
        terms = {"code": (surprise.mean(1) * has_next).sum() / has_next.sum().clamp(min=1)}
        terms |= self._outcome_terms(outcome[:, ::2], outcome[:, 1], batch)
        return terms | self._habit_terms({"z": codes[:, :-1]}, batch)

    def forecast(self, state: State, action: Tensor) -> Tensor:
        return self._outputs(self._inputs(state["z"], action), frozen=True)[:, : self.layout.size]

    def expected_features(self, state: State, forecast: Tensor) -> Tensor:
        return torch.addcmul(state["z"], forecast, self.change_scale)

    def imagine(
        self, state: State, action: Tensor, noise: Tensor, temperature: float, end_noise: Tensor | None = None
    ) -> Step:
        inputs = self._inputs(state["z"], action)
        mean, log_std = self._gaussian(inputs, frozen=True)
        z = torch.addcmul(state["z"], mean.addcmul(log_std.exp(), noise, value=temperature**0.5), self.change_scale)
        return self._confined_step({}, z, *self._outcome(inputs, z), end_noise)

    def errors(self, batch: Batch) -> Tensor:
        """What it missed of each real step's next code, and then of its reward."""
        codes, action = batch.obs["mean"], batch.action.flatten(0, 1)
        z, following = codes[:, :-1].flatten(0, 1), codes[:, 1:].flatten(0, 1)
        expected = self.expected_features({"z": z}, self.forecast({"z": z}, action))
        reward = self._outcome(self._inputs(z, action), following)[0][:, 0].clamp(*self.reward_range[:, 0])
        missed = (batch.reward - reward.view_as(batch.reward)) * ~batch.terminated
        errors = torch.cat([(following - expected).unflatten(0, missed.shape), missed.unsqueeze(2)], dim=2)
        return errors * batch.has_next.unsqueeze(2)

    def imagine_beside(
        self, state: State, action: Tensor, forecast: Tensor, error: Tensor, temperature: float
    ) -> tuple[State, Tensor]:
        """At a temperature of 1, a dream that takes the real actions is the real stretch."""
        z = self.expected_features(state, forecast).add(error[:, :-1], alpha=temperature**0.5)
        return {"z": z.clamp(*self.code_range)}, z

    def outcomes_beside(
        self, states: State, actions: Tensor, steps: Tensor, errors: Tensor, temperature: float
    ) -> tuple[Tensor, Tensor]:
        rewards, end = self._outcome(self._inputs(states["z"], actions), steps)
        rewards = rewards + functional.pad(errors[:, -1:], (0, 1)) * temperature**0.5
        return self._confined_step({}, steps.detach(), rewards, end, None)[1:]

    def _inputs(self, z: Tensor, action: Tensor) -> Tensor:
        return torch.cat([self.standardise(z), action], dim=1)

    def _outputs(self, inputs: Tensor, frozen: bool) -> Tensor:
        """What is exogenous follows from itself alone, so a dream beside real steps replays it exactly."""
        outputs = self.change(inputs, frozen)
        if not self.layout.exogenous:
            return outputs
        alone = self.change(inputs * functional.pad(self.is_exogenous, (0, self.action_size)), frozen)
        return torch.where(self.is_exogenous.repeat(2), alone, outputs)

    def _gaussian(self, inputs: Tensor, frozen: bool) -> tuple[Tensor, Tensor]:
        mean, log_std = self._outputs(inputs, frozen).float().chunk(2, dim=1)
        return mean, functional.softplus(log_std - _LEAST_LOG_STD) + _LEAST_LOG_STD

    def _outcome(self, inputs: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        outcome = self.outcome(torch.cat([inputs, self.standardise(following)], dim=1), frozen=True)
        return torch.addcmul(self.reward_centre, outcome[:, ::2], self.reward_scale), outcome[:, 1]


KIND = Mlp
