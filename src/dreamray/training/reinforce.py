"""Training the controller by actor-critic, in short dreams from replayed real states."""

import math

import torch
from torch import Tensor

from dreamray.agents.actor_critic import ActorCritic
from dreamray.agents.config import ActorCriticConfig
from dreamray.agents.workers import Payload, Workers
from dreamray.core.errors import RunError
from dreamray.core.seeds import derive_seed, seeded
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.core.trainer import Metrics
from dreamray.training.policy_gradient import PolicyGradientTask

_ITERATIONS_A_TASK = 5


class Reinforcement:
    """In a step, each learner takes a few iterations from the same weights, and their results are averaged.

    Only weights travel, so the updates run where the dreams do. With a `carried` critic, the actor starts as the
    bundle's controller; with none, both are new.
    """

    def __init__(self, payload: Payload, carried: dict[str, Tensor], workers: Workers, seed: int) -> None:
        agent = payload.agent
        assert isinstance(agent.config.controller, ActorCriticConfig)
        self._config, self._controller = agent.config.controller, agent.controller
        self._workers, self._seed = workers, seed
        self.total = self._config.later_iterations if carried else self._config.iterations
        self.done = self.steps = 0
        with seeded(seed):
            self._network = ActorCritic(agent, self._config)
        if carried:
            self._network.load_state_dict(carried, strict=False)
            for ours, kept in zip(self._network.actor_layers(), self._controller.unflatten(), strict=True):
                torch._foreach_copy_(ours, kept)
        self._moments: list[dict[str, Tensor]] = [{}] * self._config.learners
        workers.broadcast(payload)

    @property
    def finished(self) -> bool:
        return self.done >= self.total

    @property
    def weights(self) -> Tensor:
        return self._controller.flatten(self._network.actor_layers())

    @property
    def carried(self) -> dict[str, Tensor]:
        """Not the actor's spread: it starts wide again, to find what the new dream allows."""
        return {key: value for key, value in self._network.state_dict().items() if key.startswith(("critic", "value"))}

    def step(self) -> Metrics:
        rates = [self._rate(number) for number in range(self.done, min(self.done + _ITERATIONS_A_TASK, self.total))]
        weights = dict(self._network.state_dict())
        tasks = [
            PolicyGradientTask(self._config, weights, moments, rates, derive_seed(self._seed, self.done, learner))
            for learner, moments in enumerate(self._moments)
        ]
        results = list(self._workers.map(tasks))
        weights = {key: torch.stack([result.weights[key] for result in results]).mean(0) for key in weights}
        if not all(value.isfinite().all() for value in weights.values()):
            raise RunError(
                f"controller: a weight is NaN or infinite at iteration {self.done}; check the env for huge values, "
                "or train into a new folder with a lower controller.learning_rate"
            )
        self._network.load_state_dict(weights)
        self._moments = [result.moments for result in results]
        self.done += len(rates)
        self.steps += sum(result.steps for result in results)
        return {name: sum(result.metrics[name] for result in results) / len(results) for name in results[0].metrics}

    def save(self) -> dict[str, Tensor]:
        saved = {"counts": torch.tensor([self.done, self.steps]), **with_prefix("network", self._network.state_dict())}
        for learner, moments in enumerate(self._moments):
            saved |= with_prefix(f"moments{learner}", moments)
        return saved

    def load(self, saved: dict[str, Tensor]) -> None:
        self.done, self.steps = saved["counts"].tolist()
        self._network.load_state_dict(under_prefix("network", saved))
        self._moments = [under_prefix(f"moments{learner}", saved) for learner in range(self._config.learners)]

    def _rate(self, iteration: int) -> float:
        return self._config.learning_rate * (0.55 + 0.45 * math.cos(math.pi * iteration / self.total))
