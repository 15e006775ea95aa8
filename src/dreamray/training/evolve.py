"""Evolving the controller, in the dream or in the real env."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.config import CmaConfig
from dreamray.agents.search import Search
from dreamray.agents.tasks import DreamTask, RealTask, TaskMaker, score_population
from dreamray.agents.workers import Payload, Workers
from dreamray.core.seeds import training_seed
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.core.trainer import Metrics
from dreamray.data.store import EpisodeStore

# The result is a running average of the search's mean, over about this share of the generations.
_AVERAGED_SHARE = 0.15


class Evolution:
    """One step is one generation. The bundle's controller is the start, and `weights` is the result."""

    def __init__(
        self, payload: Payload, codes: EpisodeStore, workers: Workers, allowance: int | None, seed: int
    ) -> None:
        agent = payload.agent
        assert isinstance(agent.config.controller, CmaConfig)
        self._agent_spec, self._config = agent.config, agent.config.controller
        self._workers, self._allowance, self._seed = workers, allowance, seed
        self._horizon = agent.training_horizon
        self._shortest_useful = self._agent_spec.env.action_repeat * min(len(episode) for episode in codes)
        self.total, self.done, self.steps = self._config.generations, 0, 0
        self.weights = agent.controller.weights.clone()
        self.carried: dict[str, Tensor] = {}  # each round's search starts afresh, around the controller
        self._search = Search(self.weights.numpy(), self._config, seed)
        workers.broadcast(payload)

    @property
    def finished(self) -> bool:
        # Episodes cut shorter than any played so far would say little about a candidate.
        allowance = self._episode_allowance()
        return self.done >= self.total or (allowance is not None and allowance < self._shortest_useful)

    def step(self) -> Metrics:
        seeds = [training_seed(self._seed, self.done, number) for number in range(self._config.episodes)]
        fitness = self._score(self._search.ask(), seeds).mean(1)
        self._search.tell(fitness)
        self.done += 1
        self.weights.lerp_(torch.tensor(self._search.mean).float(), 1 / max(1.0, _AVERAGED_SHARE * self.done))
        return {"fitness": fitness.mean(), "best_fitness": fitness.max(), "sigma": self._search.sigma}

    def save(self) -> dict[str, Tensor]:
        counts = torch.tensor([self.done, self.steps])
        return {"counts": counts, "weights": self.weights, **with_prefix("search", self._search.save())}

    def load(self, saved: dict[str, Tensor]) -> None:
        self.done, self.steps = saved["counts"].tolist()
        self.weights = saved["weights"].clone()
        self._search.load(under_prefix("search", saved))

    def _episode_allowance(self) -> int | None:
        """Raw steps that each episode of the next generation may take."""
        if self._config.arena == "dream" or self._allowance is None:
            return None
        return (self._allowance - self.steps) // (self._config.population * self._config.episodes)

    def _score(self, candidates: np.ndarray, seeds: list[int]) -> np.ndarray:
        make_task: TaskMaker
        if self._config.arena == "dream":
            rows = self._config.task_rows if self._workers.device == "cpu" else self._config.gpu_task_rows
            make_task = partial(DreamTask, horizon=self._horizon)
        else:
            rows, make_task = (self._agent_spec.env.batch, partial(RealTask, allowance=self._episode_allowance()))
        played = score_population(self._workers, make_task, rows, candidates, seeds)
        self.steps += played.steps
        return played.returns
