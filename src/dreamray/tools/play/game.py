"""One episode after another in the dream, perhaps with the real env's answers beside it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.core.protocols import State, copied, select_rows
from dreamray.core.seeds import first_rng_key, training_seed
from dreamray.core.tensor_file import under_prefix
from dreamray.envs.dream import Dream
from dreamray.envs.observations import as_rgb
from dreamray.envs.one_hot import OneHot
from dreamray.tools.play.known import known
from dreamray.tools.play.real_env import Answer
from dreamray.tools.report.charts import picture

_MOST_TRACES = 8
# So many other dreams get the same actions, and their spread is the band around a trace.
_OTHERS, _BAND = 16, torch.tensor([0.1, 0.9])
_TIME_IS_UP = "the time limit was reached"


@dataclass
class _Side:
    state: State
    steps: int = 0
    score: float = 0.0
    reward: float | None = None
    ending: str | None = None
    obs: State = field(default_factory=dict)

    def note(self, reward: float, ending: str | None) -> None:
        self.steps, self.score, self.reward, self.ending = self.steps + 1, self.score + reward, reward, ending


class Game:
    """With a real side, both start from one real observation and get the same actions."""

    def __init__(self, agent: Agent, dream: Dream | None, paint: Callable[[np.ndarray], np.ndarray | None]) -> None:
        self._agent, self._model, self._paint, spec = agent, agent.world_model(), paint, agent.config.spec
        self._policy, self._dream = agent.controller.policy(agent.dynamics), dream or agent.dream(sample_endings=True)
        self._image = next(iter(spec.image_keys), None)
        self._vectors = {key: part for key, part in spec.learned_parts.items() if key not in spec.image_keys}
        self._choices = {key: OneHot(part) for key, part in self._vectors.items() if part.choices}
        names = [f"{key}[{n}]" if p.count > 1 else key for key, p in self._vectors.items() for n in range(p.count)]
        usual = spec.names.obs or known(agent.config.env.id).obs
        self.traces = [*(usual if len(usual) == len(names) else names)[:_MOST_TRACES], "reward"]
        self.sees_real = False
        self.reset(0)

    @property
    def temperature(self) -> float:
        return self._dream.temperature

    @temperature.setter
    def temperature(self, value: float) -> None:
        self._dream = replace(self._dream, temperature=value)

    @property
    def real_goes_on(self) -> bool:
        return self._real is not None and not self._real.ending

    @property
    def is_over(self) -> bool:
        return not self.real_goes_on if self.sees_real and self._real else self._dreamed.ending is not None

    @torch.inference_mode()
    def reset(self, seed: int, real: Answer | None = None) -> None:
        self._real: _Side | None = None
        self._memory, state = self._policy.initial(1), self._dream.reset([seed])
        if real:
            obs = under_prefix("obs", real.state)
            self._real = _Side(state | self._model.initial(obs), obs=obs)
            state = copied(self._real.state)
            if goal := under_prefix("goal", real.state):
                self._memory["goal"] = self._agent.codec.encode_alone(goal)
        self._dreamed, self._others, self._other_rewards = _Side(state), {}, torch.zeros(_OTHERS)
        if self._vectors and not self._image:  # Decoding as many frames would slow the game.
            self._others = select_rows(state, torch.zeros(_OTHERS, dtype=torch.long))
            seeds = [training_seed(seed, number) for number in range(_OTHERS)]
            self._others["rng_key"] = torch.from_numpy(first_rng_key(seeds))

    @torch.inference_mode()
    def step(self, action: Tensor | None) -> Tensor:
        """With no action, the agent's. Gives the one played."""
        side, dream = self._dreamed, self._dream
        if action is None:
            seen = self._real if self.sees_real and self._real else side
            action, self._memory = self._policy.act(seen.state, self._memory)
        if side.ending:
            return action
        before, undrawn = copied(side.state), replace(dream, sample_endings=False)
        side.state, reward, has_ended = dream.step(side.state, action)
        ending = _TIME_IS_UP if dream.stopped(side.state) else None
        if has_ended:
            chance = float(undrawn.step(before, action).p_end)
            ending = f"the model gave this step a chance of {100 * chance:.2g}% to end it, and that was drawn"
            ending = "the model was sure that it ends here" if chance > 0.99 else ending
        side.note(float(reward), ending)
        if self._others:
            self._others, self._other_rewards, _ = undrawn.step(self._others, action.expand(_OTHERS, -1))
        return action

    @torch.inference_mode()
    def follow(self, action: Tensor, answer: Answer) -> None:
        """The real side's state is what the agent makes of its observations."""
        assert self._real is not None
        self._real.obs = under_prefix("obs", answer.state)
        self._real.state |= self._model.observe(self._real.state, action, self._real.obs)
        ending = "the env ended it" if answer.has_ended else _TIME_IS_UP if answer.is_stopped else None
        self._real.note(answer.reward, ending)

    def lose_real(self) -> None:
        self._real = None

    @torch.inference_mode()
    def view(self) -> dict[str, Any]:
        dreamed = self._show(self._dreamed, self._model.decode(self._dreamed.state))
        if self._others:
            values = self._values(self._model.decode(self._others))[:, :_MOST_TRACES]
            dreamed["band"] = torch.column_stack([values, self._other_rewards]).float().quantile(_BAND, 0).T.tolist()
        real = self._real and self._show(self._real, self._real.obs)
        step = max(self._dreamed.steps, self._real.steps if self._real else 0)
        return {"step": step, "isOver": self.is_over, "dream": dreamed, "real": real}

    def _values(self, obs: State) -> Tensor:
        """`[rows, numbers]`, where a choice is its number."""
        rows = len(next(iter(obs.values())))
        parts = [self._choices[k].to_raw(obs[k].numpy()) if k in self._choices else obs[k] for k in self._vectors]
        return torch.cat([torch.empty(rows, 0), *(torch.as_tensor(part).reshape(rows, -1) for part in parts)], dim=1)

    def _show(self, side: _Side, obs: State) -> dict[str, Any]:
        values = self._values(obs)[0]
        frame = as_rgb(obs[self._image][0].numpy()) if self._image else self._paint(values.numpy())
        return {
            "picture": None if frame is None else picture(frame),
            "values": [*values[:_MOST_TRACES].tolist(), side.reward],
            **{name: getattr(side, name) for name in ("steps", "score", "ending")},
        }
