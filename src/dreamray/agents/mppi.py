"""MPPI: at every step, dream many short plans around the actor's, and play the mean of those that the critic likes."""

import torch
from pydantic import Field
from torch import Tensor

from dreamray.agents.actor_critic import ActorCritic, ActorCriticConfig
from dreamray.agents.agent import Agent
from dreamray.agents.network import Population
from dreamray.core.errors import InputError
from dreamray.core.layout import gumbel
from dreamray.core.protocols import Policy, State, select_rows
from dreamray.core.seeds import uniform_rows
from dreamray.models.base import DynamicsModel

# Of a plan's weight, against the standard deviation of the plans' values.
_GREED = 3.0
_NOISE = 0.3


class MppiConfig(ActorCriticConfig):
    """A planner that is closed by a learned value. It trains, and collects, as the actor-critic does."""

    plans: int = Field(64, ge=2, le=65536)
    """Plans that are dreamed side by side, each `horizon` steps long."""
    iterations: int = Field(2, ge=1, le=100)
    """Times that they are drawn anew around the mean of the best."""


class Mppi(ActorCritic):
    Config = MppiConfig
    config: MppiConfig
    plans = True

    def policy(self, dynamics: DynamicsModel, explore: bool = False) -> Policy:
        return super().policy(dynamics, explore) if explore else _Planner(self, dynamics)

    def dream_policy(self, dynamics: DynamicsModel) -> Policy:
        """The actor stands in, since planning inside each step of many dreams would take minutes."""
        return Population(self, dynamics)


class _Planner:
    """A plan is an offset to the actor's outputs at each step, so that the actor still steers within it."""

    def __init__(self, controller: Mppi, dynamics: DynamicsModel) -> None:
        self._controller, self._dynamics, self._actor = controller, dynamics, Population(controller, dynamics)
        self._keys = list(dynamics.start(torch.zeros(1, dynamics.layout.size)))

    def initial(self, rows: int) -> State:
        return {"planned": torch.zeros(rows, dtype=torch.long)}

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        config, layout, rows = self._controller.config, self._controller.layout, len(memory["planned"])
        state, shape = (
            {key: state[key] for key in self._keys},
            (config.iterations, config.plans, config.horizon, layout.size),
        )
        draws = uniform_rows(memory["planned"], torch.Size(shape).numel()).view(rows, *shape)
        for_choices, for_numbers = layout.split(draws)
        noise = torch.cat([gumbel(for_choices), _NOISE * torch.special.ndtri(for_numbers)], dim=-1)
        noise[:, :, 0] = 0  # The mean so far competes too.
        starts, mean = select_rows(state, torch.arange(rows).repeat_interleave(config.plans)), noise[:, 0, :1]
        for offsets in noise.unbind(1):
            offsets = offsets + mean
            values = self._values(starts, offsets.flatten(0, 1)).view(rows, -1)
            weights = (_GREED * values / values.std(1, keepdim=True).clamp(min=1e-9)).softmax(1)
            mean = (weights[:, :, None, None] * offsets).sum(1, keepdim=True)
        return self._action(state, mean[:, 0, 0]), memory | {"planned": memory["planned"] + 1}

    def _action(self, state: State, offset: Tensor | float) -> Tensor:
        outputs = self._actor.outputs(state, {"row": torch.arange(0)})
        return self._controller.to_action(outputs[:, : self._controller.layout.size] + offset)

    def _values(self, state: State, offsets: Tensor) -> Tensor:
        critic, total, alive = self._controller.critic, torch.zeros(len(offsets)), torch.ones(len(offsets))
        for offset in offsets.unbind(1):
            state, reward, p_end = self._dynamics.likeliest_step(state, self._action(state, offset))
            total += alive * (reward - self._dynamics.reward_offset)
            alive *= (1 - p_end) * self._controller.config.discount
        return total + alive * critic(self._dynamics, state, self._action(state, 0.0))


def planning(agent: Agent) -> Agent:
    """The same weights, acting by MPPI."""
    config = agent.config.controller
    if not isinstance(config, ActorCriticConfig):
        raise InputError(f"planning needs a critic, and controller.kind={config.kind} stores none; use actor_critic")
    planner = MppiConfig(**config.model_dump() | {"kind": "mppi"})
    return Agent.restore(agent.config.model_copy(update={"controller": planner}), agent.tensors())


KIND = Mppi
