"""A World, such as the dream, behind gymnasium's interfaces."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from dreamray.core.protocols import State, World, select_rows
from dreamray.core.seeds import FIRST_TRAINING_SEED
from dreamray.core.spaces import SpaceSpec
from dreamray.envs.actions import Actions
from dreamray.envs.spaces import to_space


@dataclass(frozen=True)
class WorldView:
    """How states are shown: as a batch of observations from `space`, and as RGB pictures."""

    space: gym.Space
    observe: Callable[[State], Any]
    draw: Callable[[State], np.ndarray] | None = None
    start_at: Callable[[dict[str, Any]], State] | None = None
    """Gives one row of state for the options of a reset."""


class WorldVectorEnv(VectorEnv):
    """One forward pass a step. A finished row resets on its next step, which ignores that row's action."""

    def __init__(self, world: World, view: WorldView, action: SpaceSpec, num_envs: int) -> None:
        self.num_envs = num_envs
        self.render_mode = "rgb_array" if view.draw else None
        self.metadata = {
            "autoreset_mode": AutoresetMode.NEXT_STEP,
            "render_modes": ["rgb_array"] if view.draw else [],
            "render_fps": 15,
        }
        self.single_observation_space, self.single_action_space = view.space, to_space(action)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.on_close: Callable[[], None] = lambda: None
        self._world, self._view, self._actions = world, view, Actions(action)
        self._state: State = {}
        self._finished = np.zeros(num_envs, bool)

    @torch.inference_mode()
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._state = self._fresh(self.num_envs)
        if options and self._view.start_at:
            given = select_rows(self._view.start_at(options), torch.zeros(self.num_envs, dtype=torch.long))
            self._state |= {key: values for key, values in given.items() if key in self._state}
        self._finished = np.zeros(self.num_envs, bool)
        return self._view.observe(self._state), {}

    @torch.inference_mode()
    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict]:
        if not self._state:
            raise gym.error.ResetNeeded("call reset before step")
        action = torch.from_numpy(self._actions.to_model(actions, self.num_envs))
        self._state, reward, p_end = self._world.step(self._state, action)
        live = ~self._finished
        if not live.all():
            for key, value in self._fresh(int(self._finished.sum())).items():
                self._state[key][torch.from_numpy(self._finished)] = value
        terminated = live & (p_end.numpy() > 0)
        truncated = self._world.stopped(self._state).numpy() & ~terminated
        self._finished = terminated | truncated
        rewards = np.where(live, reward.numpy().astype(np.float64), 0.0)
        return self._view.observe(self._state), rewards, terminated, truncated, {}

    @torch.inference_mode()
    def render(self) -> tuple[Any, ...] | None:
        return tuple(self._view.draw(self._state)) if self._view.draw else None

    def close_extras(self, **kwargs: Any) -> None:
        self.on_close()

    def _fresh(self, rows: int) -> State:
        return self._world.reset(self.np_random.integers(FIRST_TRAINING_SEED, 2 * FIRST_TRAINING_SEED, rows).tolist())


class WorldEnv(gym.Env):
    """One row of a vector env."""

    def __init__(self, world: World, view: WorldView, action: SpaceSpec) -> None:
        self._row = row = WorldVectorEnv(world, view, action, num_envs=1)
        self.observation_space, self.action_space = row.single_observation_space, row.single_action_space
        self.render_mode = row.render_mode
        self.metadata = {key: row.metadata[key] for key in ("render_modes", "render_fps")}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._row.np_random = self.np_random
        return self._only(self._row.reset(options=options)[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        obs, reward, terminated, truncated, _ = self._row.step(action)
        return self._only(obs), float(reward[0]), bool(terminated[0]), bool(truncated[0]), {}

    def render(self) -> Any:
        pictures = self._row.render()
        return pictures and pictures[0]

    def _only(self, batch: Any) -> Any:
        return next(iter(iterate(self._row.observation_space, batch)))
