"""Trying each action once with each option of an observation that is made of choices.

A model takes an action for useless everywhere once it has been so in most places, and no dream would then try it.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.core.episode import Episode
from dreamray.core.layout import Layout
from dreamray.core.protocols import Policy, State
from dreamray.core.seeds import uniform_rows
from dreamray.data.sampler import split_numbers


class Tally:
    """Follows a store as it grows."""

    def __init__(self, agent: Agent) -> None:
        self._codec, self._actions, self._counted = agent.codec, agent.controller.layout, 0
        self._tried = torch.zeros(self._codec.layout.one_hot_size, self._actions.one_hot_size)

    def untried(self, episodes: Sequence[Episode]) -> Tensor | None:
        """`[options of the code, options of the action]`: 1 for each pair that no step has. None if there is none.

        Held-out steps do not count, since the model never learns what happened in them.
        """
        if self._codec.layout.continuous or self._tried.all():
            return None
        for episode in (episodes[number] for number in split_numbers(episodes)[0] if number >= self._counted):
            code = self._codec.encode_alone({key: torch.tensor(np.asarray(v[:-1])) for key, v in episode.obs.items()})
            self._tried.addmm_(code.T, self._actions.split(torch.tensor(episode.action))[0])
        self._counted = len(episodes)
        return (self._tried == 0).float()


class UntriedFirst:
    """Plays `policy` where it has tried everything."""

    def __init__(self, policy: Policy, actions: Layout, untried: Tensor) -> None:
        self._policy, self._actions, self._untried = policy, actions, untried.clone()

    def initial(self, rows: int) -> State:
        return self._policy.initial(rows)

    def act(self, state: State, memory: State) -> tuple[Tensor, State]:
        action, memory = self._policy.act(state, memory)
        chosen, numbers = self._actions.split(action)
        is_new = state["z"] @ self._untried > 0
        action = self._actions.choose(chosen + is_new * (2 + uniform_rows(state["rng_key"], chosen.shape[1])), numbers)
        self._untried *= state["z"].T @ self._actions.split(action)[0] == 0
        return action, memory
