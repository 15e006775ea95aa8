"""CMA-ES as the controller's trainer, in the dream or in the real env."""

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from dreamray.agents.agent import Agent, AgentSpec
from dreamray.agents.base import Cycle, Trainer
from dreamray.agents.config import LongDreamConfig
from dreamray.agents.network import NetworkController
from dreamray.agents.search import Search
from dreamray.agents.starts import with_starts
from dreamray.agents.tasks import DreamTask, RealTask, TaskMaker, score_population
from dreamray.agents.workers import Payload, Pools
from dreamray.core.errors import InputError
from dreamray.core.job import Metrics
from dreamray.core.seeds import training_seed
from dreamray.core.spaces import DiscreteSpec, EnvSpec
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.models.base import DynamicsModel

# The result is a running average of the search's mean, over about this share of the generations.
_AVERAGED_SHARE = 0.15


class CmaConfig(LongDreamConfig):
    """A small network, evolved by CMA-ES."""

    AMOUNT: ClassVar = "generations"
    DEFAULTS: ClassVar = {
        # With a linear controller, a pendulum cannot be swung up.
        "continuous actions": {"controller": {"hidden": 8, "generations": 60, "sigma": 1.0}},
        "images": {
            "controller": {"population": 64, "generations": 100, "sigma": 1.0, "mean_rate": 0.5, "task_rows": 512}
        },
        "real arena": {"controller": {"population": 16, "episodes": 4, "generations": 10, "mean_rate": 1.0}},
    }
    SHAPING: ClassVar = ("hidden", "action_order")

    hidden: int = Field(0, ge=0, le=1024)
    """Units of one tanh hidden layer; 0 gives the paper's linear controller."""
    action_order: tuple[int, ...] | None = None
    """Discrete actions from one extreme to the other, chosen by cutting one output into equal bands."""
    population: int = Field(32, ge=4, le=65536)
    """Candidates in a generation."""
    episodes: int = Field(16, ge=1, le=65536)
    """Episodes that score a candidate; all candidates of a generation get the same seeds."""
    generations: int = Field(40, ge=1)
    """Generations in a round."""
    sigma: float = Field(0.5, gt=0)
    """Spread of the first generation of each round."""
    mean_rate: float = Field(1.0, gt=0, le=1)
    """Share of the way that the search's mean moves towards the best candidates. Lower averages out noise."""
    full_covariance_limit: int = Field(300, ge=0, le=10_000)
    """With more weights than this, the covariance is diagonal."""
    task_rows: int = Field(256, ge=1)
    """Dream episodes in one CPU worker's task. Smaller spreads over more workers; larger runs faster on each."""
    gpu_task_rows: int = Field(16384, ge=1)
    """The same for a GPU."""

    @property
    def layers(self) -> tuple[int, ...]:
        return (self.hidden,) if self.hidden else ()

    def check(self, run: Any, spec: EnvSpec) -> None:
        if self.action_order is None:
            return
        if run.dynamics.habit_weight:
            raise InputError("dynamics.habit_weight needs an output for each action; leave out controller.action_order")
        if not isinstance(spec.action, DiscreteSpec):
            raise InputError("controller.action_order is for Discrete actions; leave it out")
        if sorted(self.action_order) != (
            choices := list(range(spec.action.start, spec.action.start + spec.action.size))
        ):
            raise InputError(f"controller.action_order must list each of {choices} once")

    def real_steps(self, episode_steps: float, action_repeat: int) -> float:
        return self.generations * self.population * self.episodes * episode_steps


class CmaTrainer(Trainer):
    """An update is a generation. Each cycle's search starts around the controller, with its first spread."""

    def __init__(self, agent: Agent, pools: Pools) -> None:
        super().__init__(agent, pools)
        config = agent.config.controller
        assert isinstance(config, CmaConfig)
        self._config, self._is_real = config, config.arena == "real"
        self._search: Search | None = None
        self._saved_search: dict[str, Tensor] = {}

    @property
    def finished(self) -> bool:
        # Episodes cut shorter than any played so far would say little about a candidate.
        allowance = self._episode_allowance()
        shortest = self.agent.config.env.action_repeat * self._cycle.replay.whole.lengths.min()
        return super().finished or (allowance is not None and allowance < shortest)

    def begin(self, cycle: Cycle) -> None:
        config, payload = self._config, with_starts(cycle, self._config.fresh_starts)
        self._cycle, self.total = cycle, cycle.count(config.generations, config.generations)
        self._payload = Payload(self.agent) if self._is_real else payload
        self._workers = self.pools.collectors if self._is_real else self.pools.dreamers
        if not self._is_real:
            tasks = math.ceil(config.population * config.episodes / config.task_rows)
            self.pools.note_tasks(tasks, "a new run with a lower controller.task_rows or a larger population")
        self._search = Search(self.agent.network.weights.numpy(), config, cycle.seed)
        if self.done:
            self._search.load(self._saved_search)
        self.refresh()

    def refresh(self) -> None:
        self._workers.broadcast(self._payload)

    def update(self) -> Metrics:
        search = self._search
        assert search is not None
        seeds = [training_seed(self._cycle.seed, self.done, number) for number in range(self._config.episodes)]
        fitness = self._score(search.ask(), seeds).mean(1)
        search.tell(fitness)
        self.done += 1
        self.agent.network.weights.lerp_(torch.tensor(search.mean).float(), 1 / max(1.0, _AVERAGED_SHARE * self.done))
        return {"fitness": fitness.mean(), "best_fitness": fitness.max(), "sigma": search.sigma}

    def state_dict(self) -> dict[str, Tensor]:
        search = self._search.save() if self._search else self._saved_search
        return super().state_dict() | with_prefix("search", search if self.done else {})

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        super().load_state_dict(saved)
        self._saved_search = under_prefix("search", saved)

    def _episode_allowance(self) -> int | None:
        """Raw steps that each episode of the next generation may take."""
        if not self._is_real or self._cycle.allowance is None:
            return None
        return (self._cycle.allowance - self.steps) // (self._config.population * self._config.episodes)

    def _score(self, candidates: np.ndarray, seeds: list[int]) -> np.ndarray:
        make_task: TaskMaker
        if self._is_real:
            rows, make_task = self.agent.config.env.batch, partial(RealTask, allowance=self._episode_allowance())
        else:
            rows = self._config.task_rows if self._workers.device == "cpu" else self._config.gpu_task_rows
            make_task = partial(DreamTask, horizon=min(self._config.horizon, int(self.agent.episode_steps)))
        played = score_population(self._workers, make_task, rows, candidates, seeds)
        self.steps += played.steps
        return played.returns


class CmaController(NetworkController):
    """With two actions, or with `action_order`, one output is cut into a band for each action."""

    Config = CmaConfig
    _order: Tensor | None

    def __init__(self, agent_spec: AgentSpec, dynamics: DynamicsModel) -> None:
        action, config, order = agent_spec.spec.action, agent_spec.controller, None
        assert isinstance(config, CmaConfig)
        if isinstance(action, DiscreteSpec) and dynamics.habit is None:
            if config.action_order:
                order = torch.tensor(config.action_order) - action.start
            elif action.size == 2:
                order = torch.arange(2)
        super().__init__(agent_spec, dynamics, None if order is None else 1)
        self.register_buffer("_order", order, persistent=False)

    def trainer(self, agent: Agent, pools: Pools) -> Trainer:
        return CmaTrainer(agent, pools)

    def squash(self, numbers: Tensor) -> Tensor:
        return numbers.tanh()

    def to_action(self, outputs: Tensor) -> Tensor:
        if self._order is None:
            return super().to_action(outputs)
        band = ((outputs[:, 0].tanh() + 1) * (len(self._order) / 2)).long()
        return functional.one_hot(self._order[band.clamp_(0, len(self._order) - 1)], self.layout.size).float()


KIND = CmaController
