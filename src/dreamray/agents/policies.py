"""Policies: a population in the dream, and the same controllers in front of real observations."""

import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.planner import Planner
from dreamray.core.layout import Layout, pedals
from dreamray.core.protocols import Policy, State
from dreamray.core.seeds import uniform_rows
from dreamray.core.spaces import SpaceSpec
from dreamray.core.tensor_file import under_prefix, with_prefix

# Each episode holds its random actions with its own chance, up to this: both jitter and long moves get seen.
_MAX_STICKINESS = 0.9


class Population:
    """Acts on states of M. Each of the candidates in `weights` `[P, D]` plays an equal run of rows."""

    def __init__(self, agent: Agent, weights: Tensor | None = None) -> None:
        self._dynamics, self._controller = agent.dynamics, agent.controller
        weights = agent.controller.weights.unsqueeze(0) if weights is None else weights
        self._candidates = len(weights)
        self._layers = agent.controller.layers(weights.to(agent.device))
        self._grid = torch.empty(0, device=agent.device)

    def begin(self, rows: int) -> State:
        self._grid = self._grid.new_zeros(rows, self._dynamics.feature_size)
        return {"row": torch.arange(rows, device=self._grid.device)}

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        features, seats = self._dynamics.features(state), memory["row"]
        # Once rows have been dropped, the rest go back to their seats, so that one product still serves all.
        has_gaps = self._candidates > 1 and len(seats) < len(self._grid)
        habit = self._dynamics.habitual(state)
        if has_gaps:
            features = self._grid.index_copy_(0, seats, features)
            habit = (
                None if habit is None else habit.new_zeros(len(features), habit.shape[1]).index_copy_(0, seats, habit)
            )
        action = self._controller.act(self._layers, features.unflatten(0, (self._candidates, -1)), habit)
        return (action.index_select(0, seats) if has_gaps else action), memory


def controller_policy(agent: Agent, weights: Tensor | None = None) -> Policy:
    """C, on states of M."""
    return Planner(agent) if agent.plans else Population(agent, weights)


def perceive(agent: Agent, obs: State, before: State, action: Tensor | None) -> State:
    """M's state after an observation, with any frames that V stacks.

    `action` is None at an episode's start. Later, `obs` may be empty, and M's forecast then stands in for it.
    """
    codec, dynamics, share = agent.codec, agent.dynamics, agent.config.dynamics.expectation
    if action is None:
        stacks = codec.stack(obs)
        belief = dynamics.start(codec.encode(stacks).mean)
    elif not obs:
        belief = dynamics.expect(before, action)
        stacks = (
            codec.stack(codec.decode(dynamics.code(belief)), under_prefix("frames", before)) if codec.frames else {}
        )
    else:
        stacks = codec.stack(obs, under_prefix("frames", before))
        code = codec.encode(stacks).mean
        if share:
            forecast = dynamics.code(dynamics.expect(before, action))
            (chosen, seen), (_, expected) = map(codec.layout.split, (code, forecast))
            code = torch.cat([chosen, seen.lerp(expected, share)], dim=1)
        belief = dynamics.observe(before, action, code)
    return belief | with_prefix("frames", {key: stacks[key] for key in codec.frames})


class Perceiving:
    """Acts on real observations: V encodes them and M remembers them for C. A state's `goal.*` become C's goal."""

    def __init__(self, agent: Agent, weights: Tensor | None = None) -> None:
        self._agent, self._controller = agent, controller_policy(agent, weights)

    def begin(self, rows: int) -> State:
        return self._controller.begin(rows)

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        if goal := under_prefix("goal", state):
            memory = memory | {"goal": self._agent.codec.encode_alone(goal)}
        before = under_prefix("belief", memory)
        belief = perceive(self._agent, under_prefix("obs", state), before, memory.get("action"))
        action, memory = self._controller.act(belief, memory)
        return action, {**memory, **with_prefix("belief", belief), "action": action}


class Exploring:
    """Plays held random actions on a share of the steps, and `policy` on the rest. With no policy, on all."""

    def __init__(self, space: SpaceSpec, policy: Perceiving | None = None, share: float = 1.0) -> None:
        self._layout, self._pedals, self._policy, self._share = Layout.of(space), pedals(space), policy, share

    def begin(self, rows: int) -> State:
        return self._policy.begin(rows) if self._policy else {}

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        draws = uniform_rows(state["rng_key"], 3 + self._layout.size)
        stickiness, hold, is_random = (draws[:, 0:1] * _MAX_STICKINESS, draws[:, 1:2], draws[:, 2:3] < self._share)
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
        # M must remember the action played, not the one chosen.
        return action, {**memory, "action": action, "random": random, "is_random": is_random, "stickiness": stickiness}
