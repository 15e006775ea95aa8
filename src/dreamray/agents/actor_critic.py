"""An actor-critic that follows the dream's gradients, and learns values from real steps and from dreams beside them.

A dream lasts a few steps beside a replayed stretch, and its noise is the model's own error on that stretch. So what
the model cannot predict, such as a contact, still happens in the dream.
"""

import copy
import math
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from dreamray.agents.actor import Actor, Draw
from dreamray.agents.agent import Agent, AgentSpec
from dreamray.agents.base import Cycle, Trainer
from dreamray.agents.config import ControllerConfig
from dreamray.agents.critic import Critic
from dreamray.agents.imitation import Imitation
from dreamray.agents.network import with_habit
from dreamray.agents.starts import affordable, replayed_states
from dreamray.agents.workers import Pools
from dreamray.core.devices import graphed, moved
from dreamray.core.episode import Batch
from dreamray.core.job import Metrics
from dreamray.core.protocols import State, copied
from dreamray.core.seeds import derive_seed, seeded
from dreamray.core.settings import Layers
from dreamray.core.soap import Soap
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.models.base import DynamicsModel
from dreamray.models.perceptron import Perceptron

# An update of the trainer improves the actor in so many batches of dreams, and then fits the critic to so many batches.
_ACTOR_BATCHES, _CRITIC_BATCHES = 5, 10
# A batch of dreams has this many steps for each one in a batch of the critic.
_DREAMED_STEPS = 15 / 8
_REAL_RETURN_STEPS = 3
# As a multiple of the mean over a batch. A few dreams with contacts would otherwise decide each step.
_STEEPEST_SLOPE = 2.0
_WARM_UP_BATCHES = 20
_TARGET_RATE = 0.4
_RECENT_SHARE = 0.25
_CALIBRATION_STATES = 32_768
# For each number of an action. An actor that is sure of itself early keeps the first gait that works.
_FIRST_ENTROPY, _LAST_ENTROPY = 0.4, -1.0
# As a share of the most that a choice can have.
_FIRST_CHOICE_ENTROPY, _LAST_CHOICE_ENTROPY = 0.4, 0.1
_FIRST_ENTROPY_WEIGHT, _ENTROPY_RATE = 0.02, 0.02
# With `leeway`, this share of the first cycle imitates the logs.
_IMITATING_SHARE = 0.25
# The most noise on the states in which the actor is compared with the imitator, in units of a code.
_NEARBY = 1.0


class ActorCriticConfig(ControllerConfig):
    """An actor-critic in short dreams that are anchored to real steps."""

    AMOUNT: ClassVar = "later_updates"
    DEFAULTS: ClassVar = {
        "always": {"collect": {"random_share": 0.0}},
        "numbers": {"collect": {"every": 200}},
        # A choice is soon undone by the next, so what it does shows only over many steps.
        "gradients": {"controller": {"horizon": 16}},
        "continuous actions": {"controller": {"horizon": 5}},
        # Held actions would start it on slow gaits, which it does not leave again.
        "frequent updates": {"collect": {"stickiness": 0.0}, "controller": {"updates": 800, "later_updates": 48}},
        # Only a long dream drifts far enough from the logs to show that a gait has lost its balance.
        "offline": {
            "collect": {"every": 0},
            "controller": {"updates": 1600, "horizon": 30, "batch": 384, "leeway": 1.0},
        },
    }
    WHY_NOT_REAL: ClassVar = "it learns from real steps and dreams at once"

    layers: Layers = (128, 128)
    """Units of the hidden layers, in the actor and in each critic."""
    updates: int = Field(4000, ge=1)
    """Updates of the critic on the first episodes. The actor gets half as many."""
    later_updates: int = Field(2000, ge=1)
    """The same in each later round, or for each `collect.every` steps."""
    batch: int = Field(256, ge=2, le=65536)
    """Steps in an update of the critic, half of them real. One of the actor dreams nearly twice as many."""
    horizon: int = Field(5, ge=2, le=100)
    """Agent steps in a dream."""
    learning_rate: float = Field(3e-3, gt=0)
    """Peak rate of the actor and the critic."""
    discount: float = Field(0.99, ge=0, lt=1)
    """Of rewards, for each agent step."""
    leeway: float = Field(0.0, ge=0)
    """How far the actor may stray from an imitator of the stored actions; 0 sets no limit."""


class ActorCritic(Actor):
    Config: ClassVar[type[ControllerConfig]] = ActorCriticConfig
    config: ActorCriticConfig

    def __init__(self, agent_spec: AgentSpec, dynamics: DynamicsModel) -> None:
        super().__init__(agent_spec, dynamics)
        # The trainer folds the inputs' units into the first layer.
        self.scale.fill_(dynamics.feature_size**0.5)
        self.critic = Critic(dynamics, self.config.layers)

    def trainer(self, agent: Agent, pools: Pools) -> Trainer:
        return ActorCriticTrainer(agent, pools)


class _Experience(NamedTuple):
    inputs: Tensor  # of the critic
    returns: Tensor
    weights: Tensor  # the chance of having got there


class ActorCriticTrainer(Trainer):
    """It counts the critic's batches."""

    needs_no_pools = True

    def __init__(self, agent: Agent, pools: Pools) -> None:
        super().__init__(agent, pools)
        controller = agent.controller
        assert isinstance(controller, ActorCritic)
        self._controller, self._critic, self._config = controller, controller.critic, controller.config
        self._dynamics, self._layout = agent.dynamics, controller.layout
        self._actor, self._target = controller.new_network(self._config.layers), copy.deepcopy(self._critic.networks)
        self._actor.to(agent.device)
        self._choices = torch.tensor(self._layout.choices, device=agent.device)
        self._optimisers = {
            name: Soap(network.parameters(), weight_decay=0.02, sample_every=4, renew_every=60)
            for name, network in {"actor": self._actor, "critic": self._critic.networks}.items()
        }
        self._batches, self._log_entropy_weight = 0, math.log(_FIRST_ENTROPY_WEIGHT)
        self._imitation = Imitation(self._actor, self._config.leeway) if self._config.leeway else nn.Module()

    @property
    def takes_a_gpu(self) -> bool:
        return self._dynamics.has_gradients and not (self._dynamics.has_memory or self._config.leeway)

    def begin(self, cycle: Cycle) -> None:
        self._cycle, self.total = cycle, cycle.count(self._config.updates, self._config.later_updates)
        positions = cycle.replay.evenly(affordable(self.agent, _CALIBRATION_STATES))
        states = moved(replayed_states(self._dynamics, cycle.replay, positions), self.agent.device)
        self._critic.standardise.calibrate(self._dynamics.features(states))
        self.refresh()

    def refresh(self) -> None:
        self._dream = self._cycle.payload.dream()
        self._steps = {"actor": graphed(self._actor_gradients), "critic": graphed(self._critic_gradients)}

    def update(self) -> Metrics:
        seed, config = derive_seed(self._cycle.seed, self.done), self._config
        # The rate falls within each cycle, so that the actor has settled when it next plays.
        rate = config.learning_rate * self._cycle.rate * (0.6 + 0.4 * math.cos(math.pi * self.done / self.total))
        with seeded(seed), torch.no_grad():
            if self.agent.device.type == "cuda":
                torch.cuda.manual_seed(seed)
            rng, count = np.random.default_rng(seed), _CRITIC_BATCHES * config.batch
            dreamed, entropy = self._fit_actor(rng, rate)
            real = self._real(count // 2, rng)
            rows = torch.randperm(len(dreamed.returns))[: count - len(real.returns)]
            loss = self._fit_critic(_joined([real, _Experience(*(part[rows] for part in dreamed))]), rate)
            self._deploy()
        self.done += _CRITIC_BATCHES
        self.steps += len(dreamed.returns)
        return {"value": float(self._critic.units[0]), "critic": loss, "entropy": entropy}

    def state_dict(self) -> dict[str, Tensor]:
        scalars = torch.tensor([self._batches, self._log_entropy_weight], dtype=torch.float64)
        saved = super().state_dict() | {"scalars": scalars} | with_prefix("imitation", self._imitation.state_dict())
        for name, optimiser in self._optimisers.items():
            saved |= with_prefix(f"{name}_optimiser", optimiser.save())
        return saved | with_prefix("actor", self._actor.state_dict()) | with_prefix("target", self._target.state_dict())

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        super().load_state_dict(saved)
        self._batches, self._log_entropy_weight = int(saved["scalars"][0]), float(saved["scalars"][1])
        self._imitation.load_state_dict(under_prefix("imitation", saved))
        self._actor.load_state_dict(under_prefix("actor", saved))
        self._target.load_state_dict(under_prefix("target", saved))
        for name, optimiser in self._optimisers.items():
            optimiser.load(under_prefix(f"{name}_optimiser", saved))

    def _stretches(self, count: int, steps: int, rng: np.random.Generator) -> tuple[State, Batch]:
        """Real windows, and the model's state at the start of each."""
        replay = self._cycle.replay
        positions = rng.permutation(replay.positions(count, rng, recent_share=_RECENT_SHARE))
        stretches = replayed_states(self._dynamics, replay, positions), replay.windows(positions, steps)
        return moved(stretches, self.agent.device)

    def _real(self, count: int, rng: np.random.Generator) -> _Experience:
        first, batch = self._stretches(count, _REAL_RETURN_STEPS, rng)
        dynamics, discount, usable = self._dynamics, self._config.discount, batch.has_next | batch.terminated
        states, returns = [first], batch.reward.new_zeros(count)
        for age, action in enumerate(batch.action.unbind(1)):
            returns += discount**age * self._dream.shaped(states[age], action, batch.reward[:, age]) * usable[:, age]
            states.append(dynamics.observe(copied(states[age]), action, batch.obs["mean"][:, age + 1]))
        lengths = usable.sum(1)
        last = {key: torch.stack([state[key] for state in states])[lengths, torch.arange(count)] for key in first}
        value = self._critic(dynamics, last, self._draw(last)[0], self._target)
        returns += discount**lengths * ~batch.terminated.any(1) * value
        action = batch.action[:, 0]
        inputs = self._critic.inputs(dynamics, first, action, dynamics.forecast(first, action))
        return _Experience(inputs, returns, usable[:, 0].float())

    def _fit_actor(self, rng: np.random.Generator, rate: float) -> tuple[_Experience, float]:
        """Gives the dreams that it learned in, and its last entropy."""
        layout, dreamed = self._layout, []
        parts = layout.continuous + len(layout.choices)
        of_a_number = _LAST_ENTROPY + (_FIRST_ENTROPY - _LAST_ENTROPY) * self._cycle.youth
        of_a_choice = _LAST_CHOICE_ENTROPY + (_FIRST_CHOICE_ENTROPY - _LAST_CHOICE_ENTROPY) * self._cycle.youth
        target = layout.entropy(of_a_choice, of_a_number)
        count = _ACTOR_BATCHES * math.ceil(_DREAMED_STEPS * self._config.batch / self._config.horizon)
        starts, batch = self._stretches(count, self._config.horizon, rng)
        errors = self._dynamics.errors(batch)
        self._keys, self._rng = list(starts), rng
        for error, *state in zip(*(each.chunk(_ACTOR_BATCHES) for each in (errors, *starts.values())), strict=True):
            weight = error.new_tensor(math.exp(self._log_entropy_weight))
            entropy, inputs, returns, alive, *gradients = self._steps["actor"](weight, error, *state)
            self._optimisers["actor"].step(rate * min(1, self._batches / _WARM_UP_BATCHES / 2), gradients)
            lack = min(max((target - entropy.item()) / parts, -1), 1)
            self._log_entropy_weight = min(max(self._log_entropy_weight + _ENTROPY_RATE * lack, -12), 0)
            dreamed.append(_Experience(inputs, returns, alive))
        return _joined(dreamed), entropy.item()

    @torch.enable_grad()
    def _actor_gradients(self, entropy_weight: Tensor, errors: Tensor, *state: Tensor) -> list[Tensor]:
        """They come after the actor's entropy and the dreams' experience."""
        experience, value, entropy = self._dreamed(dict(zip(self._keys, state, strict=True)), errors)
        loss = self._near_the_logs(-value / self._critic.units[1] - entropy_weight * entropy, self._rng)
        return [entropy.detach(), *experience, *torch.autograd.grad(loss, list(self._actor.parameters()))]

    @torch.enable_grad()
    def _critic_gradients(self, inputs: Tensor, targets: Tensor, weights: Tensor) -> list[Tensor]:
        """They come after the loss."""
        loss = ((self._critic.networks(inputs)[..., 0] - targets).square() * weights).mean()
        return [loss.detach(), *torch.autograd.grad(loss, list(self._critic.networks.parameters()))]

    def _near_the_logs(self, loss: Tensor, rng: np.random.Generator) -> Tensor:
        if not isinstance(self._imitation, Imitation):
            return loss
        states, batch = self._stretches(self._config.batch, 1, rng)

        def act(network: Perceptron) -> Tensor:
            scores, numbers = self._layout.split(self._outputs(states, network)[:, : self._layout.size])
            return torch.cat([self._layout.log_probs(scores).T.exp(), numbers.tanh()], dim=1)

        if self._cycle.is_first and self.done < _IMITATING_SHARE * self.total:
            return self._imitation.imitating(loss, self._actor, act, batch.action[:, 0])
        # Near the logs too, or the actor would keep their actions and lose the feedback that steadies them.
        states["z"] += _NEARBY * torch.rand(len(states["z"]), 1) * torch.randn_like(states["z"])
        return self._imitation.bounded(loss, self._actor, act)

    def _dreamed(self, first: State, errors: Tensor) -> tuple[_Experience, Tensor, Tensor]:
        """The steps with their lambda-returns, and the mean value and entropy that the actor raises."""
        dynamics, (rows, horizon) = self._dynamics, errors.shape[:2]
        states, actions, forecasts, drawn, rewards, goes_on = self._dream_beside(first, errors)
        inputs = self._critic.inputs(dynamics, states, actions, forecasts)
        values = self._critic.value(dynamics, inputs).view(horizon, rows)
        # The critic learns from returns whose first step is dreamed, and the actor raises their mix with its values.
        mixed, returns = [values[-1]], list[Tensor]()
        for value, reward, chance in reversed(list(zip(values, rewards, goes_on, strict=False))):
            returns.insert(0, reward.addcmul(chance, mixed[0], value=self._config.discount))
            mixed.insert(0, value.lerp(returns[0], 1 - 1 / (2 * horizon)))
        alive = functional.pad(goes_on.detach().cumprod(0), (0, 0, 1, 0), value=1.0)
        gains = torch.cat(mixed)
        if self._layout.choices:
            probs = drawn.log_probs.exp()
            gains = gains + self._gain_of_other_choices(states, actions.detach(), values.detach().flatten(), probs)
        experience = _Experience(inputs[:-rows].detach(), torch.cat(returns).detach(), alive[:-1].flatten())
        weights = alive.flatten() / alive.sum()
        return experience, gains @ weights, drawn.entropy @ weights

    def _dream_beside(self, state: State, errors: Tensor) -> tuple[State, Tensor, Tensor, Draw, Tensor, Tensor]:
        """All steps in one batch; then rewards and chances of going on, `[T - 1, B]`.

        Only what the next step needs is worked out step by step, since small operations cost more to call than to do.
        """
        dynamics, temperature, rows = self._dynamics, self._dream.temperature, len(errors)
        visited, steps, unfinished = [state], [], []
        for error in errors.unbind(1):
            action, outputs, normal = self._draw(state)
            steps.append((action, forecast := dynamics.forecast(state, action), outputs, normal))
            if len(steps) < errors.shape[1]:
                state, step = dynamics.imagine_beside(state, action, forecast, error, temperature)
                for value in state.values():
                    if value.requires_grad:
                        value.register_hook(_clipped)
                visited.append(state)
                unfinished.append(step)
        states = {key: torch.cat([each[key] for each in visited]) for key in state}
        actions, forecasts, outputs, normal = map(torch.cat, zip(*steps, strict=True))
        taken = {key: value[:-rows] for key, value in states.items()}, actions[:-rows]
        own_errors = errors[:, :-1].transpose(0, 1).flatten(0, 1)
        rewards, p_end = dynamics.outcomes_beside(*taken, torch.cat(unfinished), own_errors, temperature)
        outcomes = self._dream.shaped(*taken, rewards).reshape(-1, rows), (1 - p_end).view(-1, rows)
        return states, actions, forecasts, self._controller.draw(outputs, normal), *outcomes

    def _outputs(self, state: State, network: Perceptron | None = None) -> Tensor:
        outputs = (network or self._actor)(self._critic.standardise(self._dynamics.features(state)))
        with torch.no_grad():
            habit = self._dynamics.habitual(state)
        return with_habit(outputs, habit)

    def _draw(self, state: State) -> tuple[Tensor, Tensor, Tensor]:
        """An action, and the outputs and noise that it came from. Gradients pass straight through a choice."""
        layout, outputs = self._layout, self._outputs(state)
        normal = outputs.new_empty(len(outputs), layout.size).normal_()
        scores, numbers = layout.split(self._controller.perturbed(outputs, normal))
        action = layout.choose(scores.detach(), numbers.tanh())
        if layout.choices:
            probs = layout.log_probs(layout.split(outputs)[0]).T.exp()
            action = action + functional.pad(probs - probs.detach(), (0, layout.continuous))
        return action, outputs, normal

    def _fit_critic(self, experience: _Experience, rate: float) -> float:
        targets = self._critic.rescale(experience.returns, self._dynamics.typical_reward() / 10, self._target)
        for rows in torch.randperm(len(targets)).chunk(_CRITIC_BATCHES):
            loss, *gradients = self._steps["critic"](experience.inputs[rows], targets[rows], experience.weights[rows])
            self._batches += 1
            self._optimisers["critic"].step(rate * min(1, self._batches / _WARM_UP_BATCHES), gradients)
        torch._foreach_lerp_(list(self._target.parameters()), list(self._critic.networks.parameters()), _TARGET_RATE)
        return loss.item()

    def _gain_of_other_choices(self, state: State, action: Tensor, value: Tensor, probs: Tensor) -> Tensor:
        """Each row tries one other option of one group, so the cost is the same for any number of options."""
        sizes = self._choices
        group = torch.randint(len(sizes), (len(action), 1), device=action.device)
        size, first = sizes[group], (sizes.cumsum(0) - sizes)[group]
        columns = torch.arange(action.shape[1], device=action.device)
        in_group = (columns >= first) & (columns < first + size)
        chosen = (action * in_group).argmax(1, keepdim=True)
        other = first + (chosen - first + 1 + (torch.rand(size.shape, device=action.device) * (size - 1)).long()) % size
        with torch.no_grad():
            changed = torch.where(in_group, columns == other, action)
            gain = self._critic(self._dynamics, state, changed) - value
        return (probs.gather(1, other) * (size - 1) * len(sizes))[:, 0] * gain

    def _deploy(self) -> None:
        units, layers = self._critic.standardise, [(weight.T, bias) for weight, bias in self._actor.layers]
        matrix = layers[0][0] / units.scale
        layers[0] = matrix, layers[0][1] - matrix @ units.centre
        self._controller.adopt(layers)


def _clipped(gradient: Tensor) -> Tensor:
    norms = gradient.flatten(1).norm(dim=1) + 1e-12
    return (gradient.movedim(0, -1) * (_STEEPEST_SLOPE * norms.mean() / norms).clamp(max=1)).movedim(-1, 0)


def _joined(parts: list[_Experience]) -> _Experience:
    return _Experience(*map(torch.cat, zip(*parts, strict=True)))


KIND = ActorCritic
