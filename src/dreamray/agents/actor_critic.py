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
from torch import Tensor
from torch.nn import functional

from dreamray.agents.agent import Agent, AgentSpec
from dreamray.agents.base import Cycle, Trainer
from dreamray.agents.config import ControllerConfig
from dreamray.agents.critic import Critic
from dreamray.agents.network import NetworkController, Population, require_finite, with_habit
from dreamray.agents.starts import affordable, replayed_states
from dreamray.agents.workers import Pools
from dreamray.core.episode import Batch
from dreamray.core.job import Metrics
from dreamray.core.layout import Layout, gumbel
from dreamray.core.protocols import Policy, State, copied, select_rows
from dreamray.core.seeds import derive_seed, seeded, uniform_rows
from dreamray.core.settings import Layers
from dreamray.core.soap import Soap
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.models.base import DynamicsModel, RealStep
from dreamray.models.perceptron import Perceptron, activate

# An update of the trainer makes this many batches of experience, fits the critic to them, and then the actor.
_CRITIC_BATCHES, _ACTOR_BATCHES = 10, 5
_WARM_UP_BATCHES = 20
_TARGET_RATE = 0.4
_RECENT_SHARE = 0.25
_CALIBRATION_STATES = 32_768
# For each number of an action. An actor that is sure of itself early keeps the first gait that works.
_FIRST_ENTROPY, _LAST_ENTROPY = 0.4, -1.0
# As a share of the most that a choice can have.
_CHOICE_ENTROPY = 0.4
_FIRST_ENTROPY_WEIGHT, _ENTROPY_RATE = 0.02, 0.02


class ActorCriticConfig(ControllerConfig):
    """An actor-critic in short dreams that are anchored to real steps."""

    DEFAULTS: ClassVar = {
        "always": {"collect": {"random_share": 0.0}},
        "numbers": {"collect": {"every": 200}},
        # Held actions would start it on slow gaits, which it does not leave again.
        "frequent updates": {"collect": {"stickiness": 0.0}, "controller": {"updates": 800, "later_updates": 56}},
    }
    WHY_NOT_REAL: ClassVar = "it learns from real steps and dreams at once"

    layers: Layers = (128, 128)
    """Units of the hidden layers, in the actor and in each critic."""
    updates: int = Field(4000, ge=1)
    """Updates of the critic on the first episodes. The actor gets half as many."""
    later_updates: int = Field(2000, ge=1)
    """The same in each later round, or for each `collect.every` steps."""
    batch: int = Field(256, ge=2, le=65536)
    """Steps in an update, of which half are real and half are dreamed."""
    horizon: int = Field(3, ge=1, le=100)
    """Agent steps in a dream, and in the return of a real step."""
    learning_rate: float = Field(1.5e-3, gt=0)
    """Peak rate of the actor and the critic."""
    discount: float = Field(0.99, ge=0, lt=1)
    """Of rewards, for each agent step."""

    def more_training(self) -> str:
        return f"controller.later_updates={2 * self.later_updates}"


class ActorCritic(NetworkController):
    """The actor's outputs are the logits of choices, the means of numbers before a tanh, and those numbers' spreads."""

    Config: ClassVar[type[ControllerConfig]] = ActorCriticConfig
    config: ActorCriticConfig

    def __init__(self, agent_spec: AgentSpec, dynamics: DynamicsModel) -> None:
        layout = Layout.of(agent_spec.spec.action)
        super().__init__(agent_spec, dynamics, layout.size + layout.continuous)
        # The trainer folds the inputs' units into the first layer.
        self.scale.fill_(dynamics.feature_size**0.5)
        self.critic = Critic(dynamics, self.config.layers)

    def trainer(self, agent: Agent, pools: Pools) -> Trainer:
        return ActorCriticTrainer(agent, pools)

    def policy(self, dynamics: DynamicsModel, explore: bool = False) -> Policy:
        return (_Noisy if explore else Population)(self, dynamics)

    def activate(self, values: Tensor) -> Tensor:
        return activate(values.mT).mT

    def squash(self, numbers: Tensor) -> Tensor:
        return numbers.tanh()

    def log_std(self, outputs: Tensor) -> Tensor:
        return (outputs[:, self.layout.size :] + 1.5).sigmoid() * 5.5 - 5

    def perturbed(self, outputs: Tensor, normal: Tensor) -> Tensor:
        """Outputs for which `to_action` gives a draw, from standard normal noise of an action's size."""
        for_choices, for_numbers = self.layout.split(normal)
        for_choices = (
            gumbel(torch.special.ndtr(for_choices).clamp(1e-7, 1 - 1e-7)) if self.layout.choices else for_choices
        )
        return outputs[:, : self.layout.size] + torch.cat(
            [for_choices, for_numbers * self.log_std(outputs).exp()], dim=1
        )


class _Noisy(Population):
    _controller: ActorCritic

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        # Random play has the keys from zero up.
        noise = torch.special.ndtri(uniform_rows(~state["rng_key"], self._controller.layout.size))
        outputs = self._controller.perturbed(self.outputs(state, memory), noise)
        return self._controller.to_action(outputs), memory


class _Experience(NamedTuple):
    states: State
    inputs: Tensor  # of the critic
    returns: Tensor
    weights: Tensor  # the chance of having got there


class ActorCriticTrainer(Trainer):
    """It counts the critic's batches. It runs in this process, since its steps are too small to be worth sending."""

    def __init__(self, agent: Agent, pools: Pools) -> None:
        super().__init__(agent, pools)
        controller = agent.controller
        assert isinstance(controller, ActorCritic)
        self._controller, self._critic, self._config = controller, controller.critic, controller.config
        self._dynamics, self._layout = agent.dynamics, controller.layout
        sizes = [agent.dynamics.feature_size, *self._config.layers, self._layout.size + self._layout.continuous]
        self._actor, self._target = Perceptron(sizes, last_gain=0.01), copy.deepcopy(self._critic.networks)
        self._optimisers = {
            name: Soap(network.parameters(), weight_decay=0.02, sample_every=4, renew_every=60)
            for name, network in {"actor": self._actor, "critic": self._critic.networks}.items()
        }
        self._batches, self._log_entropy_weight = 0, math.log(_FIRST_ENTROPY_WEIGHT)

    def begin(self, cycle: Cycle) -> None:
        self._cycle, self.total = cycle, cycle.count(self._config.updates, self._config.later_updates)
        positions = cycle.replay.evenly(affordable(self.agent, _CALIBRATION_STATES))
        self._critic.standardise.calibrate(
            self._dynamics.features(replayed_states(self._dynamics, cycle.replay, positions))
        )
        self.refresh()

    def refresh(self) -> None:
        self._dream = self._cycle.payload.dream()

    def update(self) -> Metrics:
        seed, config = derive_seed(self._cycle.seed, self.done), self._config
        # The rate falls within each cycle, so that the actor has settled when it next plays.
        rate = config.learning_rate * self._cycle.rate * (0.6 + 0.4 * math.cos(math.pi * self.done / self.total))
        with seeded(seed), torch.no_grad():
            rng, count = np.random.default_rng(seed), _CRITIC_BATCHES * config.batch // 2
            experience = _joined([self._real(count, rng), *self._dreamed(math.ceil(count / config.horizon), rng)])
            with torch.enable_grad():
                metrics = self._fit_critic(experience, rate) | self._fit_actor(experience, rate)
            self._deploy()
        self.done, self.steps = self.done + _CRITIC_BATCHES, self.steps + count
        return {"value": float(self._critic.units[0])} | metrics

    def state_dict(self) -> dict[str, Tensor]:
        scalars = torch.tensor([self._batches, self._log_entropy_weight], dtype=torch.float64)
        saved = super().state_dict() | {"scalars": scalars}
        for name, optimiser in self._optimisers.items():
            saved |= with_prefix(f"{name}_optimiser", optimiser.save())
        return saved | with_prefix("actor", self._actor.state_dict()) | with_prefix("target", self._target.state_dict())

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        super().load_state_dict(saved)
        self._batches, self._log_entropy_weight = int(saved["scalars"][0]), float(saved["scalars"][1])
        self._actor.load_state_dict(under_prefix("actor", saved))
        self._target.load_state_dict(under_prefix("target", saved))
        for name, optimiser in self._optimisers.items():
            optimiser.load(under_prefix(f"{name}_optimiser", saved))

    def _stretches(self, count: int, rng: np.random.Generator) -> tuple[list[State], Batch]:
        """Real windows, and the model's state at each of their observations."""
        replay, dynamics = self._cycle.replay, self._dynamics
        positions = replay.positions(count, rng, recent_share=_RECENT_SHARE)
        batch, states = replay.windows(positions, self._config.horizon), [replayed_states(dynamics, replay, positions)]
        for action, code in zip(batch.action.unbind(1), batch.obs["mean"][:, 1:].unbind(1), strict=True):
            states.append(dynamics.observe(copied(states[-1]), action, code))
        return states, batch

    def _real(self, count: int, rng: np.random.Generator) -> _Experience:
        states, batch = self._stretches(count, rng)
        dynamics, discount, usable = self._dynamics, self._config.discount, batch.has_next | batch.terminated
        steps = zip(states, batch.action.unbind(1), batch.reward.unbind(1), usable.unbind(1), strict=False)
        returns = sum(discount**age * self._dream.shaped(*step) * counts for age, (*step, counts) in enumerate(steps))
        lengths = usable.sum(1)
        last = {key: torch.stack([state[key] for state in states])[lengths, torch.arange(count)] for key in states[0]}
        returns = returns + discount**lengths * ~batch.terminated.any(1) * self._value(last)
        action = batch.action[:, 0]
        inputs = self._critic.inputs(dynamics, states[0], action, dynamics.forecast(states[0], action))
        return _Experience(states[0], inputs, returns, usable[:, 0].float())

    def _dreamed(self, count: int, rng: np.random.Generator) -> list[_Experience]:
        """One for each step, with its return to the dream's end."""
        states, batch = self._stretches(count, rng)
        dynamics, state, alive, steps = self._dynamics, states[0], torch.ones(count), []
        real = batch.action, batch.obs["mean"][:, 1:], batch.reward, batch.has_next, batch.terminated
        for beside in map(RealStep, states, *(part.unbind(1) for part in real), strict=False):
            forecast = dynamics.forecast(state, action := self._draw(state))
            following, reward, p_end = dynamics.imagine_beside(state, action, forecast, beside, self._dream.temperature)
            inputs = self._critic.inputs(dynamics, state, action, forecast)
            steps.append((_Experience(state, inputs, self._dream.shaped(state, action, reward), alive), 1 - p_end))
            state, alive = following, alive * (1 - p_end)
        value = self._value(state)
        for step, goes_on in reversed(steps):
            value = step.returns.addcmul_(goes_on, value, value=self._config.discount)
        return [step for step, _ in steps]

    def _outputs(self, state: State) -> Tensor:
        outputs = self._actor(self._critic.standardise(self._dynamics.features(state)))
        with torch.no_grad():
            habit = self._dynamics.habitual(state)
        return with_habit(outputs, habit)

    def _draw(self, state: State) -> Tensor:
        outputs = self._outputs(state)
        return self._controller.to_action(
            self._controller.perturbed(outputs, torch.randn(len(outputs), self._layout.size))
        )

    def _value(self, state: State) -> Tensor:
        return self._critic.in_env_units(self._critic(self._dynamics, state, self._draw(state), self._target))

    def _fit_critic(self, experience: _Experience, rate: float) -> Metrics:
        targets = self._critic.rescale(experience.returns, self._dynamics.typical_reward() / 10, self._target)
        for rows in torch.randperm(len(targets)).chunk(_CRITIC_BATCHES):
            values = self._critic.networks(experience.inputs[rows])[..., 0]
            errors = (values - targets[rows]).square()
            (loss := (errors * experience.weights[rows]).mean()).backward()
            self._batches += 1
            self._optimisers["critic"].step(rate * min(1, self._batches / _WARM_UP_BATCHES))
        with torch.no_grad():
            torch._foreach_lerp_(
                list(self._target.parameters()), list(self._critic.networks.parameters()), _TARGET_RATE
            )
        return {"critic": loss.item()}

    def _fit_actor(self, experience: _Experience, rate: float) -> Metrics:
        layout = self._layout
        parts = layout.continuous + len(layout.choices)
        of_a_number = _LAST_ENTROPY + (_FIRST_ENTROPY - _LAST_ENTROPY) * self._cycle.youth
        target = of_a_number * layout.continuous + _CHOICE_ENTROPY * sum(map(math.log, layout.choices))
        for rows in torch.randint(len(experience.weights), (_ACTOR_BATCHES, self._config.batch)):
            value, entropy = self._value_and_entropy(select_rows(experience.states, rows))
            ((value + math.exp(self._log_entropy_weight) * entropy) * -experience.weights[rows]).mean().backward()
            self._optimisers["actor"].step(rate * min(1, self._batches / _WARM_UP_BATCHES / 2))
            lack = min(max((target - entropy.mean().item()) / parts, -1), 1)
            self._log_entropy_weight = min(max(self._log_entropy_weight + _ENTROPY_RATE * lack, -12), 0)
        return {"entropy": entropy.mean().item()}

    def _value_and_entropy(self, state: State) -> tuple[Tensor, Tensor]:
        """Gradients reach the numbers through the critic, and the choices through their probabilities."""
        controller, layout, outputs = self._controller, self._layout, self._outputs(state)
        noise = torch.randn(len(outputs), layout.size)
        scores, numbers = layout.split(controller.perturbed(outputs, noise))
        action = layout.choose(scores.detach(), numbers.tanh())
        value, entropy = self._critic(self._dynamics, state, action), outputs.new_zeros(len(outputs))
        if layout.continuous:
            log_slope = 2 * (math.log(2) - numbers - functional.softplus(-2 * numbers))
            surprise = 0.5 * (layout.split(noise)[1].square() + math.log(2 * math.pi)) + controller.log_std(outputs)
            entropy = (surprise + log_slope).sum(1)
        if layout.choices:
            log_probs = layout.log_probs(layout.split(outputs)[0]).T
            entropy = entropy - (log_probs.exp() * log_probs).sum(1)
            value = value + self._gain_of_other_choices(state, action.detach(), value.detach(), log_probs.exp())
        return value, entropy

    def _gain_of_other_choices(self, state: State, action: Tensor, value: Tensor, probs: Tensor) -> Tensor:
        """Each row tries one other option of one group, so the cost is the same for any number of options."""
        sizes = torch.tensor(self._layout.choices)
        group = torch.randint(len(sizes), (len(action), 1))
        size, first = sizes[group], (sizes.cumsum(0) - sizes)[group]
        columns = torch.arange(action.shape[1])
        in_group = (columns >= first) & (columns < first + size)
        chosen = (action * in_group).argmax(1, keepdim=True)
        other = first + (chosen - first + 1 + (torch.rand(size.shape) * (size - 1)).long()) % size
        with torch.no_grad():
            gain = self._critic(self._dynamics, state, torch.where(in_group, columns == other, action)) - value
        return (probs.gather(1, other) * (size - 1) * len(sizes))[:, 0] * gain

    def _deploy(self) -> None:
        units, layers = self._critic.standardise, [(weight.T, bias) for weight, bias in self._actor.layers]
        matrix = layers[0][0] / units.scale
        layers[0] = matrix, layers[0][1] - matrix @ units.centre
        require_finite([weights := self._controller.flatten(layers)])
        self._controller.weights.copy_(weights)


def _joined(parts: list[_Experience]) -> _Experience:
    states, *tensors = zip(*parts, strict=True)
    return _Experience({key: torch.cat([each[key] for each in states]) for key in states[0]}, *map(torch.cat, tensors))


KIND = ActorCritic
