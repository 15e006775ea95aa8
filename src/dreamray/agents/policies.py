"""A controller in front of real observations, and random play."""

import torch
from torch import Tensor

from dreamray.agents.agent import Agent, AgentSpec
from dreamray.core.layout import Layout, pedals
from dreamray.core.protocols import Policy, State, copied
from dreamray.core.seeds import uniform_rows
from dreamray.core.tape import Taped
from dreamray.core.tensor_file import under_prefix, with_prefix


class Perceiving:
    """Acts on real observations, by way of the world model's state. A state's `goal.*` become the controller's goal.

    Its `applied` replaces the last action where it is not NaN. With `may_have_blanks`, forecasts fill NaN in `obs.*`.
    """

    def __init__(self, agent: Agent, controller: Policy | None = None) -> None:
        self._model, self._controller = agent.world_model(), controller or agent.controller.policy(agent.dynamics)

    def initial(self, rows: int) -> State:
        return self._controller.initial(rows)

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        if goal := under_prefix("goal", state):
            memory = memory | {"goal": self._model.codec.encode_alone(goal)}
        model, obs, before = self._model, under_prefix("obs", state), under_prefix("belief", memory)
        last = memory["action"] if before else model.dynamics.action_at_rest()
        if last is not None and "applied" in state:
            last = last.where(state["applied"].isnan(), state["applied"])
        if "may_have_blanks" in state:
            expected = (
                model.decode(model.observe(copied(before), last, {})) if before and last is not None else model.usual()
            )
            obs = {key: expected[key].to(values).where(values.isnan(), values) for key, values in obs.items()}
        belief = before or model.initial(obs)
        belief = belief if last is None else model.observe(belief, last, obs)
        action, memory = self._controller.act(state | belief, memory)
        return action, {**memory, **with_prefix("belief", belief), "action": action}


class _TapedPolicy:
    """For a policy whose memory holds its last action."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._act = policy, Taped(self._next_memory)

    def initial(self, rows: int) -> State:
        return self._policy.initial(rows)

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        [memory] = self._act(state, memory)
        return memory["action"], memory

    def _next_memory(self, state: State, memory: State) -> list[State]:
        return [self._policy.act(state, memory)[1]]


def taped(policy: Policy, agent: Agent) -> Policy:
    """The same policy, quicker over many steps of a few rows. The agent's weights must stay as they are meanwhile."""
    return _TapedPolicy(policy) if agent.is_built_in and not agent.controller.plans else policy


class Exploring:
    """Plays held random actions on a share of the steps, and `policy` on the rest. With no policy, on all."""

    def __init__(
        self, agent_spec: AgentSpec, policy: Perceiving | None = None, share: float = 1.0, stickiness: float = 0.0
    ) -> None:
        self._most_stickiness = stickiness
        self._layout, self._policy, self._share = Layout.of(agent_spec.spec.action), policy, share
        self._pedals = pedals(agent_spec.spec.action, agent_spec.env.pedals)

    def initial(self, rows: int) -> State:
        return self._policy.initial(rows) if self._policy else {}

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        draws = uniform_rows(state["rng_key"], 3 + self._layout.size)
        stickiness, hold, is_random = (
            draws[:, 0:1] * self._most_stickiness,
            draws[:, 1:2],
            draws[:, 2:3] < self._share,
        )
        scores, numbers = self._layout.split(draws[:, 3:] * 2 - 1)
        # A pedal is left alone half of the time, or a brake would nearly always be on.
        random = self._layout.choose(scores, torch.where(self._pedals, (2 * numbers - 1).clamp(min=-1), numbers))
        if "stickiness" in memory:
            stickiness = memory["stickiness"]
            held = hold < stickiness
            random = torch.where(held, memory["random"], random)
            is_random = torch.where(held, memory["is_random"], is_random)
        action = random
        if self._policy:
            chosen, memory = self._policy.act(state, memory)
            action = torch.where(is_random, random, chosen)
        # The dynamics model must remember the action played, not the one chosen.
        return action, {**memory, "action": action, "random": random, "is_random": is_random, "stickiness": stickiness}
