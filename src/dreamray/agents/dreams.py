"""A stored agent's dream as a gymnasium env."""

import os
from functools import partial
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from dreamray.agents.agent import Agent
from dreamray.agents.moments import beside_its_log, replaying_dream, state_at
from dreamray.core.errors import InputError
from dreamray.core.protocols import State
from dreamray.envs.dream import Dream, LockstepDream
from dreamray.envs.gym_world import WorldEnv, WorldVectorEnv, WorldView
from dreamray.envs.observations import Observations, as_rgb
from dreamray.envs.spaces import to_space

Observation = Literal["features", "decoded"]


def make_dream(
    run: str | os.PathLike[str], *, observation: Observation = "features", temperature: float | None = None
) -> WorldEnv:
    """The dream of a run folder or agent file. One step is one action with all its repeats.

    `observation` is the controller's features, or `"decoded"` for the real env's own space. `temperature`
    defaults to the one the agent was trained at. An env with images also renders them.

    The `options` of `reset` name a moment to start from: `episode` and `step`, or `obs`; for a plant's log, `time`.
    """
    agent, dream, view = _parts(run, observation, temperature)
    return WorldEnv(LockstepDream(dream, taped=agent.is_built_in), view, agent.config.spec.action)


def make_dream_vec(
    run: str | os.PathLike[str],
    num_envs: int,
    *,
    observation: Observation = "features",
    temperature: float | None = None,
) -> WorldVectorEnv:
    """`num_envs` dreams as in `make_dream`, stepped by one forward pass, with next-step autoreset."""
    if num_envs < 1:
        raise InputError(f"num_envs is {num_envs}; give 1 or more")
    agent, dream, view = _parts(run, observation, temperature)
    return WorldVectorEnv(dream, view, agent.config.spec.action, num_envs)


def _parts(
    run: str | os.PathLike[str], observation: Observation, temperature: float | None
) -> tuple[Agent, Dream, WorldView]:
    if observation not in ("features", "decoded"):
        raise InputError(f"observation is {observation!r}; give 'features' or 'decoded'")
    if temperature is not None and not 0 <= temperature < float("inf"):
        raise InputError(f"temperature is {temperature}; give 0 or more")
    agent = Agent.load(run)
    agent_spec, dynamics = agent.config, agent.dynamics
    spec, observations = agent_spec.spec, Observations(agent_spec.spec)

    def decode(state: State) -> dict[str, np.ndarray]:
        return {key: value.numpy() for key, value in agent.codec.decode(dynamics.code(state)).items()}

    def observe(state: State) -> Any:
        return (
            observations.to_raw(decode(state)) if observation == "decoded" else dynamics.features(state).numpy().copy()
        )

    def draw(state: State) -> np.ndarray:
        return as_rgb(decode(state)[spec.image_keys[0]])

    features = gym.spaces.Box(-np.inf, np.inf, (dynamics.feature_size,), np.float32)
    space = to_space(spec.observation) if observation == "decoded" else features
    temperature = agent.temperature if temperature is None else temperature
    beside = beside_its_log(agent, run)
    dream = replaying_dream(beside) if beside else agent.training_dream(sample_endings=True, temperature=temperature)
    start_at = partial(state_at, agent=agent, dream=dream, run=run)
    return agent, dream, WorldView(space, observe, draw if spec.image_keys else None, start_at)
