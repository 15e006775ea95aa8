"""PPO as the controller's trainer: a noisy actor dreams, and is improved with a critic beside it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from dreamray.agents.agent import Agent
from dreamray.agents.base import Cycle, Trainer
from dreamray.agents.config import ControllerConfig
from dreamray.agents.network import NetworkController, require_finite
from dreamray.agents.returns import advantages
from dreamray.agents.rollout import MIN_SURVIVAL, rollout
from dreamray.agents.starts import with_starts
from dreamray.agents.workers import Payload, Pools
from dreamray.core.devices import moved
from dreamray.core.job import Metrics
from dreamray.core.layout import gumbel, pedals
from dreamray.core.optimiser import AdamW
from dreamray.core.protocols import State, Step
from dreamray.core.seeds import derive_seed, uniform_rows
from dreamray.core.settings import Layers
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.envs.dream import Dream, LockstepDream
from dreamray.envs.pool import EnvPool

# A narrower Gaussian makes the ratio of two policies jump.
_MIN_LOG_STD = math.log(0.05)
_CLIP = 0.2
_MAX_GRADIENT_NORM = 1.0
_ITERATIONS_A_TASK = 5


class PpoConfig(ControllerConfig):
    """PPO in short dreams from replayed real states."""

    AMOUNT: ClassVar = "iterations"
    DEFAULTS: ClassVar = {
        "continuous actions": {
            "controller": {"iterations": 100, "later_iterations": 80, "horizon": 16, "fresh_starts": 0.25}
        },
        "images": {
            "controller": {
                "layers": [128, 128],
                "learners": 2,
                "iterations": 150,
                "later_iterations": 100,
                "learning_rate": 1e-3,
                "discount": 0.97,
            }
        },
        "offline": {"controller": {"iterations": 200}},
    }
    WHY_NOT_REAL: ClassVar = "it needs far more steps than a real env should give"

    layers: Layers = (64, 64)
    """Units of the tanh hidden layers, in the actor and in its critic."""
    iterations: int = Field(60, ge=1)
    """Iterations in the first round. In each, every learner dreams and then updates."""
    later_iterations: int = Field(40, ge=1)
    """Iterations in each later round."""
    learners: int = Field(1, ge=1, le=4096)
    """Tasks that train side by side, and whose weights are averaged every 5 iterations."""
    rows: int = Field(256, ge=1, le=1_000_000)
    """Dreams of one learner in an iteration."""
    horizon: int = Field(24, ge=1, le=4096)
    """Agent steps in each of them."""
    fresh_starts: float = Field(0.0, ge=0, le=1)
    """Share of them that start where episodes do. It helps where most stored steps follow a fall with no way back."""
    epochs: int = Field(2, ge=1, le=1000)
    """Passes over an iteration's steps."""
    minibatches: int = Field(4, ge=1, le=65536)
    """Updates in a pass."""
    learning_rate: float = Field(2e-3, gt=0)
    """Of a round's first iteration; it falls to a tenth."""
    discount: float = Field(0.98, ge=0, lt=1)
    """Of rewards, for each agent step."""
    trace_decay: float = Field(0.9, ge=0, le=1)
    """The lambda of generalised advantages. Lower trusts the critic more, and the dream less."""
    entropy: float = Field(0.01, ge=0)
    """Weight of the bonus for keeping choices open."""
    spread: float = Field(0.5, gt=0.05, le=10)
    """Of the noise on Box actions at the start of each round, where their bounds are -1 and 1."""


class PpoNetwork(nn.Module):
    """Both take standardised features. A draw has one-hot choices, and Gaussians' values before they are clipped."""

    value_moments: Tensor

    def __init__(self, agent: Agent, config: PpoConfig) -> None:
        super().__init__()
        action, inputs = agent.network.layout, agent.dynamics.feature_size
        self._layout = action
        self.actor = _network([inputs, *config.layers, action.size], last_gain=0.01)
        if agent.dynamics.habit is None:
            action.split(self.actor_layers()[-1][1])[1][pedals(agent.config.spec.action, agent.config.env.pedals)] = -1
        self.critic = _network([inputs, *config.layers, 1], last_gain=0.1)
        self.log_std = nn.Parameter(torch.full((action.continuous,), math.log(config.spread)))
        # Decaying sums of 1, the return and its square. The critic works in the units that they give.
        self.register_buffer("value_moments", torch.zeros(3, dtype=torch.float64))

    def actor_layers(self) -> list[tuple[Tensor, Tensor]]:
        return [(layer.weight.data, layer.bias.data) for layer in self.actor if isinstance(layer, nn.Linear)]

    def shape_noise(self, uniform: Tensor) -> Tensor:
        for_choices, for_numbers = self._layout.split(uniform)
        std = self.log_std.clamp(min=_MIN_LOG_STD).exp()
        return torch.cat([gumbel(for_choices), torch.special.ndtri(for_numbers) * std], dim=1)

    def draw(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return self._layout.choose(*self._layout.split(outputs + noise))

    def log_prob_and_entropy(self, outputs: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Of each draw, up to a constant. The entropy has a penalty on means that lie far past their limits."""
        (logits, means), (chosen, numbers) = self._layout.split(outputs), self._layout.split(draws)
        log_prob = entropy = outputs.new_zeros(())
        if self._layout.choices:
            log_probs = self._layout.log_probs(logits)
            log_prob, entropy = (log_probs * chosen.T).sum(0), -(log_probs.exp() * log_probs).sum(0)
        if self._layout.continuous:
            log_std = self.log_std.clamp(min=_MIN_LOG_STD)
            log_density = (-0.5 * ((numbers - means) / log_std.exp()).square()).sum(1) - log_std.sum()
            log_prob = log_prob + log_density
            # A mean far past the clipping point has no choice left, and no gradient would bring it back.
            entropy = entropy + (log_std.sum() - (means.abs() - 1).relu().square().sum(1))
        return log_prob, entropy

    def value_units(self) -> tuple[Tensor, Tensor]:
        count, total, square = self.value_moments
        centre = total / count.clamp(min=1e-9)
        variance = square / count.clamp(min=1e-9) - centre.square()
        return centre.float(), variance.maximum(1e-4 * centre.square()).sqrt().float().clamp(min=1e-12)

    def note_returns(self, returns: Tensor) -> None:
        returns = returns.double()
        self.value_moments.mul_(0.9).add_(torch.stack([returns.new_ones(()), returns.mean(), returns.square().mean()]))


class _Tanh(nn.Module):
    """By torch's sigmoid, which is over three times faster on a CPU."""

    def forward(self, values: Tensor) -> Tensor:
        return torch.rsub(values.mul_(2).sigmoid_(), -1, alpha=-2)  # 2 sigmoid(2x) - 1


def _network(sizes: list[int], last_gain: float) -> nn.Sequential:
    layers = [nn.Linear(before, after) for before, after in pairwise(sizes)]
    for layer in layers:
        nn.init.normal_(layer.weight, std=(last_gain if layer is layers[-1] else 1) / math.sqrt(layer.in_features))
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*[part for layer in layers for part in (layer, _Tanh())][:-1])


class RolloutBuffer:
    """Both the World and the Policy of a `rollout`. Its records are `[steps, rows, ...]`, and are reused.

    What a record holds after a row was dropped is finite, and means nothing.
    """

    def __init__(self, agent: Agent, dream: Dream, network: PpoNetwork, rows: int) -> None:
        self._dynamics, self._controller, self._network = agent.dynamics, agent.network, network
        self._dream = LockstepDream(dream)
        zeros = agent.first_codes.new_zeros
        self.inputs = zeros(dream.horizon + 1, rows, agent.dynamics.feature_size)
        self.outputs, self.draws, self.habits = zeros(3, dream.horizon, rows, agent.config.spec.action.size)
        self.rewards, self.p_end = zeros(2, dream.horizon, rows)

    def reset(self, seeds: Sequence[int]) -> State:
        state = self._dream.reset(seeds)
        steps = torch.arange(len(self.draws), device=self.draws.device)
        # The dream's own noise has the keys from zero up.
        keys = ~(state["rng_key"] + steps.unsqueeze(1)).flatten()
        self._noise = self._network.shape_noise(uniform_rows(keys, self.draws.shape[2])).view_as(self.draws)
        self._rows, self._step = torch.arange(len(seeds), device=steps.device), 0
        return self._with_inputs(state)

    def initial(self, rows: int) -> State:
        return {"row": self._rows}

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        self._rows = memory["row"]
        outputs = self._network.actor(state["inputs"])
        if (habit := self._dynamics.habitual(state)) is not None:
            outputs += habit
            self._write(self.habits, habit)
        draws = self._network.draw(outputs, self._noise[self._step].index_select(0, self._rows))
        self._write(self.outputs, outputs)
        self._write(self.draws, draws)
        return draws.clamp_(-1, 1), memory

    def step(self, state: State, action: Tensor) -> Step:
        state, reward, p_end = self._dream.step(state, action)
        self._write(self.rewards, reward)
        self._write(self.p_end, p_end)
        self._step += 1
        return Step(self._with_inputs(state), reward, p_end)

    def stopped(self, state: State) -> Tensor:
        return self._dream.stopped(state)

    def _with_inputs(self, state: State) -> State:
        inputs = self._controller.standardise(self._dynamics.features(state))
        self._write(self.inputs, inputs)
        return {**state, "inputs": inputs}

    def _write(self, record: Tensor, values: Tensor) -> None:
        record[self._step].index_copy_(0, self._rows, values)


class Improved(NamedTuple):
    weights: dict[str, Tensor]
    optimiser_state: dict[str, Tensor]
    steps: int
    metrics: Metrics


class _Samples(NamedTuple):
    inputs: Tensor
    habits: Tensor
    draws: Tensor
    log_prob: Tensor
    advantage: Tensor
    target: Tensor  # of the critic, in its units
    weight: Tensor  # the chance of being alive, with a mean of 1


@dataclass(frozen=True)
class PpoTask:
    """One iteration for each learning rate. The task carries all its state, so it can run anywhere, or again."""

    config: PpoConfig
    weights: dict[str, Tensor]
    optimiser_state: dict[str, Tensor]
    rates: list[float]
    seed: int

    def __call__(self, pool: EnvPool, payload: Payload) -> Improved:
        agent, config, rng = payload.agent, self.config, np.random.default_rng(self.seed)
        with torch.random.fork_rng(devices=[]):
            network = PpoNetwork(agent, config).to(agent.device)
        network.load_state_dict(self.weights)
        optimizer = AdamW(network.parameters(), memory=0.99)
        optimizer.load(self.optimiser_state)
        dream = payload.dream(horizon=min(config.horizon, int(agent.episode_steps)))
        buffer, steps = RolloutBuffer(agent, dream, network, config.rows), 0
        for rate in self.rates:
            played = rollout(buffer, buffer, rng.integers(2**62, size=config.rows).tolist(), cuda_graph=False)
            steps += played.steps
            samples = _samples(buffer, network, config)
            for _ in range(config.epochs):
                order = torch.from_numpy(rng.permutation(len(samples.weight))).to(agent.device)
                for chosen in order.chunk(config.minibatches):
                    batch = _Samples(*(part.index_select(0, chosen) for part in samples))
                    terms = _find_gradients(network, batch, config.entropy)
                    optimizer.step(rate)
        metrics = {"return": float(played.returns.mean())} | {name: float(value) for name, value in terms.items()}
        return Improved(moved(dict(network.state_dict()), "cpu"), optimizer.save(), steps, metrics)


@torch.no_grad()
def _samples(dreamed: RolloutBuffer, network: PpoNetwork, config: PpoConfig) -> _Samples:
    goes_on = 1 - dreamed.p_end
    alive = torch.cat([torch.ones_like(goes_on[:1]), goes_on[:-1].cumprod(0)])
    valid = alive >= MIN_SURVIVAL
    centre, scale = network.value_units()
    values = network.critic(dreamed.inputs).squeeze(2) * scale + centre
    advantage = advantages(dreamed.rewards, config.discount * goes_on, values, valid, config.trace_decay)
    kept = valid.flatten().nonzero().squeeze(1)
    inputs, habits, outputs, draws, advantage, values, alive = (
        part.flatten(0, 1).index_select(0, kept)
        for part in (dreamed.inputs, dreamed.habits, dreamed.outputs, dreamed.draws, advantage, values, alive)
    )
    returns = values + advantage
    network.note_returns(returns)
    centre, scale = network.value_units()
    advantage = (advantage - advantage.mean()) / advantage.std(correction=0).clamp(min=1e-6 * scale)
    log_prob, _ = network.log_prob_and_entropy(outputs, draws)
    return _Samples(inputs, habits, draws, log_prob, advantage, (returns - centre) / scale, alive / alive.mean())


@torch.enable_grad()
def _find_gradients(network: PpoNetwork, batch: _Samples, entropy_weight: float) -> dict[str, Tensor]:
    log_prob, entropy = network.log_prob_and_entropy(network.actor(batch.inputs) + batch.habits, batch.draws)
    ratio = (log_prob - batch.log_prob).clamp(max=5).exp()
    gain = torch.minimum(ratio * batch.advantage, ratio.clamp(1 - _CLIP, 1 + _CLIP) * batch.advantage)
    error = (network.critic(batch.inputs).squeeze(1) - batch.target).square()
    ((error - gain - entropy_weight * entropy) * batch.weight).mean().backward()
    nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM, foreach=True)
    return {"entropy": entropy.detach().mean(), "critic": error.detach().mean()}


class PpoTrainer(Trainer):
    """In an update, each learner takes a few iterations from the same weights, and their results are averaged.

    Only weights travel, so the updates run where the dreams do.
    """

    def __init__(self, agent: Agent, pools: Pools) -> None:
        super().__init__(agent, pools)
        config = agent.config.controller
        assert isinstance(config, PpoConfig)
        self._config, self._network = config, PpoNetwork(agent, config)
        self._optimiser_states: list[dict[str, Tensor]] = [{}] * config.learners

    def begin(self, cycle: Cycle) -> None:
        self._cycle, self._payload = cycle, with_starts(cycle, self._config.fresh_starts)
        self.total = cycle.count(self._config.iterations, self._config.later_iterations)
        if not self.done:
            # The noise starts wide again, to find what the new dream allows.
            self._network.log_std.data.fill_(math.log(self._config.spread))
            if self.agent.network.weights.any():
                for ours, kept in zip(self._network.actor_layers(), self.agent.network.unflatten(), strict=True):
                    torch._foreach_copy_(ours, kept)
        self.refresh()

    def refresh(self) -> None:
        self.pools.dreamers.broadcast(self._payload)

    def update(self) -> Metrics:
        rates = [self._rate(number) for number in range(self.done, min(self.done + _ITERATIONS_A_TASK, self.total))]
        weights = dict(self._network.state_dict())
        tasks = [
            PpoTask(self._config, weights, state, rates, derive_seed(self._cycle.seed, self.done, learner))
            for learner, state in enumerate(self._optimiser_states)
        ]
        results = list(self.pools.dreamers.map(tasks))
        weights = {key: torch.stack([result.weights[key] for result in results]).mean(0) for key in weights}
        require_finite(weights.values())
        self._network.load_state_dict(weights)
        self.agent.network.weights.copy_(self.agent.network.flatten(self._network.actor_layers()))
        self._optimiser_states = [result.optimiser_state for result in results]
        self.done += len(rates)
        self.steps += sum(result.steps for result in results)
        return {name: sum(result.metrics[name] for result in results) / len(results) for name in results[0].metrics}

    def state_dict(self) -> dict[str, Tensor]:
        saved = super().state_dict() | with_prefix("network", self._network.state_dict())
        for learner, state in enumerate(self._optimiser_states):
            saved |= with_prefix(f"optimiser{learner}", state)
        return saved

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        super().load_state_dict(saved)
        self._network.load_state_dict(under_prefix("network", saved))
        self._optimiser_states = [under_prefix(f"optimiser{n}", saved) for n in range(self._config.learners)]

    def _rate(self, iteration: int) -> float:
        return self._config.learning_rate * (0.55 + 0.45 * math.cos(math.pi * iteration / self.total))


class PpoController(NetworkController):
    Config = PpoConfig

    def trainer(self, agent: Agent, pools: Pools) -> Trainer:
        return PpoTrainer(agent, pools)


KIND = PpoController
