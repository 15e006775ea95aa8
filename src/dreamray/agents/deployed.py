"""The deployed agent: raw observations in, raw actions out."""

import copy
import os
from typing import Any

import numpy as np
import torch

from dreamray.agents.agent import Agent
from dreamray.agents.mppi import planning
from dreamray.agents.policies import Perceiving
from dreamray.core.errors import InputError
from dreamray.core.tensor_file import with_prefix
from dreamray.core.threads import torch_threads
from dreamray.envs.actions import Actions
from dreamray.envs.observations import Observations


class DeployedAgent:
    """Plays one episode at a time. Resizing, scaling, action repeat and memory are inside."""

    def __init__(self, agent: Agent) -> None:
        agent_spec = agent.config
        self._policy, self._codec = Perceiving(agent), agent.codec
        self._observations = Observations(agent_spec.spec)
        self._actions = Actions(agent_spec.spec.action)
        self._repeat = agent_spec.env.action_repeat
        self._takes_goals = agent.follows_goals
        self.reset()

    def reset(self, goal: Any = None) -> None:
        """Call at the start of every episode. A planner takes an observation to get to, in place of its own goal."""
        if goal is not None and not self._takes_goals:
            raise InputError("this agent was trained on rewards, and takes no goal; train with controller.kind=ilqr")
        self._goal = {} if goal is None else with_prefix("goal", self._batch(goal, 1))
        self._memory = self._policy.initial(1)
        self._action: Any = None
        self._steps = 0

    def act(self, obs: Any) -> Any:
        """Call once for every step of the env, with the observation as the env gave it, or None if that was lost."""
        if obs is None and not self._steps:
            raise InputError(
                "an episode's first observation is None, and the model has nothing to forecast it from; give it"
            )
        if self._steps % self._repeat == 0:
            # One row gains nothing from threads, and waits for them on a busy machine.
            with torch.inference_mode(), torch_threads(1):
                state = with_prefix("obs", {} if obs is None else self._batch(obs, 1)) | self._goal
                action, self._memory = self._policy.act(state, self._memory)
            self._goal = {}
            self._action = self._actions.to_raw(action.numpy())[0]
        self._steps += 1
        return copy.deepcopy(self._action)

    def encode(self, obs: Any, rows: int = 1) -> np.ndarray:
        """The encoder's codes `[rows, Z]` of one observation, or of a batch as a vector env gives it."""
        with torch.inference_mode():
            return self._codec.encode_alone(self._batch(obs, rows)).numpy()

    def _batch(self, obs: Any, rows: int) -> dict[str, torch.Tensor]:
        return {key: torch.from_numpy(value) for key, value in self._observations.to_model(obs, rows).items()}


def load(run: str | os.PathLike[str], *, expectation: float | None = None, plan: bool = False) -> DeployedAgent:
    """The best agent of a run folder, or the one in an agent file. Imports no Ray and runs no stored code.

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
