"""iLQR as the controller: at every step it plans a way to a goal, and plays the first action."""

from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from dreamray.agents.agent import AgentSpec
from dreamray.agents.base import Controller
from dreamray.agents.config import ControllerConfig
from dreamray.agents.lqr import Ilqr, Paths
from dreamray.core.errors import InputError
from dreamray.core.layout import Layout
from dreamray.core.protocols import State, select_rows
from dreamray.core.seeds import uniform_rows
from dreamray.core.spaces import EnvSpec
from dreamray.models.base import DynamicsModel


class IlqrConfig(ControllerConfig):
    """A planner by iterative LQR in the latent space, which needs a goal observation and no reward."""

    AMOUNT: ClassVar = "horizon"
    WHY_NOT_REAL: ClassVar = "it has nothing to train"

    horizon: int = Field(20, ge=1, le=1000)
    """Agent steps in a plan."""
    plans: int = Field(3, ge=1, le=1000)
    """First guesses that are improved side by side: the last step's plan, and others at the action limits."""
    iterations: int = Field(2, ge=1, le=1000)
    """Improvements of each."""
    slopes: Literal["jacobians", "matrices"] = "jacobians"
    """`matrices` takes E2C's own A and B, which leave out how they change with z. Other models have only Jacobians."""
    action_cost: float = Field(0.01, ge=1e-6)
    """Weight of squared actions, whose limits are -1 and 1, against the squared distance of z from the goal's."""

    def check(self, run: Any, spec: EnvSpec) -> None:
        super().check(run, spec)
        if Layout.of(spec.action).choices:
            raise InputError("controller.kind=ilqr follows slopes, which discrete actions lack; choose another kind")
        if chosen := spec.choice_keys:
            raise InputError(f"controller.kind=ilqr follows slopes, and {chosen[0]!r} is discrete; choose another kind")


class IlqrController(Controller):
    Config = IlqrConfig
    plans = True

    def __init__(self, agent_spec: AgentSpec, dynamics: DynamicsModel) -> None:
        super().__init__(agent_spec, dynamics)
        self.goal = torch.zeros(dynamics.layout.size)

    def policy(self, dynamics: DynamicsModel, explore: bool = False) -> Planner:
        assert isinstance(self.config, IlqrConfig) and self.goal is not None
        return Planner(self.config, dynamics, self.goal)


class Planner:
    """Its memory holds the goal's code, and what is left of the last step's plan."""

    def __init__(self, config: IlqrConfig, dynamics: DynamicsModel, goal: Tensor) -> None:
        self._config, self._dynamics, self._goal = config, dynamics, goal
        slopes = dynamics.matrices if config.slopes == "matrices" else dynamics.jacobians
        self._ilqr = Ilqr(dynamics.expect, slopes, config.action_cost)
        self._keys = list(dynamics.start(goal.unsqueeze(0)))

    def initial(self, rows: int) -> State:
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


KIND = IlqrController
