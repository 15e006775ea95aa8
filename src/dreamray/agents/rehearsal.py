"""Short dreams of a noisy actor, written down for its updates."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dreamray.agents.actor_critic import ActorCritic
from dreamray.agents.agent import Agent
from dreamray.core.protocols import State, Step
from dreamray.core.seeds import uniform_rows
from dreamray.envs.dream import Dream, LockstepDream


class Rehearsal:
    """Both the World and the Policy of a `rollout`. Its records are `[steps, rows, ...]`, and are reused.

    What a record holds after a row was dropped is finite, and means nothing.
    """

    def __init__(self, agent: Agent, dream: Dream, network: ActorCritic, rows: int) -> None:
        self._dynamics, self._controller, self._network = agent.dynamics, agent.controller, network
        self._dream = LockstepDream(dream)
        zeros = agent.first_codes.new_zeros
        self.inputs = zeros(dream.horizon + 1, rows, agent.dynamics.feature_size)
        self.outputs, self.draws, self.habits = zeros(3, dream.horizon, rows, agent.config.spec.action.size)
        self.rewards, self.p_end = zeros(2, dream.horizon, rows)

    def reset(self, seeds: Sequence[int]) -> State:
        state = self._dream.reset(seeds)
        steps = torch.arange(len(self.draws), device=self.draws.device)
        # The dream's own noise has the keys from zero up.
        keys = ~(state["rng_key"] + steps.unsqueeze(1)).flatten()
        self._noise = self._network.shape_noise(uniform_rows(keys, self.draws.shape[2])).view_as(self.draws)
        self._seats, self._step = torch.arange(len(seeds), device=steps.device), 0
        return self._with_inputs(state)

    def begin(self, rows: int) -> State:
        return {"row": self._seats}

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        self._seats = memory["row"]
        outputs = self._network.actor(state["inputs"])
        if (habit := self._dynamics.habitual(state)) is not None:
            outputs += habit
            self._write(self.habits, habit)
        draws = self._network.draw(outputs, self._noise[self._step].index_select(0, self._seats))
        self._write(self.outputs, outputs)
        self._write(self.draws, draws)
        return draws.clamp_(-1, 1), memory

    def step(self, state: State, action: Tensor) -> Step:
        state, reward, p_end = self._dream.step(state, action)
        self._write(self.rewards, reward)
        self._write(self.p_end, p_end)
        self._step += 1
        return Step(self._with_inputs(state), reward, p_end)

    def stopped(self, state: State) -> Tensor:
        return self._dream.stopped(state)

    def _with_inputs(self, state: State) -> State:
        inputs = self._controller.standardise(self._dynamics.features(state))
        self._write(self.inputs, inputs)
        return {**state, "inputs": inputs}

    def _write(self, record: Tensor, values: Tensor) -> None:
        record[self._step].index_copy_(0, self._seats, values)
