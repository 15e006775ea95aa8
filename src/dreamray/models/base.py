"""What every dynamics model has: the units and bounds of its outputs, a reward and an ending."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.core.episode import Batch
from dreamray.core.layout import Layout
from dreamray.core.protocols import Gaussian, State, Step, copied
from dreamray.models.config import DynamicsModelConfig, Precision
from dreamray.models.encoders.codec import Codec
from dreamray.models.encoders.vector import spread
from dreamray.models.habit import BehaviourPrior

# How far a dream may leave the codes seen so far, as a share of their range.
_CODE_MARGIN = 0.05
_MOST_REWARD_UNITS = 30
# Of finite differences, in units of a code or an action. Wide enough to step over the kinks of a ReLU.
_NUDGE = 0.02

# The encoder's error, given codes `[B, T+1, Z]` to decode and flags `[B, T+1]` of the frames that count.
Decoding = Callable[[Tensor, Tensor], Tensor]


class DynamicsModel(nn.Module):
    """An outcome is three outputs: an ordinary step's reward, the logit of ending, and a terminating step's reward."""

    Config: ClassVar[type[DynamicsModelConfig]] = DynamicsModelConfig
    Encoder: ClassVar[type[Codec]] = Codec
    # Whether it has a `forecast` that gradients pass through, and the size of that.
    has_gradients, forecast_size = False, 0
    has_memory = False
    # Whether its units follow the data as that grows. Others keep those of the first episodes.
    recalibrates = False
    # The share of each batch that is drawn from the newest steps.
    recent_share = 0.0
    # The size of the states that training guesses for each step and keeps in a table; 0 if it needs none.
    guess_size, guess_stride = 0, 1
    # Whether it is fitted, with its encoder, on windows that start from that table, and dreams start from there too.
    learns_online = False
    takes_choices, takes_exogenous = True, False
    # Whether it is a `Linear`, which is fitted to a whole log at once.
    fits_a_timeline = False
    # Whether its joint loss keeps z in shape by itself, in place of the encoder's KL term.
    has_prior = False
    noise_size: int
    feature_size: int

    change_scale: Tensor
    code_range: Tensor
    reward_centre: Tensor
    reward_scale: Tensor
    reward_range: Tensor
    reward_offset: Tensor
    can_terminate: Tensor

    def __init__(self, code: Layout, action_size: int, config: DynamicsModelConfig) -> None:
        super().__init__()
        self.config, self.layout, self.action_size = config, code, action_size
        self.precision: Precision = "fp32"  # of `imagine`; real steps are always followed in fp32
        self.habit: BehaviourPrior | None = None
        self.register_buffer("change_scale", torch.ones(code.size))
        self.register_buffer("code_range", torch.tensor([[-4.0], [4.0]]).repeat(1, code.size))
        # An ordinary step's reward, and a terminating step's, which is often a hundred times larger.
        self.register_buffer("reward_centre", torch.zeros(2))
        self.register_buffer("reward_scale", torch.ones(2))
        self.register_buffer("reward_range", torch.tensor([[-1.0], [1.0]]).repeat(1, 2))
        # The part of every reward that no policy can change, which controllers are trained without.
        self.register_buffer("reward_offset", torch.zeros(()))
        self.register_buffer("can_terminate", torch.ones(()))

    def calibrate(self, codes: Tensor, batch: Batch) -> None:
        """Set the units of the outputs from a sample of windows."""
        # Not the spread: a clock's change has none, yet is far from zero.
        typical_change = codes.diff(dim=1)[batch.has_next].square().mean(0).sqrt()
        self.change_scale.copy_(torch.where(typical_change > 0, typical_change, 1.0))
        self.layout.split(self.change_scale)[0].zero_()  # a choice is never jittered
        for kind, chosen in enumerate([batch.valid & ~batch.terminated, batch.terminated]):
            rewards = batch.reward[chosen if chosen.any() else batch.valid]
            self.reward_centre[kind] = rewards.mean()
            # In units of its own spread, a nearly constant reward's rare blips would swamp the other losses.
            self.reward_scale[kind] = spread(rewards).maximum((rewards.mean() - _nearest_zero(rewards)).abs() / 2)

    def confine(self, code_range: Tensor, reward_range: Tensor) -> None:
        """Keep dreams near what has been seen. Each range is a row of lowest values and a row of highest."""
        low, high = code_range
        margin = _CODE_MARGIN * (high - low)
        self.code_range.copy_(torch.stack([low - margin, high + margin]))
        self.layout.split(self.code_range)[0].copy_(torch.tensor([[0.0], [1.0]]))
        self.reward_range.copy_(reward_range)
        # A prize that the first round never saw must not swamp the other losses either.
        self.reward_scale.clamp_(min=(reward_range - self.reward_centre).abs().amax(0) / _MOST_REWARD_UNITS)

    def note_endings(self, any_terminated: bool, lengths_are_fixed: bool) -> None:
        """Call after `confine`. A small chance of an ending that never happens would add up over a long dream."""
        self.can_terminate.fill_(any_terminated)
        self.reward_offset.fill_(_nearest_zero(self.reward_range[:, 0]) if lengths_are_fixed else 0)

    def typical_reward(self) -> float:
        """A size to divide rewards by. A last reward counts as spread over ten steps."""
        centre, extremes = self.reward_centre - self.reward_offset, self.reward_range - self.reward_offset
        ordinary, last = centre.hypot(self.reward_scale).minimum(extremes.abs().amax(0)).tolist()
        return max(ordinary, last / 10) or 1.0

    def loss(self, codes: Tensor, batch: Batch, guesses: Tensor | None = None) -> dict[str, Tensor]:
        """Weighted terms for `codes` of `[B, T+1, Z]`. Padding counts for nothing.

        `guesses` are `[B, T // guess_stride + 1, guess_size]`, and are overwritten with better ones.
        """
        raise NotImplementedError

    def joint_loss(
        self, posterior: Gaussian, decoding: Decoding, batch: Batch, guesses: Tensor | None = None
    ) -> dict[str, Tensor]:
        """The same when the encoder learns too, so that its codes keep what predicts."""
        codes = posterior.sample()
        return {"reconstruction": decoding(codes, batch.seen)} | self.loss(codes, batch, guesses)

    def start(self, code: Tensor) -> State:
        return {"z": code}

    def action_at_rest(self) -> Tensor | None:
        """`[1, A]`, if the state at an episode's start holds an action that came before it."""
        return None

    def guess(self, state: State) -> Tensor:
        """`[B, guess_size]` in [-1, 1]: what the table keeps of a state."""
        return state["h"]

    def resume(self, code: Tensor, guess: Tensor) -> State:
        return self.start(code) | {"h": guess}

    def observe(self, state: State, action: Tensor, next_code: Tensor) -> State:
        return {"z": next_code}

    def shape_noise(self, uniform: Tensor) -> Tensor:
        return torch.special.ndtri(uniform)

    def imagine(
        self, state: State, action: Tensor, noise: Tensor, temperature: float, end_noise: Tensor | None = None
    ) -> Step:
        raise NotImplementedError

    def forecast(self, state: State, action: Tensor) -> Tensor:
        """What the action is expected to change, in numbers of about unit size. Gradients reach the action."""
        return action[:, :0]

    def expected_features(self, state: State, forecast: Tensor) -> Tensor:
        """The features that a forecast leads to. With no forecast, they are the present ones."""
        return self.features(state)

    def errors(self, batch: Batch) -> Tensor:
        """`[B, T, ...]`: noise for dreams beside these real windows of codes. By default it is drawn."""
        uniform = torch.rand(batch.valid.numel(), self.noise_size).clamp(min=1e-7)
        return self.shape_noise(uniform).unflatten(0, batch.valid.shape)

    @torch.no_grad()
    def imagine_beside(
        self, state: State, action: Tensor, forecast: Tensor, error: Tensor, temperature: float
    ) -> tuple[State, Tensor]:
        """Dream a step whose noise is one of `errors`. A model with a forecast lets gradients through.

        It gives the next state, and what `outcomes_beside` needs of the step.
        """
        following, reward, p_end = self.imagine(copied(state), action, error, temperature)
        return following, torch.stack([reward, p_end], dim=1)

    def outcomes_beside(
        self, states: State, actions: Tensor, steps: Tensor, errors: Tensor, temperature: float
    ) -> tuple[Tensor, Tensor]:
        """The rewards and chances of ending of such steps. No later step depends on them, so all are one batch."""
        return steps[:, 0], steps[:, 1]

    def features(self, state: State) -> Tensor:
        return state["z"]

    def code(self, state: State) -> Tensor:
        return state["z"]

    def grow_habit(self, action: Layout) -> None:
        self.habit = BehaviourPrior(_z_and_h(self.start(torch.zeros(1, self.layout.size))).shape[1], action)

    def habitual(self, state: State) -> Tensor | None:
        """What a controller's outputs are added to."""
        return None if self.habit is None else self.habit(_z_and_h(state))

    def expect(self, state: State, action: Tensor) -> State:
        return self.likeliest_step(state, action).state

    def likeliest_step(self, state: State, action: Tensor) -> Step:
        """In fp32, so that it is the same on any CPU. The given state is left as it is."""
        own, of_dreams = copied(state), self.precision
        self.precision = "fp32"
        try:
            return self.imagine(own, action, action.new_zeros(len(action), self.noise_size), 0.0)
        finally:
            self.precision = of_dreams

    def jacobians(self, state: State, action: Tensor) -> Tensor:
        """`[B, Z, Z + A]`: how the next code moves with the code and the action, at the memory that the state has."""
        point = torch.cat([state["z"], action], dim=1)
        nudges = _NUDGE * torch.eye(point.shape[1], device=point.device)
        nudged = (point.unsqueeze(1) + torch.cat([nudges, -nudges])).flatten(0, 1)
        copies = {key: value.repeat_interleave(2 * len(nudges), dim=0) for key, value in state.items()}
        copies["z"], actions = nudged.split([self.layout.size, self.action_size], dim=1)
        above, below = self.expect(copies, actions)["z"].unflatten(0, (len(point), 2, -1)).unbind(1)
        return (above - below).mT / (2 * _NUDGE)

    def matrices(self, state: State, action: Tensor) -> Tensor:
        """The same by a model's own A and B, if it has them."""
        return self.jacobians(state, action)

    def _habit_terms(self, states: State, batch: Batch) -> dict[str, Tensor]:
        """For the states `[B, T, ...]` in which the batch's actions were chosen."""
        if self.habit is None:
            return {}
        return {
            "habit": self.config.habit_weight
            * self.habit.loss(_z_and_h(states)[batch.valid], batch.action[batch.valid])
        }

    def _outcome_terms(self, rewards: Tensor, end: Tensor, batch: Batch) -> dict[str, Tensor]:
        """For the valid steps' two rewards, in their units, and their logit of ending."""
        terminated = batch.terminated[batch.valid]
        errors = rewards - (batch.reward[batch.valid].unsqueeze(1) - self.reward_centre) / self.reward_scale
        reward_error = torch.where(terminated, errors[:, 1], errors[:, 0]).square().mean()
        end_error = functional.binary_cross_entropy_with_logits(end, terminated.float())
        return {"reward": self.config.reward_weight * reward_error, "end": self.config.end_weight * end_error}

    def _confined_step(
        self, memory: State, unconfined: Tensor, rewards: Tensor, end: Tensor, end_noise: Tensor | None
    ) -> Step:
        """The rewards are in the env's units."""
        p_end, (reward, last_reward) = end.sigmoid() * self.can_terminate, rewards.clamp(*self.reward_range).unbind(1)
        z = unconfined.clamp(*self.code_range)
        reward = reward.lerp(last_reward, p_end) if end_noise is None else last_reward.where(end_noise < p_end, reward)
        return Step({**memory, "z": z}, reward, p_end if end_noise is None else (end_noise < p_end).float())


def _nearest_zero(values: Tensor) -> Tensor:
    """The point of their range that is."""
    return values.new_zeros(()).clamp(*values.aminmax())


def _z_and_h(state: State) -> Tensor:
    return torch.cat([state[key] for key in "zh" if key in state], dim=-1)


def mean_where(values: Tensor, counted: Tensor) -> Tensor:
    return values[counted].sum() / counted.sum().clamp(min=1)
