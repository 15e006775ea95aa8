"""Between an env's raw actions and the vectors that models see: one-hot, or scaled to [-1, 1]."""

from typing import Any

import numpy as np

from dreamray.core.errors import InputError
from dreamray.core.spaces import DiscreteSpec, SpaceSpec
from dreamray.envs.spaces import bounds

# Envs often write float32's largest value where they mean no bound.
_UNBOUNDED = 1e30


class Actions:
    """Converts batches. A side without a bound is played over a width of 2, around zero if both are open."""

    def __init__(self, space: SpaceSpec) -> None:
        self._space = space
        if not isinstance(space, DiscreteSpec):
            low, high = (bound.astype(np.float64) for bound in bounds(space))
            no_low, no_high = low < -_UNBOUNDED, high > _UNBOUNDED
            self._low = np.where(no_low, np.where(no_high, -1.0, high - 2), low)
            self._high = np.where(no_high, self._low + 2, high)

    def to_raw(self, actions: np.ndarray) -> list[Any]:
        if isinstance(self._space, DiscreteSpec):
            return (actions.argmax(1) + self._space.start).tolist()
        raw = self._low + (actions.reshape(-1, *self._space.shape) + 1.0) / 2 * (self._high - self._low)
        if np.dtype(self._space.dtype).kind != "f":
            raw = raw.round()
        return [np.asarray(row) for row in raw.clip(self._low, self._high).astype(self._space.dtype)]

    def to_model(self, raw: Any, rows: int) -> np.ndarray:
        raw = np.asarray(raw)
        is_discrete = isinstance(self._space, DiscreteSpec)
        if raw.size != rows * (1 if is_discrete else self._space.size) or not np.isfinite(raw).all():
            raise InputError(f"expected {rows} finite action(s) from the action space, got {raw.tolist()}")
        if isinstance(self._space, DiscreteSpec):
            one_hot = raw.reshape(rows, 1) - self._space.start == np.arange(self._space.size)
            if not one_hot.any(1).all():
                raise InputError(f"an action in {raw.tolist()} is outside the action space")
            return one_hot.astype(np.float32)
        width = np.maximum(self._high - self._low, 1e-12).ravel()
        return ((raw.reshape(rows, -1) - self._low.ravel()) / width * 2 - 1).clip(-1, 1).astype(np.float32)
