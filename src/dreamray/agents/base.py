"""What a kind of controller is made of: a module that the agent file holds, and a trainer."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor, nn

from dreamray.agents.config import ControllerConfig
from dreamray.agents.rollout import rollout
from dreamray.core.job import Metrics
from dreamray.core.layout import Layout
from dreamray.core.protocols import Policy, State
from dreamray.core.seeds import training_seed
from dreamray.data.replay import Replay
from dreamray.envs.long_dream import for_scoring
from dreamray.models.base import DynamicsModel

if TYPE_CHECKING:
    from dreamray.agents.agent import Agent, AgentSpec
    from dreamray.agents.goal import Goal
    from dreamray.agents.workers import Payload, Pools, Workers


@dataclass(frozen=True)
class Cycle:
    """One turn of the loop, as a trainer sees it."""

    payload: Payload
    replay: Replay
    seed: int
    is_first: bool = True
    """Nothing has been learned yet."""
    stretch: float | None = None
    """With `collect.every`: how many times its later count of updates the new steps are worth."""
    rate: float = 1.0
    """Multiplies learning rates. It falls as a budget runs out."""
    youth: float = 0.0
    """Falls from 1 towards 0 as real steps are gathered, and sooner under a small budget."""
    rarity: float = 0.0
    """Falls from 1 to 0 as rare rewards are found. It is 0 where they are not rare."""
    allowance: int | None = None
    """Raw steps that may be played in the real arena."""
    goal: Goal | None = None
    """The reward and the limits, for a model that is fitted to a whole log."""

    def dream_return(self, episodes: int = 16) -> float:
        """Of the agent as it is now, in the training dream. Each call of a cycle has the same starts and noise."""
        agent, seeds = self.payload.agent, [training_seed(self.seed, number) for number in range(episodes)]
        policy = agent.controller.dream_policy(agent.dynamics)
        return float(rollout(for_scoring(self.payload.dream()), policy, seeds).returns.mean())

    def count(self, first: int, later: int) -> int:
        if self.stretch is None:
            return first if self.is_first else later
        return max(first * self.is_first, math.ceil(later * self.stretch))


class Trainer:
    """It lives for the whole run. In each cycle, `update` is called until `done` reaches `total`.

    A checkpoint may come between any two calls. A resumed trainer gets `load_state_dict`, and then `begin` with the
    cycle that it was in, so `begin` must leave the agent alone unless `done` is 0. This base trains nothing.
    """

    # Whether a copy, made with no pools, can train on a worker while the loop goes on.
    needs_no_pools = False

    def __init__(self, agent: Agent, pools: Pools) -> None:
        self.agent, self.pools = agent, pools
        self.done = self.total = 0
        self.steps = 0  # These are the steps that were played in its arena in this cycle.

    @property
    def finished(self) -> bool:
        return self.done >= self.total

    @property
    def takes_a_gpu(self) -> bool:
        """Whether a copy that `needs_no_pools` can train an agent that is on one."""
        return False

    @property
    def players(self) -> Workers:
        """Where real episodes can be played while it trains."""
        return self.pools.collectors

    def begin(self, cycle: Cycle) -> None:
        """Set `total`."""

    def update(self) -> Metrics:
        """Train a little, write the result into the agent, and add to `done`."""
        raise NotImplementedError

    def refresh(self) -> None:
        """The dream's temperature has changed, or other work has used the workers."""

    def end(self) -> None:
        """The cycle is over, or has been interrupted for good."""
        self.done = self.steps = 0

    def state_dict(self) -> dict[str, Tensor]:
        return {"counts": torch.tensor([self.done, self.steps])}

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        self.done, self.steps = saved["counts"].tolist()

    def seconds_a_round(self, cycle: Cycle) -> tuple[float, float] | None:
        """Of the first and of a later round, for `dreamray check`. By default, that times an update."""
        return None


class Controller(nn.Module):
    """From the dynamics model's state to an action. Its whole state dict is stored."""

    Config: ClassVar[type[ControllerConfig]] = ControllerConfig
    # A planner searches at every step, so it is slow to dream with and cannot be exported.
    plans = False
    # The code that it aims for unless it is given another, if it follows goals in place of rewards.
    goal: Tensor | None

    def __init__(self, agent_spec: AgentSpec, dynamics: DynamicsModel) -> None:
        super().__init__()
        self.config, self.layout = agent_spec.controller, Layout.of(agent_spec.spec.action)
        self.register_buffer("goal", None)

    def trainer(self, agent: Agent, pools: Pools) -> Trainer:
        return Trainer(agent, pools)

    def policy(self, dynamics: DynamicsModel, explore: bool = False) -> Policy:
        """With `explore`, it collects for training, and may draw noise from its states' `rng_key`."""
        return _Reactive(self, dynamics)

    def dream_policy(self, dynamics: DynamicsModel) -> Policy:
        return self.policy(dynamics)

    def forward(self, features: Tensor) -> Tensor:
        """For a controller with no memory and no `policy` of its own: a score for each choice, then the numbers."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Reactive:
    controller: Controller
    dynamics: DynamicsModel

    def initial(self, rows: int) -> State:
        return {}

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        scores, numbers = self.controller.layout.split(self.controller(self.dynamics.features(state)))
        return self.controller.layout.choose(scores, numbers.clamp(-1, 1)), memory
