"""One episode after another in the dream, with the real env beside it if that is wanted."""

from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.core.protocols import State, World
from dreamray.core.tensor_file import under_prefix
from dreamray.envs.dream import Dream
from dreamray.envs.observations import as_rgb
from dreamray.envs.pool import EnvPool
from dreamray.envs.real import RealWorld
from dreamray.tools.report.charts import picture

_MOST_TRACES = 8


@dataclass
class _Side:
    state: State
    steps: int = 0
    score: float = 0.0
    ending: str | None = None

    def step(self, world: World, action: Tensor) -> None:
        if not self.ending:
            self.state, reward, p_end = world.step(self.state, action)
            self.steps, self.score = self.steps + 1, self.score + float(reward)
            self.ending = "ended" if p_end else "time is up" if world.stopped(self.state) else None


class Game:
    """With `beside`, both sides start from one real observation and get the same actions. The agent sees the dream."""

    def __init__(self, agent: Agent, pool: EnvPool | None, dream: Dream | None = None) -> None:
        self._agent, self._pool, self._seeds = agent, pool, count()
        self._policy, spec = agent.controller.policy(agent.dynamics), agent.config.spec
        self._dream = dream or agent.dream(sample_endings=True)
        self._image = next(iter(spec.image_keys), None)
        vectors = {key: shape[0] for key, shape in spec.shapes.items() if len(shape) == 1}
        # A choice is traced as its number.
        self._choices = {key: part.choices for key, part in spec.learned_parts.items() if part.choices}
        counts = {key: len(self._choices.get(key, ())) or size for key, size in vectors.items()}
        self._vectors = list(vectors)
        numbered = [f"{key}[{n}]" if size > 1 else key for key, size in counts.items() for n in range(size)]
        self.traces = list(spec.names.obs or numbered)[:_MOST_TRACES]
        self.reset(beside=False)

    @property
    def temperature(self) -> float:
        return self._dream.temperature

    @temperature.setter
    def temperature(self, value: float) -> None:
        self._dream = replace(self._dream, temperature=value)

    @property
    def is_over(self) -> bool:
        return self._dreamed.ending is not None

    @torch.inference_mode()
    def reset(self, beside: bool) -> None:
        seed, dream = next(self._seeds), self._dream
        self._real: _Side | None = None
        self._memory = self._policy.initial(1)
        self._dreamed = _Side(dream.reset([seed]))
        if beside and self._pool:
            self._world = RealWorld(self._pool, self._agent.config.spec, with_goals=self._agent.follows_goals)
            self._real = _Side(real := self._pool.once(lambda: self._world.reset([seed])))
            self._dreamed.state |= self._agent.world_model().initial(under_prefix("obs", real))
            if goal := under_prefix("goal", real):
                self._memory["goal"] = self._agent.codec.encode_alone(goal)

    @torch.inference_mode()
    def step(self, action: Tensor | None) -> Tensor:
        """With no action, the agent's. Gives the one played."""
        if action is None:
            action, self._memory = self._policy.act(self._dreamed.state, self._memory)
        self._dreamed.step(self._dream, action)
        if (real := self._real) and self._pool:
            self._pool.once(lambda: real.step(self._world, action))
        return action

    @torch.inference_mode()
    def view(self) -> dict[str, Any]:
        dreamed = self._agent.world_model().decode(self._dreamed.state)
        real = self._real and self._show(self._real, under_prefix("obs", self._real.state))
        return {"step": self._dreamed.steps, "dream": self._show(self._dreamed, dreamed), "real": real}

    def _show(self, side: _Side, obs: State) -> dict[str, Any]:
        values: list[float] = []
        for key in self._vectors:
            row = obs[key][0]
            values += (
                [float(group.argmax()) for group in row.split(self._choices[key])]
                if key in self._choices
                else row.tolist()
            )
        image = self._image and picture(as_rgb(obs[self._image][0].numpy()))
        standing = {"steps": side.steps, "score": side.score, "ending": side.ending}
        return {"picture": image, "values": values[:_MOST_TRACES], **standing}
