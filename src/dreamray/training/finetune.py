"""Polishing a controller's last layer in the real env, and deciding whether that helped."""

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.cma import CmaConfig
from dreamray.agents.search import Search
from dreamray.agents.tasks import RealTask, score_population
from dreamray.agents.workers import Payload, Workers
from dreamray.config.stages import FinetuneConfig
from dreamray.core.errors import InputError
from dreamray.core.job import Metrics
from dreamray.core.score import Score
from dreamray.core.seeds import derive_seed, training_seed
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.training.budget import Budget
from dreamray.training.checkpoint import RunState
from dreamray.training.pools import WorkerPools


def finetune_kept_agent(state: RunState, pools: WorkerPools) -> None:
    progress, config = state.progress, state.progress.config
    if progress.is_within_stage and not progress.is_finetuning:
        raise InputError(f"round {progress.round} is under way, and must end before fine-tuning; let the run go on")
    state.begin("finetune")
    agent, progress.is_finetuning = Agent.load(state.folder.agent), True
    seed = derive_seed(config.seed, progress.best_round, "finetune")
    tuning = Finetuning(agent, config.finetune, pools.collectors, Budget(progress).for_finetuning, seed)
    state.complete(tuning)
    # A kill may come between saving the tuned agent and noting that, and the search must not then begin from it.
    state.save(tuning)
    agent.network.weights.copy_(tuning.weights)
    agent.save(state.folder.agent)
    state.display.say(f"fine-tuning took {tuning.done:,} real steps, and {'is' if tuning.improved else 'is not'} kept")
    progress.real_steps += tuning.done
    progress.finetuned_round, progress.finetuning_helped = progress.best_round, tuning.improved
    progress.final_score, progress.is_finetuning = None, False
    state.save()


class Finetuning:
    """Generations of CMA-ES, then both controllers on the same new episodes. `weights` is the better one's.

    Its count is of raw steps. Nothing begins that could take it past `total`.
    """

    def __init__(self, agent: Agent, config: FinetuneConfig, workers: Workers, total: int, seed: int) -> None:
        self._config, self._workers, self._seed, self._env = config, workers, seed, agent.config.env
        self.total, self.done, self._generation = total, 0, 0
        self.weights, self.improved = agent.network.weights.clone(), False
        self.finished = not self._has_room()
        self._tuned = agent.network.last_layer_size
        last = self.weights[-self._tuned :]
        sigma = config.sigma * (float(last.square().mean().sqrt()) or 1.0)
        self._search = Search(last.numpy(), CmaConfig(population=config.population, sigma=sigma), seed)
        workers.broadcast(Payload(agent))

    def update(self) -> Metrics:
        config = self._config
        if self._has_room():
            fitness = self._play(self._search.ask(), config.episodes)[1].mean(1)
            self._search.tell(fitness)
            return {"fitness": fitness.mean(), "best_fitness": fitness.max()}
        if self.done + 2 * config.comparison_episodes * self._env.step_limit > self.total:
            self.finished = True  # steps that a rig played before a crash have taken the room
            return {}
        pair = np.stack([self.weights[-self._tuned :].numpy(), self._search.mean])
        (_, tuned), (before, after) = self._play(pair, config.comparison_episodes)
        gain = Score.of(after - before)
        self.finished, self.improved = True, gain.return_mean > gain.error
        self.weights = torch.from_numpy(tuned) if self.improved else self.weights
        return {"return_before": before.mean(), "return_after": after.mean()}

    def state_dict(self) -> dict[str, Tensor]:
        counts = torch.tensor([self.done, self._generation, self.finished, self.improved])
        return {"counts": counts, "weights": self.weights, **with_prefix("search", self._search.save())}

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        self.done, self._generation, finished, improved = saved["counts"].tolist()
        self.finished, self.improved, self.weights = bool(finished), bool(improved), saved["weights"].clone()
        self._search.load(under_prefix("search", saved))

    def _has_room(self) -> bool:
        return self.done + self._config.least_episodes * self._env.step_limit <= self.total

    def _play(self, last_layers: np.ndarray, episodes: int) -> tuple[np.ndarray, np.ndarray]:
        """Whole controllers, and their returns `[candidates, episodes]`."""
        candidates = np.tile(self.weights.numpy(), (len(last_layers), 1))
        candidates[:, -self._tuned :] = last_layers
        seeds = [training_seed(self._seed, self._generation, number) for number in range(episodes)]
        played = score_population(self._workers, RealTask, self._env.batch, candidates, seeds)
        self.done, self._generation = self.done + played.steps, self._generation + 1
        return candidates, played.returns
