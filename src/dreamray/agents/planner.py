"""C as a planner: at every step it plans a way to a goal, and plays the first action."""

import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.config import IlqrConfig
from dreamray.agents.ilqr import Ilqr, Paths
from dreamray.core.protocols import State, select_rows
from dreamray.core.seeds import uniform_rows


class Planner:
    """Acts on states of M. Its memory holds the goal's code, and what is left of the last step's plan."""

    def __init__(self, agent: Agent) -> None:
        config = agent.config.controller
        assert isinstance(config, IlqrConfig) and agent.goal is not None
        self._config, self._dynamics, self._goal = config, agent.dynamics, agent.goal
        slopes = agent.dynamics.matrices if config.slopes == "matrices" else agent.dynamics.jacobians
        self._ilqr = Ilqr(agent.dynamics.expect, slopes, config.action_cost)
        self._keys = list(agent.dynamics.start(agent.goal.unsqueeze(0)))

    def begin(self, rows: int) -> State:
        plan = self._goal.new_zeros(rows, self._config.horizon, self._dynamics.action_size)
        return {"goal": self._goal.repeat(rows, 1), "plan": plan, "planned": plan.new_zeros(rows, dtype=torch.long)}

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        actions = self.plan(state, memory).actions
        rest = torch.cat([actions[:, 1:], actions[:, -1:]], dim=1)
        return actions[:, 0].contiguous(), {**memory, "plan": rest, "planned": memory["planned"] + 1}

    def plan(self, state: State, memory: State) -> Paths:
        """Each row's best path."""
        guesses = self.guesses(memory)
        rows = torch.arange(len(guesses), device=guesses.device)
        each = rows.repeat_interleave(self._config.plans)
        starts = select_rows({key: state[key] for key in self._keys}, each)
        paths = self._ilqr.plan(starts, memory["goal"][each], guesses.flatten(0, 1), self._config.iterations)
        return paths.rows(rows * self._config.plans + paths.cost.view(len(rows), -1).argmin(1))

    def guesses(self, memory: State) -> Tensor:
        """`[B, plans, T, A]`: the last plan, then pairs of opposite ones that switch between limits once."""
        last, others = memory["plan"], self._config.plans - 1
        (rows, horizon, actions), pairs = last.shape, (others + 1) // 2
        draws = uniform_rows(memory["planned"], 2 * pairs * actions).view(rows, 2, pairs, 1, actions)
        before_switch = torch.arange(horizon, device=last.device).unsqueeze(1) < draws[:, 0] * horizon
        fresh = torch.where(before_switch == (draws[:, 1] < 0.5), 1.0, -1.0)
        return torch.cat([last.unsqueeze(1), fresh, -fresh], dim=1)[:, : others + 1]
