"""A controller for a plant, trained by gradients through long dreams beside its log (backpropagation through time).

It begins as a copy of the logged controller. Every member of an ensemble dreams each stretch, so it learns only what
pays, and keeps the limits, in all of them.
"""

import math
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from dreamray.agents.agent import Agent, AgentSpec
from dreamray.agents.base import Controller, Cycle, Trainer
from dreamray.agents.columns import Columns, in_order
from dreamray.agents.config import ControllerConfig
from dreamray.agents.network import require_finite
from dreamray.agents.workers import Pools
from dreamray.core.errors import InputError
from dreamray.core.job import Metrics
from dreamray.core.protocols import Policy, State
from dreamray.core.seeds import derive_seed, seeded
from dreamray.core.settings import Layers
from dreamray.core.soap import Soap
from dreamray.core.spaces import EnvSpec
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.data.timeline import Timeline
from dreamray.models.base import DynamicsModel
from dreamray.models.beside_the_log import BesideTheLog, Paths
from dreamray.models.config import DYNAMICS
from dreamray.models.history import DEPTH, LAGS
from dreamray.models.linear import Linear
from dreamray.models.perceptron import Perceptron

# Actions stay within those that were logged, widened by this share of their range on each side.
_BEYOND_THE_LOG = 0.5
# The gradient that passes a bound, and the scale of a choice's logits.
_LEAK, _CHOICE_GAIN = 0.1, 4.0
_IMITATION_RIDGE = 1e-4
# Each dream's actions are off by a constant, with this deviation in units of half their range.
_OFFSET_STD = 0.1
# The share of dreams that go on from the last update's.
_GOING_ON = 0.5
# A limit is kept by this share of its band, and by so many deviations of a step's error.
_MARGIN_SHARE, _MARGIN_ERRORS = 0.08, 2.0
# Of the penalties, against a reward in units of its logged spread.
_LIMIT_WEIGHT, _DOUBT_WEIGHT, _LEVEL_WEIGHT, _DISAGREEMENT_WEIGHT = 5.0, 0.5, 1.0, 0.3


class BpttConfig(ControllerConfig):
    """Gradients through long dreams beside a plant's log. It keeps `limits`, and comes with an estimate of its gain."""

    AMOUNT: ClassVar = "updates"
    WHY_NOT_REAL: ClassVar = "it dreams beside a log"

    layers: Layers = (32,)
    """Units of the hidden layers, beside a linear part."""
    updates: int = Field(100, ge=1)
    """Updates in a round."""
    batch: int = Field(12, ge=1, le=1024)
    """Stretches of the log in an update. Each member of the ensemble dreams them all."""
    horizon: int = Field(192, ge=2, le=10_000)
    """Steps in a dream."""
    learning_rate: float = Field(1e-2, gt=0)
    """The peak rate."""

    def check(self, run: Any, spec: EnvSpec) -> None:
        super().check(run, spec)
        if not DYNAMICS.find(run.dynamics.kind).fits_a_timeline:
            raise InputError("controller.kind=bptt needs dynamics.kind=linear or narx; change one or the other")


class Bptt(Controller):
    """The numbers of its action stay between `bounds`, and move by at most `max_change` in a step."""

    Config = BpttConfig
    config: BpttConfig

    units: Tensor
    bounds: Tensor
    max_change: Tensor

    def __init__(self, agent_spec: AgentSpec, dynamics: DynamicsModel) -> None:
        super().__init__(agent_spec, dynamics)
        size, count = dynamics.feature_size, self.layout.continuous
        self.linear = nn.Parameter(torch.zeros(size + 1, self.layout.size))
        self.network = Perceptron([size, *self.config.layers, self.layout.size], last_gain=0, activation=torch.tanh)
        self.network.weights[0].data *= 0.5
        self.register_buffer("units", torch.tensor([[0.0], [1.0]]).repeat(1, size))
        self.register_buffer("bounds", torch.tensor([[-1.0], [1.0]]).repeat(1, count))
        self.register_buffer("max_change", torch.full((count,), 2.0))
        self._limits_changes = bool(agent_spec.max_change)

    def trainer(self, agent: Agent, pools: Pools) -> Trainer:
        return BpttTrainer(agent, pools)

    def policy(self, dynamics: DynamicsModel, explore: bool = False) -> Policy:
        assert isinstance(dynamics, Linear)
        return _Acting(self, dynamics)

    def decide(self, model: Linear, state: State) -> Tensor:
        """For states with any leading axes. Gradients pass straight through a choice, and leak through a bound."""
        inputs = ((model.features(state) - self.units[0]) * self.units[1]).flatten(0, -2)
        outputs = torch.addmm(self.linear[-1], inputs, self.linear[:-1]) + self.network(inputs)
        scores, wanted = self.layout.split(outputs) if self.layout.choices else (outputs, outputs)
        if self._limits_changes:
            last = self.layout.split(model.last_action(state))[1].flatten(0, -2)
            wanted = wanted.clamp(last - self.max_change, last + self.max_change)
        action = wanted.clamp(*self.bounds)
        if action.requires_grad:
            action = action + _LEAK * (wanted - wanted.detach()) * (action != wanted)
        if self.layout.choices:
            chances = self.layout.log_probs(scores * _CHOICE_GAIN).T.exp()
            action = self.layout.choose(scores, action) + functional.pad(
                chances - chances.detach(), (0, action.shape[1])
            )
        return action.unflatten(0, state["z"].shape[:-1])

    @torch.no_grad()
    def set_bounds(self, agent: Agent, log: Timeline) -> None:
        """A limit goes before what the log has seen."""
        columns, first = Columns(agent.config.spec, agent.codec), self.layout.one_hot_size
        low, high = self.layout.split(log.action[log.is_step])[1].aminmax(dim=0)
        self.bounds.copy_(
            torch.stack([low.lerp(high, -_BEYOND_THE_LOG), high.lerp(low, -_BEYOND_THE_LOG)]).clamp(-1, 1)
        )
        names, config = columns.obs + columns.action, agent.config
        limits: dict[str, Any] = dict(zip(names, in_order(config.limits, names, "limits"), strict=True))
        changes: dict[str, Any] = dict(zip(names, in_order(config.max_change, names, "max_change"), strict=True))
        for name, (place, least, most) in columns.actions.scaled.items():
            # A little inside, so that rounding never takes an action past its limit.
            unit, bounds = 2 / max(most - least, 1e-12), self.bounds[:, place - first]
            if limits[name]:
                bounds.clamp_((limits[name][0] - least) * unit - 1 + 1e-6, (limits[name][1] - least) * unit - 1 - 1e-6)
            self.max_change[place - first] = changes[name] * unit - 1e-6 if changes[name] else 2

    @torch.no_grad()
    def imitate(self, beside: BesideTheLog) -> Tensor:
        """Become the logged controller, by regression. Gives the share of each action's spread that this misses."""
        log = beside.log
        features, rows = beside.model.features(beside.states(torch.arange(len(log)))), log.settled(LAGS)
        self.units.copy_(torch.stack([features[rows].mean(0), 1 / log.spreads[beside.model.shown // DEPTH]]))
        inputs, missed = functional.pad((features - self.units[0]) * self.units[1], (0, 1), value=1).double(), []
        for column, action in enumerate(log.action.double().T):
            # At a bound, an action says nothing of the law behind it.
            is_free = (action > action[rows].min()) & (action < action[rows].max())
            is_free = rows & is_free & is_free.roll(1)
            own = is_free if is_free.sum() > max(2 * inputs.shape[1], rows.sum() / 10) else rows
            gram = inputs[own].T @ inputs[own] + _IMITATION_RIDGE * own.sum() * torch.eye(inputs.shape[1])
            self.linear[:, column] = torch.linalg.solve(gram, inputs[own].T @ action[own])
            exact = torch.linalg.lstsq(inputs[own], action[own, None], driver="gelsd").solution[:, 0]
            missed.append((action - inputs @ exact)[own].square().mean().sqrt() / action[rows].std(correction=0))
        for values in self.network.layers[-1]:
            values.zero_()
        return torch.stack(missed).float()


class _Acting:
    def __init__(self, controller: Bptt, model: Linear) -> None:
        self._controller, self._model = controller, model

    def initial(self, rows: int) -> State:
        return {}

    @torch.no_grad()
    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        return self._controller.decide(self._model, state), memory


class BpttTrainer(Trainer):
    def __init__(self, agent: Agent, pools: Pools) -> None:
        super().__init__(agent, pools)
        assert isinstance(agent.controller, Bptt) and isinstance(agent.dynamics, Linear)
        self._controller, self._model, self._config = agent.controller, agent.dynamics, agent.controller.config
        self._optimiser = Soap(self._controller.parameters(), weight_decay=0.0, sample_every=1, renew_every=10)
        self._ends: State = {}

    def begin(self, cycle: Cycle) -> None:
        assert cycle.goal is not None
        model, log = self._model, Timeline.of(cycle.replay, self.agent.config.spec.names)
        self._cycle, self._goal, self.total = cycle, cycle.goal, self._config.updates
        self._beside = BesideTheLog(model, log, model.training_members)
        self._horizon = max(1, min(self._config.horizon, int(log.steps_left.max()) // 2))
        self._firsts = (log.is_step & (log.steps_left >= self._horizon)).nonzero()[:, 0]
        self._reward_unit = float(cycle.goal.logged_rewards(log)[log.is_step].std(correction=0)) or 1.0
        band = (cycle.goal.high - cycle.goal.low).nan_to_num(posinf=0)
        self._margin = (_MARGIN_SHARE * band + _MARGIN_ERRORS * model.noise).clamp(min=0.05)
        self._margin = self._margin.where(band == 0, self._margin.minimum(band / 3))
        self._levels = torch.stack(log.z.unfold(0, self._horizon, max(1, self._horizon // 8)).mean(2).aminmax(dim=0))

    def update(self) -> Metrics:
        config, controller, share = self._config, self._controller, self.done / self.total
        with seeded(derive_seed(self._cycle.seed, self.done)), torch.enable_grad():
            firsts, start = self._starts()
            offsets = functional.pad(
                torch.randn(config.batch, controller.layout.continuous), (controller.layout.one_hot_size, 0)
            )
            offsets *= _OFFSET_STD * (self._beside.log.action.std(0) > 0)
            paths = self._beside.dream(
                firsts, self._horizon, lambda state, _: controller.decide(self._model, state), offsets, start=start
            )
            self._ends = {key: values.detach() for key, values in paths.last.items()} | {"row": firsts + self._horizon}
            terms = self._terms(paths)
            torch.stack(list(terms.values())).sum().backward()
        nn.utils.clip_grad_norm_(controller.parameters(), 1.0)
        self._optimiser.step(config.learning_rate * min((self.done + 1) / 10, 0.5 + 0.5 * math.cos(math.pi * share)))
        require_finite(controller.parameters())
        self.done, self.steps = self.done + 1, self.steps + paths.action[..., 0].numel()
        return {name: float(value.detach()) for name, value in terms.items()}

    def state_dict(self) -> dict[str, Tensor]:
        return super().state_dict() | with_prefix("optimiser", self._optimiser.save()) | with_prefix("ends", self._ends)

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        super().load_state_dict(saved)
        self._optimiser.load(under_prefix("optimiser", saved))
        self._ends = under_prefix("ends", saved)

    def _starts(self) -> tuple[Tensor, State]:
        """Some dreams go on from the last update's, since the controller leads to states that the log never had."""
        firsts = self._firsts[torch.randint(len(self._firsts), (self._config.batch,))]
        if not self.done:
            return firsts, self._beside.states(firsts)
        rows = self._ends["row"]
        goes_on = (torch.rand(len(rows)) < _GOING_ON) & (self._beside.log.steps_left[rows] >= self._horizon)
        start = {key: self._ends[key].where(goes_on[:, None], own) for key, own in self._beside.states(firsts).items()}
        return rows.where(goes_on, firsts), start

    def _terms(self, paths: Paths) -> dict[str, Tensor]:
        goal, weights, z = self._goal, (paths.counts / paths.counts.sum()).unsqueeze(1), paths.z[1:]
        rewards = (goal.linearised(paths.steps, self._model.training_rewards) * weights).sum((0, 2)) / self._reward_unit
        depth = ((goal.low + self._margin - z).relu() + (z - goal.high + self._margin).relu()) / self._margin
        # A closed loop's log says little of any level but those that it held.
        levels = z.mean((0, 2))[:, ~self._model.is_exogenous]
        beyond = levels - levels.detach().clamp(*self._levels[:, ~self._model.is_exogenous])
        return {
            "cost": -rewards.mean(),
            "limits": _LIMIT_WEIGHT * (_softly_squared(depth).sum(3) * weights).sum((0, 2)).mean(),
            "doubt": _DOUBT_WEIGHT * (rewards.var() + 1e-8).sqrt(),
            "disagreement": _DISAGREEMENT_WEIGHT * _softly_squared(z - z.mean(1, keepdim=True)).sum(3).mean(),
            "level": _LEVEL_WEIGHT * _softly_squared(beyond).sum(1).mean(),
        }


def _softly_squared(values: Tensor) -> Tensor:
    return functional.huber_loss(values, torch.zeros_like(values), reduction="none")


KIND = Bptt
