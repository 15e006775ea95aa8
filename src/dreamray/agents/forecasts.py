"""How far the dynamics model's forecasts are from real episodes, step by step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.starts import some_states
from dreamray.core.episode import Batch
from dreamray.core.protocols import State, select_rows
from dreamray.data.replay import Replay

DRAWS = 19
_WINDOWS, _LEAST_WINDOWS = 512, 8


@dataclass(frozen=True)
class Windows:
    """Real stretches, with the model's state at the start of each. Errors are `[steps ahead]`.

    An error is a squared one, as a share of that of answering that nothing changes.
    """

    agent: Agent
    states: State
    batch: Batch

    @classmethod
    def draw(cls, agent: Agent, codes: Replay, steps: int) -> Windows:
        """The same episodes give the same first steps, so the error one step ahead is one figure at any length."""
        states, positions = some_states(agent, codes, _WINDOWS, np.random.default_rng(0))
        return cls(agent, states, codes.windows(positions, steps))

    @property
    def real(self) -> Tensor:
        return self.batch.obs["mean"]

    @cached_property
    def forecast(self) -> Tensor:
        return self.run_free(self.batch.action)

    @property
    def other_actions(self) -> Tensor:
        """They are first actions of other windows, since later ones may be padding."""
        steps = range(self.batch.action.shape[1])
        return torch.stack([self.batch.action[:, 0].roll(step + 1, 0) for step in steps], dim=1)

    def run_free(self, actions: Tensor) -> Tensor:
        state, codes = self.states, []
        for action in actions.unbind(1):
            state = self.agent.dynamics.expect(state, action)
            codes.append(self.agent.dynamics.code(state))
        return torch.stack(codes, dim=1)

    def errors(self, actions: Tensor | None = None) -> Tensor:
        """As far ahead as enough episodes go."""
        missed, changed = self.squares(self.forecast if actions is None else self.run_free(actions), self.real)
        return missed.sum(1) / changed.sum(1).clamp(min=1e-12)

    def squares(self, forecast: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """`[steps ahead, numbers]`, of what the forecast has missed and of what has changed."""
        batch = self.batch
        goes_on = batch.has_next & ~batch.terminated
        counted = (goes_on if goes_on[:, 0].any() else batch.has_next).unsqueeze(2)
        known = max(1, int((counted.sum(0) >= _LEAST_WINDOWS).sum()))
        missed, changed = (((each - real[:, 1:]).square() * counted).sum(0) for each in (forecast, real[:, :1]))
        return missed[:known], changed[:known]

    def dreamed(self, rows: Tensor) -> Tensor:
        """`[rows, DRAWS, Z]`: codes that the dream draws for the first step of these windows, at a temperature of 1."""
        each = rows.repeat_interleave(DRAWS)
        state = select_rows(self.states, each) | {"rng_key": torch.arange(len(each)), "age": torch.zeros_like(each)}
        step = self.agent.dream(temperature=1.0).step(state, self.batch.action[each, 0])
        return self.agent.dynamics.code(step.state).unflatten(0, (len(rows), DRAWS))

    def uncertainty(self) -> float:
        """The variance of a dreamed step, in the units of an error. A calibrated model's equals its error."""
        rows = torch.arange(min(len(self.real), _WINDOWS // 8))
        changed = self.squares(self.real[:, 1:], self.real)[1][0].sum() / self.batch.has_next[:, 0].sum().clamp(min=1)
        return float(self.dreamed(rows).var(1).sum(1).mean() / changed.clamp(min=1e-12))
