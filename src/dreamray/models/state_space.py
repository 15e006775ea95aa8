"""State-space models in the manner of DreamerV3's: the encoder, the memory and the decoder are trained together.

The encoder does not see the memory, so the memory runs over a window in a few fused calls. Windows start from stored
states, which each update refreshes, so the model is always trained on what it would remember of a whole episode.
"""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from dreamray.core.episode import Batch
from dreamray.core.errors import InputError
from dreamray.core.protocols import Gaussian, State, Step
from dreamray.core.spaces import EnvSpec
from dreamray.models.base import Decoding
from dreamray.models.config import Precision
from dreamray.models.encoders.latent_codec import LatentCodec
from dreamray.models.mixture_dynamics import MixtureDynamics, MixtureDynamicsConfig, Products, packed
from dreamray.models.perceptron import activate
from dreamray.models.two_hot import BINS, spaced_bins, two_hot_loss

# The share of the prior's gradient that reaches the code that it predicts.
_TOWARDS_THE_PRIOR = 0.3
# Of the prior's terms: for each of the code's numbers, and for its choices.
_NUMBER_WEIGHT, _CHOICE_WEIGHT = 0.25, 2.0
# One frame in so many is decoded.
_DECODED_EVERY = 4
# Beside dozens of numbers of unit size, a single one-hot input would be learned from slowly.
_ONE_HOT_GAIN, _MEMORY_GAIN = 3.0, 2.0
_LEAST_CHANGE = 0.2
# Of a change in z, so that a step's move is about as large as the other inputs.
_MOVE_GAIN = 4.0
# Of waves along each coordinate. Without them, a wall or a hit takes many times as many updates to learn.
_FREQUENCIES, _WAVE_GAIN = (2.0, 4.0, 8.0), 2.0
_PLACE_GAIN, _SPEED_GAIN = 4.0, 2.0
_OF_THE_VAE = ("likelihood", "kl_weight", "regions")


class StateSpaceConfig(MixtureDynamicsConfig):
    """What the state-space models share, whatever their memory."""

    DEFAULTS: ClassVar = {
        "always": {
            "codec": {"updates": 0, "later_updates": 0},
            "dynamics": {
                "joint": True,
                "hidden": 128,
                "head": 192,
                "mixtures": 3,
                "joint_mixture": True,
                "jitter": 0.0,
                "end_dropout": 0.0,
                "foresight_weight": 0.0,
                "code_noise": 1.0,
                "window": 64,
                "batch": 8,
                "updates": 1500,
                "later_updates": 1000,
                "optimizer": "soap",
                "learning_rate": 1e-2,
                "weight_decay": 0.3,
                "reward_weight": 10.0,
                "end_weight": 10.0,
            },
        },
        "frequent updates": {"dynamics": {"updates": 150, "later_updates": 10}},
        "images": {
            "dynamics": {"hidden": 192, "head": 256, "window": 32, "weight_decay": 0.05, "memory_dropout": 0.1},
            "dream": {"temperature": 0.5},
        },
        "images and frequent updates": {"dynamics": {"later_updates": 20, "joint_growth": 0.2}},
    }

    memory_dropout: float = Field(0.3, ge=0, lt=1)
    """Dropout between the memory and the heads, which would otherwise learn episodes by heart."""
    joint_growth: float = Field(0.0, ge=0)
    """The encoder learns only when the data has grown by this share. Updates on stored codes are much cheaper."""

    def idle_keys(self) -> dict[str, str]:
        reason = f"dynamics.kind={self.kind} has an encoder of its own, and only mdn_rnn and the like have the VAE"
        return super().idle_keys() | dict.fromkeys((f"codec.{key}" for key in _OF_THE_VAE), reason)

    def check(self, run: Any, spec: EnvSpec) -> None:
        if not (self.joint and self.hidden and self.head):
            raise InputError(
                f"dynamics.kind={self.kind} needs dynamics.joint, dynamics.hidden and dynamics.head; "
                "leave them out, or use dynamics.kind=mdn_rnn"
            )


class StateSpaceModel(MixtureDynamics):
    """It goes before a model with a memory in a class's bases, and replaces that model's encoder and heads.

    The prior is a mixture around the share of z that a gate keeps. A step's reward, and a last step's, are two-hot.
    """

    Encoder = LatentCodec
    beta = 1.0
    has_prior, learns_online, recent_share = True, True, 0.25

    head: nn.Linear
    gain: Tensor
    coordinates: Tensor
    reward_bins: Tensor

    def build_heads(self, inputs: int) -> None:
        assert isinstance(self.config, StateSpaceConfig)
        code, units, self._memory_dropout = self.layout, self.config.head, self.config.memory_dropout
        self.head, self.second = nn.Linear(inputs + self.config.hidden, units), nn.Linear(units, units)
        details = code.continuous + 2 * len(_FREQUENCIES) * len(code.coordinates)
        self.of_details = nn.Parameter(torch.randn(details, units) * (3 * details + 1) ** -0.5) if details else None
        self.register_buffer("coordinates", torch.tensor(code.coordinates, dtype=torch.long), persistent=False)
        self.mixture_output = nn.Linear(units, code.size + code.continuous + self.mixture.output_size)
        self.outcome_output = nn.Linear(units, 1 + 2 * BINS)
        self.inertia = nn.Parameter(torch.zeros(code.one_hot_size)) if code.choices else None
        with torch.no_grad():
            self.mixture_output.weight *= 0.3
            for values in (self.mixture_output.bias, *self.outcome_output.parameters()):
                values.zero_()
            # Endings are rare, and so is any reward but the usual one.
            self.outcome_output.bias[0], self.outcome_output.bias[1 + BINS // 2 :: BINS] = -4.0, 6.0
        gains = [_ONE_HOT_GAIN, 1.0, _ONE_HOT_GAIN, _MEMORY_GAIN]
        counts = [code.one_hot_size, code.continuous, self.action_size, self.config.hidden]
        self.register_buffer("gain", torch.tensor(gains).repeat_interleave(torch.tensor(counts)), persistent=False)
        self.register_buffer("reward_bins", spaced_bins(torch.zeros(()), torch.ones(())))

    def calibrate(self, codes: Tensor, batch: Batch) -> None:
        super().calibrate(codes, batch)
        # An encoder that has not been trained says little about how far its codes will move.
        self.layout.split(self.change_scale)[1].clamp_(min=_LEAST_CHANGE)
        self.reward_bins.copy_(spaced_bins(batch.reward[batch.valid].median(), self.reward_scale[0] / 2))

    def joint_loss(
        self, posterior: Gaussian, decoding: Decoding, batch: Batch, guesses: Tensor | None = None
    ) -> dict[str, Tensor]:
        codes, seen = posterior.sample(), batch.seen
        targets = Gaussian(posterior.mean.detach().lerp(posterior.mean, _TOWARDS_THE_PRIOR), posterior.std)
        decoded = seen & (torch.rand(seen.shape, device=seen.device) * _DECODED_EVERY < 1)
        decoded[0, 0] = True
        return {"reconstruction": decoding(codes, decoded)} | self._terms(codes, targets, batch, guesses)

    def loss_of_stored(self, posterior: Gaussian, batch: Batch, guesses: Tensor | None) -> dict[str, Tensor]:
        """Of codes that were encoded earlier."""
        return self._terms(posterior.sample(), posterior, batch, guesses)

    @torch.no_grad()
    def imagine(
        self, state: State, action: Tensor, noise: Tensor, temperature: float, end_noise: Tensor | None = None
    ) -> Step:
        products = self._products(self.precision)
        assert products.head is not None
        memory = products.remember(state, action)
        units = self._units(
            products.head(torch.cat([state["z"], action, memory["h"]], dim=1)), state["z"], state["move"]
        )
        kept, output = self._gated(state["z"], state["move"], products.mixture(units))
        outcome = products.outcome(units)
        rewards = (outcome[:, 1:].unflatten(1, (2, BINS)).softmax(2) * self._bins()).sum(2)
        z = self._draw_code(kept, output, noise, temperature)
        step = self._confined_step(memory, z, rewards, outcome[:, 0], end_noise)
        step.state["move"] = self._move(state["z"], step.state["z"])
        return step

    def start(self, code: Tensor) -> State:
        return super().start(code) | {"move": self._move(code, code)}

    def observe(self, state: State, action: Tensor, next_code: Tensor) -> State:
        return super().observe(state, action, next_code) | {"move": self._move(state["z"], next_code)}

    def features(self, state: State) -> Tensor:
        """Coordinates come once more, louder, and with their speeds, since a hit or a miss lies in a few pixels."""
        if not self.layout.coordinates:
            return super().features(state)
        places = state["z"].index_select(1, self.coordinates) * _PLACE_GAIN
        speeds = state["move"].index_select(1, self.coordinates - self.layout.one_hot_size) * _SPEED_GAIN
        return torch.cat([super().features(state), places, speeds], dim=1)

    def _move(self, code: Tensor, next_code: Tensor) -> Tensor:
        """The last change of z's numbers, in which a jump counts for no more than a quick move."""
        return (self.layout.split(next_code - code)[1] * _MOVE_GAIN).clamp(-2, 2)

    def _remember_all(
        self, current: Tensor, codes: Tensor, batch: Batch, guesses: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        louder = replace(batch, action=batch.action * _ONE_HOT_GAIN)
        return super()._remember_all(current * self.gain[: self.layout.size], codes, louder, guesses)

    def _head_terms(self, codes: Tensor, memory: Tensor, following: Gaussian, batch: Batch) -> dict[str, Tensor]:
        moves = functional.pad(self._move(codes[:, :-1], codes[:, 1:]), (0, 0, 1, 0))
        z, move, action, h = (values[batch.valid] for values in (codes, moves, batch.action, memory))
        h = functional.dropout(h, self._memory_dropout, self.training)
        units = self._units(self.head(torch.cat([z, action, h], dim=1) * self.gain), z, move)
        gated = self._gated(z, move, self.mixture_output(units).float())
        (chosen, kept), (logits, mixture) = map(self.layout.split, gated)
        terms = self._code_terms(self._with_inertia(logits, chosen), kept, mixture, following, batch)
        weights = {"code": _NUMBER_WEIGHT * self.layout.continuous, "choices": _CHOICE_WEIGHT}
        outcome = self.outcome_output(functional.dropout(units, self.config.end_dropout, self.training)).float()
        terminated, rewards = batch.terminated[batch.valid], batch.reward[batch.valid]
        ordinary, last = map(two_hot_loss, outcome[:, 1:].chunk(2, dim=1), [rewards] * 2, self._bins(), strict=True)
        end = functional.binary_cross_entropy_with_logits(outcome[:, 0], terminated.float())
        return {name: weights[name] * term for name, term in terms.items()} | {
            "reward": self.config.reward_weight * last.where(terminated, ordinary).mean(),
            "end": self.config.end_weight * end,
        }

    def _units(self, first_layer: Tensor, z: Tensor, move: Tensor) -> Tensor:
        if self.layout.coordinates:
            angles = torch.cat([z.index_select(1, self.coordinates) * each for each in _FREQUENCIES], dim=1)
            move = torch.cat([move, angles.sin() * _WAVE_GAIN, angles.cos() * _WAVE_GAIN], dim=1)
        units = activate(first_layer if self.of_details is None else first_layer + move @ self.of_details)
        return units + activate(self.second(units))

    def _gated(self, z: Tensor, move: Tensor, output: Tensor) -> tuple[Tensor, Tensor]:
        """What is kept of z and of its move, and the output without its gates."""
        (chosen, numbers), count = self.layout.split(z), self.layout.continuous
        output, keep, go_on = output.split([output.shape[1] - 2 * count, count, count], dim=1)
        numbers = torch.addcmul(numbers * (2 - keep).sigmoid(), move, go_on, value=1 / _MOVE_GAIN)
        return torch.cat([chosen, numbers], dim=1), output

    def _bins(self) -> Tensor:
        """`[2, BINS]`. Those outside the rewards seen move to their edge, so that no far bin's small chance adds up."""
        return self.reward_bins.clamp(*self.reward_range.unsqueeze(2))

    @torch.no_grad()
    def _pack(self, precision: Precision) -> Products:
        bounds, of_z = self._input_range(), self.gain[: self.layout.size]
        louder = torch.cat([self.gain[: -self.config.hidden], torch.ones_like(self.gain[-self.config.hidden :])])
        remember = self._pack_memory(partial(packed, precision=precision), bounds * louder)
        return Products(
            remember=lambda state, action: remember(state | {"z": state["z"] * of_z}, action * _ONE_HOT_GAIN),
            head=packed(self.head.weight * self.gain, self.head.bias, bounds, precision),
            mixture=self.mixture_output,
            outcome=self.outcome_output,
        )
