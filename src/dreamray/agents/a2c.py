"""An advantage actor-critic in the manner of DreamerV3's, for a model that gradients do not pass through.

The actor follows the score function in short dreams from replayed states, and the critic learns their lambda-returns.
"""

import math
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from dreamray.agents.actor import Actor
from dreamray.agents.agent import Agent, AgentSpec
from dreamray.agents.base import Cycle, Trainer
from dreamray.agents.config import ControllerConfig
from dreamray.agents.critic import Values
from dreamray.agents.network import Population, with_habit
from dreamray.agents.returns import advantages
from dreamray.agents.starts import with_starts
from dreamray.agents.workers import Pools
from dreamray.core.job import Metrics
from dreamray.core.layout import gumbel
from dreamray.core.protocols import Policy, State, select_rows
from dreamray.core.seeds import derive_seed, seeded
from dreamray.core.settings import Layers
from dreamray.core.soap import Soap
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.models.base import DynamicsModel

_TRACE_DECAY = 0.92
_WARM_UP_UPDATES = 20
_SPREAD_RATE = 0.05
# The least entropy of a choice, as a share of the most, and of a number: at last, and while nothing has paid.
_CHOICE_ENTROPIES, _NUMBER_ENTROPIES = (0.15, 0.8), (-1.0, 0.5)
_ENTROPY_RATE = 0.5
# The temperature of a deployed actor's choices.
_DITHER = 0.3
# The share of dreamed steps whose choices are drawn evenly, so that one that the actor has given up is still tried.
_RANDOM_SHARE = 0.1


class A2cConfig(ControllerConfig):
    """An advantage actor-critic in short dreams from replayed real states."""

    AMOUNT: ClassVar = "later_updates"
    DEFAULTS: ClassVar = {
        "always": {"collect": {"random_share": 0.0}},
        # Selection ends by its steps, so short episodes are many.
        "online model": {"collect": {"every": 250}, "evaluation": {"selection_episodes": 200}},
        "frequent updates": {"controller": {"updates": 60, "later_updates": 8}},
    }
    WHY_NOT_REAL: ClassVar = "it needs far more steps than a real env should give"

    layers: Layers = (128, 128)
    """Units of the hidden layers, in the actor and in its critic."""
    updates: int = Field(600, ge=1)
    """Updates on the first episodes."""
    later_updates: int = Field(400, ge=1)
    """The same in each later round, or for each `collect.every` steps."""
    batch: int = Field(192, ge=2, le=65536)
    """Dreams in an update."""
    horizon: int = Field(15, ge=1, le=1000)
    """Agent steps in a dream."""
    learning_rate: float = Field(1.5e-3, gt=0)
    """Of the actor and the critic."""
    discount: float = Field(0.98, ge=0, lt=1)
    """Of rewards, for each agent step."""
    entropy: float = Field(0.003, ge=0)
    """Weight of the bonus for keeping choices open, against advantages in units of the returns' spread."""


class A2c(Actor):
    Config = A2cConfig
    config: A2cConfig

    def __init__(self, agent_spec: AgentSpec, dynamics: DynamicsModel) -> None:
        super().__init__(agent_spec, dynamics)
        self.critic = Values([dynamics.feature_size, *self.config.layers, 1])

    def policy(self, dynamics: DynamicsModel, explore: bool = False) -> Policy:
        return super().policy(dynamics, explore) if explore or not self.layout.choices else _Dithering(self, dynamics)

    def trainer(self, agent: Agent, pools: Pools) -> Trainer:
        return A2cTrainer(agent, pools)


class _Dithering(Population):
    """Choices that the actor likes nearly as well take turns, or it could walk in a circle for a whole episode.

    The turns follow a fixed sequence, so the same observations always give the same actions.
    """

    def initial(self, rows: int) -> State:
        memory = super().initial(rows)
        return memory | {"phase": self._controller.weights.new_full((rows, self._controller.layout.one_hot_size), 0.5)}

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        outputs, phase = self.outputs(state, memory), memory["phase"]
        nudges = functional.pad(_DITHER * gumbel(phase.clamp(0.01, 0.99)), (0, outputs.shape[1] - phase.shape[1]))
        strides = torch.arange(2.0, phase.shape[1] + 2, device=phase.device).mul(math.pi).sqrt()
        return self._controller.to_action(outputs + nudges), memory | {"phase": (phase + strides) % 1}


class A2cTrainer(Trainer):
    needs_no_pools = True

    def __init__(self, agent: Agent, pools: Pools) -> None:
        super().__init__(agent, pools)
        controller = agent.controller
        assert isinstance(controller, A2c)
        self._controller, self._critic, self._config = controller, controller.critic, controller.config
        self._dynamics, self._actor = agent.dynamics, controller.new_network(controller.config.layers)
        weights = [*self._actor.parameters(), *self._critic.parameters()]
        self._optimiser = Soap(weights, weight_decay=0.02, sample_every=4, renew_every=60)
        self._updates, self._spread, self._entropy_weight = 0, 0.0, self._config.entropy

    def begin(self, cycle: Cycle) -> None:
        self._cycle, self.total = cycle, cycle.count(self._config.updates, self._config.later_updates)
        self._payload = with_starts(cycle, 0.0)

    def update(self) -> Metrics:
        config, critic = self._config, self._critic
        with seeded(derive_seed(self._cycle.seed, self.done)), torch.no_grad():
            inputs, habits, actions, normal, rewards, goes_on = self._dream()
            alive = functional.pad(goes_on[:-1].cumprod(0), (0, 0, 1, 0), value=1.0).flatten()
            weights = alive / alive.sum()
            with torch.enable_grad():
                outputs = critic.networks(inputs.flatten(0, 1)).view(len(inputs), -1)
                of_choices, of_numbers, entropy = self._log_probs(inputs[:-1].flatten(0, 1), habits, actions, normal)
            own = self._own_share(of_choices)
            centre, scale = critic.units.tolist()
            values = outputs * scale + centre
            traces = _TRACE_DECAY * own.view_as(rewards)
            advantage = advantages(rewards, config.discount * goes_on, values, torch.ones(()), traces).flatten()
            returns = torch.addcmul(values[:-1].flatten(), own, advantage)
            # Weighted by how seldom the actor makes it, a good choice that it has given up would never come back.
            advantage = advantage.maximum(own * advantage) / self._unit(returns[alive > 0.5])
            with torch.enable_grad():
                error = (outputs[:-1].flatten() - (returns - centre) / scale).square() @ weights
                gain = (of_choices + of_numbers) * advantage + self._entropy_weight * entropy
                (error - gain @ weights).backward()
            self._updates += 1
            self._optimiser.step(config.learning_rate * self._cycle.rate * min(1, self._updates / _WARM_UP_UPDATES))
            self._keep_choices_open(float(entropy @ weights))
            critic.rescale(returns[alive > 0.5], self._prize)
            self._controller.adopt([(weight.T, bias) for weight, bias in self._actor.layers])
            self.done, self.steps = self.done + 1, self.steps + len(returns)
            return {"value": float(returns @ weights), "critic": float(error), "entropy": float(entropy @ weights)}

    def state_dict(self) -> dict[str, Tensor]:
        saved = super().state_dict() | {
            "scalars": torch.tensor([self._updates, self._spread, self._entropy_weight], dtype=torch.float64)
        }
        return saved | with_prefix("actor", self._actor.state_dict()) | with_prefix("optimiser", self._optimiser.save())

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        super().load_state_dict(saved)
        updates, self._spread, self._entropy_weight = saved["scalars"].tolist()
        self._updates = int(updates)
        self._actor.load_state_dict(under_prefix("actor", saved))
        self._optimiser.load(under_prefix("optimiser", saved))

    @property
    def _prize(self) -> float:
        """The size of the best reward, or where that is none, of the worst."""
        low, high = (self._dynamics.reward_range - self._dynamics.reward_offset).aminmax()
        return max(abs(float(high)), self._payload.curiosity) or float(-low) or 1.0

    def _dream(self) -> tuple[Tensor, Tensor | None, Tensor, Tensor, Tensor, Tensor]:
        """Inputs `[T+1, B, F]`; habits, actions and their noise, flat; rewards and chances of going on, `[T, B]`."""
        config, controller, dynamics, dream = self._config, self._controller, self._dynamics, self._payload.dream()
        state = select_rows(dream.starts, torch.randint(len(dynamics.code(dream.starts)), (config.batch,)))
        normal = torch.randn(config.horizon, config.batch, controller.layout.size)
        noise = dynamics.shape_noise(torch.rand(config.horizon * config.batch, dynamics.noise_size).clamp(min=1e-7))
        inputs, steps = [controller.standardise(dynamics.features(state))], []
        is_own = torch.rand(config.horizon, config.batch, 1) >= _RANDOM_SHARE
        for for_actor, for_model, own in zip(normal, noise.chunk(config.horizon), is_own, strict=True):
            outputs = with_habit(self._actor(inputs[-1]), habit := dynamics.habitual(state))
            controller.layout.split(outputs)[0].mul_(own)
            action = controller.to_action(controller.perturbed(outputs, for_actor))
            following, reward, p_end = dynamics.imagine(state, action, for_model, dream.temperature)
            steps.append((habit, action, dream.shaped(state, action, reward), 1 - p_end))
            inputs.append(controller.standardise(dynamics.features(state := following)))
        habits, actions, rewards, goes_on = zip(*steps, strict=True)
        habit = None if habits[0] is None else torch.cat(habits)
        chosen = torch.cat(actions), normal.flatten(0, 1)
        return torch.stack(inputs), habit, *chosen, torch.stack(rewards), torch.stack(goes_on)

    def _log_probs(
        self, inputs: Tensor, habits: Tensor | None, actions: Tensor, normal: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Of the dreamed actions' choices; of their numbers, up to a constant; and the entropy of both."""
        controller, outputs = self._controller, with_habit(self._actor(inputs), habits)
        drawn, log_std = controller.draw(outputs, normal), controller.log_std(outputs)
        chosen, means = controller.layout.split(actions)[0], controller.layout.split(outputs)[1]
        distances = (drawn.numbers.detach() - means[:, : controller.layout.continuous]) / log_std.exp()
        return (drawn.log_probs * chosen).sum(1), -(distances.square() / 2 + log_std).sum(1), drawn.entropy

    def _own_share(self, log_prob: Tensor) -> Tensor:
        """V-trace's weight of a step: the actor's chance of its choices over the dream's, up to 1."""
        chance, even = log_prob.exp(), 1 / math.prod(self._controller.layout.choices)
        return (chance / (chance + _RANDOM_SHARE * (even - chance)).clamp(min=1e-30)).clamp(max=1)

    def _keep_choices_open(self, entropy: float) -> None:
        """An actor that is sure of itself in a wrong dream can waste whole episodes, so the bonus rises as needed."""
        layout, openness = self._controller.layout, max(self._cycle.rarity, self._cycle.youth / 2)
        of_a_choice, of_a_number = (
            np.interp(openness, (0, 1), ends) for ends in (_CHOICE_ENTROPIES, _NUMBER_ENTROPIES)
        )
        least = layout.entropy(of_a_choice, of_a_number)
        lack = min(max((least - entropy) / (len(layout.choices) + layout.continuous), -0.2), 1)
        self._entropy_weight = min(max(self._entropy_weight * math.exp(_ENTROPY_RATE * lack), self._config.entropy), 1)

    def _unit(self, returns: Tensor) -> float:
        """Of advantages. Where no dream finds a reward, dividing by their own spread would make noise look like one."""
        low, high = returns.quantile(torch.tensor([0.05, 0.95])).tolist()
        self._spread += max(_SPREAD_RATE, 1 / (self._updates + 1)) * (high - low - self._spread)
        return max(self._spread, self._prize)


KIND = A2c
