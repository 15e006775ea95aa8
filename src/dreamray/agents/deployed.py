"""The deployed agent: raw observations in, raw actions out."""

import copy
import os
from itertools import compress
from typing import Any

import numpy as np
import torch

from dreamray.agents.agent import Agent
from dreamray.agents.columns import ActionColumns, as_numbers, flat
from dreamray.agents.mppi import planning
from dreamray.agents.policies import Perceiving, taped
from dreamray.core.errors import InputError
from dreamray.core.protocols import State
from dreamray.core.spaces import ONLY_KEY
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.core.threads import torch_threads
from dreamray.envs.actions import Actions
from dreamray.envs.observations import Observations


class DeployedAgent:
    """Plays one episode at a time. Resizing, scaling, action repeat and memory are inside."""

    def __init__(self, agent: Agent) -> None:
        agent_spec = agent.config
        self._policy, self._codec = taped(Perceiving(agent), agent), agent.codec
        self._observations = Observations(agent_spec.spec)
        self._actions = Actions(agent_spec.spec.action)
        self._repeat = agent_spec.env.action_repeat
        self._takes_goals, self._spec, self._answers_by_name = agent.follows_goals, agent_spec.spec, False
        self._columns = ActionColumns(self._spec)
        self._has_columns = bool(self._spec.names.obs) and self._spec.observation.kind == "box"
        self._range = agent.known_range() if self._spec.is_table and not agent.codec.learned_size else None
        self.reset()

    def reset(self, goal: Any = None) -> None:
        """Call at the start of every episode. A planner takes an observation to get to, in place of its own goal."""
        if goal is not None and not self._takes_goals:
            raise InputError("this agent was trained on rewards, and takes no goal; train with controller.kind=ilqr")
        self._extras = {} if goal is None else with_prefix("goal", self._batch(goal, 1))
        self._memory = self._policy.initial(1)
        self._action: Any = None
        self._seen: State = {}
        self._steps = 0

    def act(self, obs: Any, applied: Any = None) -> Any:
        """Call once for every step of the env, with the observation as the env gave it, or None if that was lost.

        `applied` is the action that was really applied since the last call, where that was not the agent's. An agent
        from logs with named columns also takes a dict of them, and answers with one. None or NaN is a lost sensor.
        """
        if obs is None and not self._steps:
            raise InputError(
                "an episode's first observation is None, and the model has nothing to forecast it from; give it"
            )
        if obs is not None:
            self._answers_by_name = self._has_columns and hasattr(obs, "keys")
        if applied is not None:
            self._extras |= {"applied": self._applied(applied)}
        if self._steps % self._repeat == 0:
            # One row gains nothing from threads, and waits for them on a busy machine.
            with torch.inference_mode(), torch_threads(1):
                self._seen = self._observed(obs)
                action, self._memory = self._policy.act(self._seen | self._extras, self._memory)
            self._extras = {}
            self._action = self._actions.to_raw(action.numpy())[0]
        self._steps += 1
        if self._answers_by_name:
            return dict(zip(self._columns.names, self._columns.to_raw(self._memory["action"][0]).tolist(), strict=True))
        return copy.deepcopy(self._action)

    @property
    def outside(self) -> list[str]:
        """The numbers of the last observation that lie outside the range that the agent was trained on.

        It is empty for an observation that is not plain numbers.
        """
        if self._range is None or not (obs := under_prefix("obs", self._seen)):
            return []
        seen = flat(obs)[0]
        return list(compress(self._spec.obs_names, ((seen < self._range[0]) | (seen > self._range[1])).tolist()))

    def encode(self, obs: Any, rows: int = 1) -> np.ndarray:
        """The encoder's codes `[rows, Z]` of one observation, or of a batch as a vector env gives it."""
        with torch.inference_mode():
            return self._codec.encode_alone(self._batch(obs, rows)).numpy()

    def _observed(self, obs: Any) -> State:
        if obs is None or not self._has_columns:
            return with_prefix("obs", {} if obs is None else self._batch(obs, 1))
        numbers = torch.from_numpy(as_numbers(obs, self._spec.obs_names, "the observation")).unsqueeze(0)
        return {f"obs.{ONLY_KEY}": numbers} | ({"may_have_blanks": numbers} if numbers.isnan().any() else {})

    def _applied(self, action: Any) -> torch.Tensor:
        if self._spec.action.kind in ("dict", "tuple"):
            return torch.from_numpy(self._actions.to_model(action, 1))
        return self._columns.checked(as_numbers(action, self._columns.names, "applied")[None], "applied")

    def _batch(self, obs: Any, rows: int) -> dict[str, torch.Tensor]:
        return {key: torch.from_numpy(value) for key, value in self._observations.to_model(obs, rows).items()}


def load(run: str | os.PathLike[str], *, expectation: float | None = None, plan: bool = False) -> DeployedAgent:
    """The agent that a run chose, or the one in an agent file. Imports no Ray and runs no stored code.

    `expectation` replaces the run's `dynamics.expectation`, as for a sensor that is noisier than in training.
    With `plan`, an actor-critic's agent plans each action by MPPI.
    """
    agent = planning(Agent.load(run)) if plan else Agent.load(run)
    if expectation is not None:
        if not 0 <= expectation < 1:
            raise InputError(f"expectation is {expectation}; give a share from 0 to below 1")
        dynamics = agent.config.dynamics.model_copy(update={"expectation": expectation})
        agent.config = agent.config.model_copy(update={"dynamics": dynamics})
    return DeployedAgent(agent)
