"""An env's own picture of an observation that it has never been in."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import gymnasium as gym
import numpy as np

from dreamray.core.errors import InputError, RunError
from dreamray.core.spaces import EnvSpec
from dreamray.envs import api
from dreamray.envs.config import EnvConfig
from dreamray.envs.making import EnvMaker
from dreamray.envs.pool import EnvPool
from dreamray.tools.video import render

# Gymnasium's classic envs and its toy ones draw what these attributes hold.
_ATTRIBUTES = ("state", "s")
_RESETS, _MOST_NUMBERS = 4, 32
_LONGEST_SIDE = 400
_PATIENCE_SECONDS = 3.0

type _Reading = Callable[[np.ndarray], np.ndarray]


class _Drawing(EnvMaker):
    def __call__(self, renders: bool = True) -> gym.Env:
        return super().__call__(renders)


class Painter:
    """It has a copy of the env that is never stepped. An env that cannot draw, or that fails to, gives None."""

    def __init__(self, config: EnvConfig, spec: EnvSpec) -> None:
        maker = EnvMaker.find(config.model_copy(update={"timeout": _PATIENCE_SECONDS}))
        self._pool, self._readings = EnvPool(_Drawing(maker.config, maker.registration)), list[_Reading]()
        part = spec.observation
        if not (config.rig or spec.image_keys) and part.kind in ("box", "discrete") and part.count <= _MOST_NUMBERS:
            self._trying(self._learn_to_read)

    def __call__(self, obs: np.ndarray) -> np.ndarray | None:
        return self._trying(partial(self._draw, obs)) if self._readings else None

    def close(self) -> None:
        self._pool.close()

    def _trying(self, work: Callable[[], Any]) -> Any:
        try:
            return self._pool.once(lambda: self._pool.call(work, slow=True))
        except InputError, RunError:
            self._readings = []
            return None

    def _learn_to_read(self) -> None:
        """Each number of the state must be one of the observation, or the angle that two of them give."""
        [env] = self._pool.envs(1)
        seen, states = [], []
        for seed in range(_RESETS):
            seen.append(np.ravel(api.reset(env, seed)[0]))
            self._name = next((name for name in _ATTRIBUTES if name in vars(env.unwrapped)), "")
            states.append(np.ravel(vars(env.unwrapped).get(self._name, np.nan)).astype(float))
        obs, places = np.array(seen, float).T, range(len(seen[0]))
        readings = []
        for own, values in enumerate(np.array(states).T):
            # Its own place comes first, since numbers that always start at zero look alike.
            plain = (partial(_number, place) for place in sorted(places, key=lambda place: place != own))
            angles = itertools.starmap(partial(partial, _angle), itertools.permutations(places, 2))
            fitting = (read for read in itertools.chain(plain, angles) if np.allclose(read(obs), values, atol=1e-4))
            readings.append(next(fitting, None))
        self._readings = list(filter(None, readings)) if all(readings) else []

    def _draw(self, obs: np.ndarray) -> np.ndarray:
        [env] = self._pool.envs(1)
        state = np.array([read(obs) for read in self._readings])
        is_number = np.isscalar(vars(env.unwrapped)[self._name])
        setattr(env.unwrapped, self._name, type(vars(env.unwrapped)[self._name])(state[0]) if is_number else state)
        frame = render(env)
        scale = min(1, _LONGEST_SIDE / max(frame.shape))
        return cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _number(place: int, obs: np.ndarray) -> np.ndarray:
    return obs[place]


def _angle(sine: int, cosine: int, obs: np.ndarray) -> np.ndarray:
    return np.arctan2(obs[sine], obs[cosine])
