"""A dot that must cross a plane with six obstacles. A state is its row and column."""

import numpy as np

from dreamray.envs.builtin.goal_task import GoalTask

_SIDE, _MARGIN = 40, 1.5
_OBSTACLES = np.array([(20.5, 5.5), (20.5, 13.5), (20.5, 27.5), (20.5, 35.5), (10.5, 20.5), (30.5, 20.5)])
_OBSTACLE_RADIUS, _OBSTACLE_REACH = 2.5, 1.5
_GOALS = np.array([(37.0, 37.0), (37.0, 3.0), (3.0, 37.0)])
_GOAL_RADIUS = 2.0


class Plane(GoalTask):
    """It starts near the top left corner, and its goal is one of the other three."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(_SIDE, limit=3.0, actions=2, render_mode=render_mode)
        pixel_centres = np.indices((_SIDE, _SIDE)).transpose(1, 2, 0)[:, :, None] + 0.5
        is_obstacle = np.linalg.norm(pixel_centres - _OBSTACLES, axis=3).min(2, keepdims=True) <= _OBSTACLE_RADIUS
        self._background = is_obstacle.astype(np.uint8) * 255

    def _begin(self, anywhere: bool) -> tuple[np.ndarray, np.ndarray]:
        low, high = (_MARGIN, _SIDE - _MARGIN) if anywhere else (3.0, 7.0)
        while _is_blocked(start := self.np_random.uniform(low, high, 2)):
            pass
        return start, self.np_random.choice(_GOALS)

    def _move(self, action: np.ndarray) -> np.ndarray:
        end = (self.state + action).clip(_MARGIN, _SIDE - _MARGIN)
        return self.state if _is_blocked(end) else end

    def _is_in_goal(self) -> bool:
        return bool(np.linalg.norm(self.state - self.goal) <= _GOAL_RADIUS)

    def _draw(self, state: np.ndarray) -> np.ndarray:
        picture, (row, column) = self._background.copy(), state.round().astype(int)
        picture[row - 1 : row + 1, column - 1 : column + 1] = 255
        return picture


def _is_blocked(position: np.ndarray) -> bool:
    return bool((np.abs(position - _OBSTACLES) <= _OBSTACLE_REACH).all(1).any())
