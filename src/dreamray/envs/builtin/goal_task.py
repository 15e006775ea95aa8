"""What the plane and the pendulum share: a picture, a goal picture, and a reward of 1 for each step in the goal."""

from typing import Any

import cv2
import gymnasium as gym
import numpy as np

_RENDERED_SIDE = 240


class GoalTask(gym.Env[np.ndarray, np.ndarray]):
    """`reset(options={"anywhere": True})` starts in any state.

    Every `info` has the true `position`, and `is_success`: the goal has been reached, and not left since.
    A reset's also has `goal`, the observation to get to.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    state: np.ndarray
    goal: np.ndarray

    def __init__(self, side: int, limit: float, actions: int, render_mode: str | None) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (side, side, 1), np.uint8)
        self.action_space = gym.spaces.Box(-limit, limit, (actions,), np.float32)
        self.render_mode, self._limit = render_mode, limit

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if unknown := set(options or ()) - {"anywhere"}:
            raise ValueError(f"the only reset option is anywhere, not {min(unknown)}")
        self.state, self.goal = self._begin(bool(options and options["anywhere"]))
        self._arrived = self._left = False
        return self._draw(self.state), self._info() | {"goal": self._draw(self.goal)}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.state = self._move(np.clip(np.asarray(action, np.float64), -self._limit, self._limit))
        inside = self._is_in_goal()
        self._arrived, self._left = self._arrived or inside, self._left or (self._arrived and not inside)
        return self._draw(self.state), float(inside), False, False, self._info()

    def render(self) -> Any:
        """The goal shows in green."""
        now, goal = self._draw(self.state), self._draw(self.goal)
        picture = np.dstack([now, np.maximum(now, goal // 2), now])
        return cv2.resize(picture, (_RENDERED_SIDE, _RENDERED_SIDE), interpolation=cv2.INTER_NEAREST)

    def _info(self) -> dict[str, Any]:
        return {"position": self.state.astype(np.float32), "is_success": self._arrived and not self._left}

    def _begin(self, anywhere: bool) -> tuple[np.ndarray, np.ndarray]:
        """The first state, and the goal's."""
        raise NotImplementedError

    def _move(self, action: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _is_in_goal(self) -> bool:
        raise NotImplementedError

    def _draw(self, state: np.ndarray) -> np.ndarray:
        raise NotImplementedError
