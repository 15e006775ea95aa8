"""An env that nothing was tuned on, for timing: a crane that must bring its swinging load to rest at the origin."""

import math

import gymnasium as gym
import numpy as np

STEPS = 50
_SIDE, _TICK = 64, 0.1


class Crane(gym.Env):
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, pixels: bool = False) -> None:
        self._pixels = pixels
        picture, numbers = gym.spaces.Box(0, 255, (_SIDE, _SIDE, 3), np.uint8), gym.spaces.Box(-9, 9, (4,))
        self.observation_space = picture if pixels else numbers

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._motion = (self.np_random.uniform(-1, 1), 0.0, self.np_random.uniform(-0.3, 0.3), 0.0)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        (place, speed, angle, swing), push = self._motion, float(action[0])
        speed += _TICK * (push - speed)
        swing -= _TICK * (4 * math.sin(angle) + push * math.cos(angle) + swing / 4)
        self._motion = (place + _TICK * speed, speed, angle + _TICK * swing, swing)
        return self._observe(), -(self._motion[0] ** 2) - self._motion[2] ** 2, False, False, {}

    def _observe(self) -> np.ndarray:
        if not self._pixels:
            return np.array(self._motion, np.float32)
        place, _, angle, _ = self._motion
        picture = np.zeros(self.observation_space.shape, np.uint8)
        for colour, (across, down) in enumerate([(place, 0), (place + math.sin(angle), math.cos(angle))]):
            left, top = (min(max(int(value), 0), _SIDE - 6) for value in (29 + 12 * across, 10 + 30 * down))
            picture[top : top + 6, left : left + 6, colour] = 255
        return picture


def make(pixels: bool = False) -> gym.Env:
    return gym.wrappers.TimeLimit(Crane(pixels), STEPS)
