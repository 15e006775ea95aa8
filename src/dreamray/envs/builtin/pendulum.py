"""A pendulum to swing up, seen as a white line. A state is its angle from upright, and its angular speed."""

import math

import numpy as np

from dreamray.envs.builtin.goal_task import GoalTask

_SIDE, _DRAWN_LENGTH, _DRAWN_WIDTH = 48, 22, 4
_MASS, _LENGTH, _GRAVITY = 0.1, 0.5, 9.81
_SECONDS_A_STEP, _TOP_SPEED = 0.02, 3 * math.pi
_GOAL_ANGLE = math.pi / 6


class PixelPendulum(GoalTask):
    """It starts at rest, hanging. One picture does not show its speed."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(_SIDE, limit=0.65, actions=1, render_mode=render_mode)
        self._down, self._right = np.indices((_SIDE, _SIDE, 1))[:2] + 0.5 - _SIDE / 2

    def _begin(self, anywhere: bool) -> tuple[np.ndarray, np.ndarray]:
        shares = self.np_random.uniform(-1, 1, 2) if anywhere else np.array([self.np_random.uniform(0.9, 0.95), 0])
        return shares * (math.pi, _TOP_SPEED), np.zeros(2)

    def _move(self, action: np.ndarray) -> np.ndarray:
        def rate(state: np.ndarray) -> np.ndarray:
            torque = _MASS * _GRAVITY * _LENGTH * math.sin(state[0]) - action[0]
            return np.array([state[1], torque / (_MASS * _LENGTH**2 / 3)]) * _SECONDS_A_STEP

        # Runge-Kutta of the fourth order.
        first = rate(self.state)
        second = rate(self.state + first / 2)
        third = rate(self.state + second / 2)
        angle, speed = self.state + (first + 2 * second + 2 * third + rate(self.state + third)) / 6
        return np.array([math.remainder(angle, math.tau), np.clip(speed, -_TOP_SPEED, _TOP_SPEED)])

    def _is_in_goal(self) -> bool:
        return bool(abs(self.state[0]) <= _GOAL_ANGLE)

    def _draw(self, state: np.ndarray) -> np.ndarray:
        sine, cosine = math.sin(state[0]), math.cos(state[0])
        along, across = self._right * sine - self._down * cosine, self._right * cosine + self._down * sine
        return ((along >= 0) & (along <= _DRAWN_LENGTH) & (np.abs(across) <= _DRAWN_WIDTH / 2)).astype(np.uint8) * 255
