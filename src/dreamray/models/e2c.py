"""Embed to Control (Watter et al., 2015): z' = A z + B u + o, where A = I + v r^T, B and o depend on z alone."""

from collections.abc import Collection
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from dreamray.core.episode import Batch
from dreamray.core.errors import InputError
from dreamray.core.layout import Layout
from dreamray.core.protocols import Gaussian, State, Step
from dreamray.core.spaces import EnvSpec
from dreamray.models.base import Decoding, DynamicsModel, mean_where
from dreamray.models.config import DynamicsModelConfig

# In units of a code whose spread is 1. With no floor on the noise, z favours whatever is easiest to predict exactly.
_LEAST_NOISE, _FIRST_NOISE = 0.04, 0.3
# How far from a code its matrices should still hold.
_NEIGHBOURHOOD = 0.2
# At 1 or less, shrinking z gains as much in prediction as it loses here.
_SPREAD_WEIGHT = 3.0
_DECODER_WEIGHT = 0.05
_LEAST_DETERMINANT = 1e-4


class E2cConfig(DynamicsModelConfig):
    """Embed to Control: locally linear dynamics of the code, with no memory."""

    DEFAULTS: ClassVar = {
        "always": {
            "dynamics": {
                "window": 8,
                "batch": 24,
                "optimizer": "soap",
                "learning_rate": 3e-3,
                "weight_decay": 0.0,
                "reward_weight": 1.0,
            }
        },
        "images": {
            "codec": {
                "code_size": 8,
                "frames": 2,
                "differences": True,
                "channels": 16,
                "updates": 0,
                "later_updates": 0,
            },
            "dynamics": {"joint": True, "updates": 3000, "later_updates": 1000, "code_noise": 0.0},
        },
        "images and dynamics.joint=false": {"codec": {"updates": 3000, "later_updates": 500}},
        "dynamics.loss=published": {
            "codec": {"likelihood": "bernoulli", "rare_colour_weight": 0.0},
            "dynamics": {"system_noise": "zero", "window": 1, "batch": 128},
        },
    }
    SHAPING: ClassVar = (*DynamicsModelConfig.SHAPING, "system_noise")

    hidden: int = Field(64, ge=1, le=4096)
    """Units in each of the two hidden layers that give the matrices."""
    head: int = Field(64, ge=1, le=4096)
    """Hidden units for the reward and termination."""
    loss: Literal["consistent", "published"] = "consistent"
    """`consistent` predicts each window's codes from its first. `published` is the paper's bound on single steps."""
    system_noise: Literal["zero", "learned"] = "learned"
    """H, the covariance of the noise on a step: none, or a diagonal that is learned."""
    curvature_weight: float = Field(10.0, ge=0)
    """Of `consistent`: the penalty on matrices that stop holding a short way from their code."""
    reconstruction_weight: float = Field(0.0, ge=0, le=1)
    """Of `consistent`: the share of the decoder's gradient that reaches the encoder."""
    agreement_weight: float = Field(0.25, ge=0)
    """Of `published`: lambda, the weight of the KL term between the predicted and the encoded next code."""

    def idle_keys(self) -> dict[str, str]:
        unused = ["curvature_weight", "reconstruction_weight"] if self.loss == "published" else ["agreement_weight"]
        return dict.fromkeys(unused, f"dynamics.loss is {self.loss}")

    def cases(self, known: Collection[str]) -> set[str]:
        is_apart = "images" in known and not self.joint
        return {f"dynamics.loss={self.loss}", *["images and dynamics.joint=false"] * is_apart}

    def check(self, run: Any, spec: EnvSpec) -> None:
        super().check(run, spec)
        if self.loss == "published" and not (self.joint and spec.all_images):
            raise InputError(
                "dynamics.loss=published trains an encoder of images; it needs only those, and dynamics.joint"
            )


class Local(NamedTuple):
    """The linear model that holds around some codes."""

    v: Tensor  # [B, Z]
    r: Tensor  # [B, Z]
    b: Tensor  # [B, Z, A]
    o: Tensor  # [B, Z]

    def __call__(self, z: Tensor, action: Tensor) -> Tensor:
        pushed = (self.b * action.unsqueeze(1)).sum(2)
        return torch.addcmul(z + self.o + pushed, self.v, (self.r * z).sum(1, keepdim=True))

    @property
    def a(self) -> Tensor:
        return torch.eye(self.v.shape[1], device=self.v.device) + self.v.unsqueeze(2) * self.r.unsqueeze(1)


class E2c(DynamicsModel):
    """The state is the code alone."""

    Config = E2cConfig
    config: E2cConfig
    takes_choices, has_prior = False, True

    def __init__(self, code: Layout, action_size: int, config: E2cConfig) -> None:
        super().__init__(code, action_size, config)
        size, units = code.size, config.hidden
        self.noise_size = self.feature_size = size
        last = nn.Linear(units, size * (3 + action_size))
        self.transition = nn.Sequential(nn.Linear(size, units), nn.SiLU(), nn.Linear(units, units), nn.SiLU(), last)
        # It begins as one linear model for the whole space, which is what lays the space out flat.
        nn.init.zeros_(last.weight)
        nn.init.normal_(last.bias, std=0.05)
        outcome = nn.Linear(config.head, 3)
        nn.init.constant_(outcome.bias[1:2], -4.0)  # endings are rare
        self.outcome = nn.Sequential(nn.Linear(size + action_size, config.head), nn.SiLU(), outcome)
        self.log_noise = nn.Parameter(torch.zeros(size)) if config.system_noise == "learned" else None

    def local(self, z: Tensor) -> Local:
        v, r, o, b = self.transition(z).float().tensor_split([self.layout.size * n for n in (1, 2, 3)], dim=1)
        return Local(v, r, b.unflatten(1, (-1, self.action_size)), o)

    def noise(self) -> Tensor | None:
        """The standard deviations on the diagonal of H. The gain lets them settle within a first fit."""
        return None if self.log_noise is None else _LEAST_NOISE + _FIRST_NOISE * (4 * self.log_noise).exp()

    @torch.no_grad()
    def imagine(
        self, state: State, action: Tensor, noise: Tensor, temperature: float, end_noise: Tensor | None = None
    ) -> Step:
        z, outcome = self.local(state["z"])(state["z"], action), self.outcome(torch.cat([state["z"], action], dim=1))
        if (spread := self.noise()) is not None:
            z = torch.addcmul(z, noise, spread, value=temperature**0.5)
        return self._confined_step(
            {}, z, outcome[:, ::2] * self.reward_scale + self.reward_centre, outcome[:, 1], end_noise
        )

    def expect(self, state: State, action: Tensor) -> State:
        return {"z": self.local(state["z"])(state["z"], action).clamp(*self.code_range)}

    def matrices(self, state: State, action: Tensor) -> Tensor:
        local = self.local(state["z"])
        return torch.cat([local.a, local.b], dim=2)

    def loss(self, codes: Tensor, batch: Batch, guesses: Tensor | None = None) -> dict[str, Tensor]:
        return self._code_terms(codes, batch) | self._outcome_loss(codes, batch)

    def joint_loss(
        self, posterior: Gaussian, decoding: Decoding, batch: Batch, guesses: Tensor | None = None
    ) -> dict[str, Tensor]:
        if self.config.loss == "published":
            return self._published_terms(posterior, decoding, batch) | self._outcome_loss(posterior.mean, batch)
        codes = posterior.mean
        # One frame of each window, since neighbours teach the decoder little more.
        decoded = batch.seen & (torch.arange(codes.shape[1], device=codes.device) == 1)
        error = decoding(codes.detach().lerp(codes, self.config.reconstruction_weight), decoded)
        spread = _SPREAD_WEIGHT * _distance_from_white(codes[batch.seen])
        return self.loss(codes, batch) | {"spread": spread, "reconstruction": _DECODER_WEIGHT * error}

    def _code_terms(self, codes: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Each window is predicted from its first code alone, with noise that adds up over the steps."""
        z, errors = codes[:, 0], []
        for step, action in enumerate(batch.action.unbind(1), 1):
            z = self.local(z)(z, action)
            errors.append((z - codes[:, step]).square() / step)
        error, spread = torch.stack(errors, dim=1), self.noise()
        spread = error.new_full((), _FIRST_NOISE) if spread is None else spread
        surprise = (0.5 * error / spread**2 + spread.log()).sum(2)
        terms = {"code": mean_where(surprise, batch.has_next)}
        if self.config.curvature_weight:
            z, action = codes[:, :-1][batch.valid].detach(), batch.action[batch.valid]
            near = z + _NEIGHBOURHOOD * (torch.randn_like(z) if self.training else z.roll(1, 1).sign())
            bend = (self.local(near)(near, action) - self.local(z)(near, action)).square().sum(1).mean()
            terms["curvature"] = self.config.curvature_weight * bend / _NEIGHBOURHOOD**2
        return terms

    def _published_terms(self, posterior: Gaussian, decoding: Decoding, batch: Batch) -> dict[str, Tensor]:
        """Each step is a triple of two frames and an action."""
        counted = batch.has_next
        now, after = (
            Gaussian(*(part[:, steps][counted] for part in posterior)) for steps in (slice(-1), slice(1, None))
        )
        codes, action = posterior.sample(), batch.action[counted]
        z = codes[:, :-1][counted]
        local, predicted = self.local(z), codes.clone()
        predicted[:, 1:][counted] = local(z, action)
        none = counted[:, :1] & False
        disagreement = transition_kl(local, now, action, after, self.noise())
        return {
            "reconstruction": decoding(codes, torch.cat([counted, none], dim=1)),
            "prediction": decoding(predicted, torch.cat([none, counted], dim=1)),
            "kl": now.kl().sum() / max(1, len(z)),
            "code": self.config.agreement_weight * disagreement.sum() / max(1, len(z)),
        }

    def _outcome_loss(self, codes: Tensor, batch: Batch) -> dict[str, Tensor]:
        # Detached, so that the space is laid out the same with any reward or none.
        z = codes[:, :-1].detach()
        outcome = self.outcome(torch.cat([z, batch.action], dim=2)[batch.valid]).float()
        return self._outcome_terms(outcome[:, ::2], outcome[:, 1], batch) | self._habit_terms({"z": z}, batch)


def _distance_from_white(codes: Tensor) -> Tensor:
    """The KL divergence of the codes' Gaussian from the standard one. It keeps z from collapsing, and round."""
    centre = codes.mean(0)
    floor = _LEAST_NOISE**2 * torch.eye(len(centre), device=codes.device)
    covariance = ((codes - centre).T @ (codes - centre)).float() / len(codes) + floor
    return 0.5 * (centre.square().sum() + covariance.trace() - covariance.logdet() - len(centre))


def transition_kl(local: Local, now: Gaussian, action: Tensor, after: Gaussian, noise: Tensor | None) -> Tensor:
    """`[B]`: the KL divergence of `now`, moved by the linear model and its noise, from `after`."""
    (v, r, _, _), variance, next_variance = local, now.std.square(), after.std.square()
    spread = variance * (1 + 2 * v * r) + v.square() * (r.square() * variance).sum(1, keepdim=True)
    if noise is None:
        log_volume = variance.log().sum(1) + 2 * (1 + (v * r).sum(1)).abs().clamp(min=_LEAST_DETERMINANT).log()
    else:  # the determinant has no closed form
        covariance = (local.a * variance.unsqueeze(1)) @ local.a.mT + noise.square().diag()
        spread, log_volume = spread + noise.square(), covariance.logdet()
    miss = (after.mean - local(now.mean, action)).square()
    return 0.5 * (((spread + miss) / next_variance + next_variance.log() - 1).sum(1) - log_volume)


KIND = E2c
