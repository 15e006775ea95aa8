"""Between an env's raw observations and the arrays that models see."""

from typing import Any

import cv2
import numpy as np

from dreamray.core.errors import InputError, RunError
from dreamray.core.spaces import ONLY_KEY, BoxSpec, DiscreteSpec, EnvSpec, SpaceSpec
from dreamray.envs.config import EnvConfig
from dreamray.envs.spaces import bounds, image_axes


class Observations:
    def __init__(self, spec: EnvSpec, config: EnvConfig) -> None:
        self._spec = spec
        self._parts = {key: _part(space, key in spec.image_keys, config) for key, space in spec.observation.items()}

    def to_model(self, obs: Any) -> dict[str, np.ndarray]:
        """Always copies, since an env may reuse its buffer."""
        converted = {}
        for key in self._spec.shapes:
            try:
                value = np.asarray(obs[key] if self._spec.is_dict else obs)
                if value.dtype.kind == "f" and not np.isfinite(value).all():
                    raise RunError(f"the env's observation {key!r} holds NaN or infinity")
                converted[key] = self._parts[key].to_model(value)
            except (KeyError, IndexError, TypeError, ValueError) as error:
                raise InputError(f"observation {key!r} does not fit the env's observation space: {error}") from error
        return converted

    def to_raw(self, obs: dict[str, np.ndarray]) -> Any:
        """A batch in the env's own space. What the model does not see is zero, or the bound nearest to it."""
        rows = len(next(iter(obs.values())))
        raw = {
            key: part.to_raw(obs[key] if key in obs else np.zeros((rows, self._spec.observation[key].size)))
            for key, part in self._parts.items()
        }
        return raw if self._spec.is_dict else raw[ONLY_KEY]


class _OneHot:
    def __init__(self, space: DiscreteSpec) -> None:
        self._space = space

    def to_model(self, value: np.ndarray) -> np.ndarray:
        one_hot = (np.arange(self._space.size) == value.item() - self._space.start).astype(np.float32)
        if not one_hot.any():
            raise ValueError(f"{value} is out of range")
        return one_hot

    def to_raw(self, batch: np.ndarray) -> np.ndarray:
        return batch.argmax(1) + self._space.start


class _Vector:
    def __init__(self, space: BoxSpec) -> None:
        self._space = space
        self._size = space.size
        self._low, self._high = bounds(space)

    def to_model(self, value: np.ndarray) -> np.ndarray:
        return value.astype(np.float32).reshape(self._size)

    def to_raw(self, batch: np.ndarray) -> np.ndarray:
        if self._low.dtype.kind != "f":
            batch = batch.round()
        return batch.reshape(-1, *self._space.shape).clip(self._low, self._high).astype(self._space.dtype)


class _Image(_Vector):
    """Cropped, resized, channels last, and spread over the range of uint8."""

    def __init__(self, space: BoxSpec, config: EnvConfig) -> None:
        super().__init__(space)
        axes = image_axes(space)
        assert axes is not None
        self._axes = axes
        self._image_size = config.image_size
        top, bottom, left, right = config.crop
        self._rows = _span(top, bottom, space.shape[axes[0]])
        self._columns = _span(left, right, space.shape[axes[1]])
        self._black = min(space.low)
        self._gain = 255 / ((max(space.high) - self._black) or 1)

    def to_model(self, value: np.ndarray) -> np.ndarray:
        if value.shape != self._space.shape:
            raise ValueError(f"its shape is {value.shape}, not {self._space.shape}")
        image = np.moveaxis(value, self._axes, (0, 1))[self._rows, self._columns]
        image = image.reshape(*image.shape[:2], -1)
        if image.dtype != np.uint8 or self._gain != 1:
            image = ((image.astype(np.float32) - self._black) * self._gain).round().clip(0, 255).astype(np.uint8)
        return _resize(image, *self._image_size)

    def to_raw(self, batch: np.ndarray) -> np.ndarray:
        raw = np.zeros((len(batch), *self._space.shape), np.float32)
        for row, image in zip(raw, batch, strict=True):
            window = np.moveaxis(row, self._axes, (0, 1))[self._rows, self._columns]
            window[...] = _resize(image, *window.shape[:2]).reshape(window.shape)
        return super().to_raw(raw / self._gain + self._black)


def _part(space: SpaceSpec, is_image: bool, config: EnvConfig) -> _OneHot | _Vector:
    if isinstance(space, DiscreteSpec):
        return _OneHot(space)
    return _Image(space, config) if is_image else _Vector(space)


def _span(start: float, end: float, size: int) -> slice:
    first = min(round(start * size), size - 1)
    return slice(first, max(round(end * size), first + 1))


def _resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    # OpenCV's area filter takes four channels at most.
    groups = [image[..., first : first + 4] for first in range(0, image.shape[2], 4)]
    return np.dstack([cv2.resize(group, (width, height), interpolation=cv2.INTER_AREA) for group in groups])


def as_rgb(images: np.ndarray) -> np.ndarray:
    """A model's images for showing: the last colour frame of a stack, or else the last channel in grey."""
    return images[..., -3:] if images.shape[-1] % 3 == 0 else images[..., -1:].repeat(3, axis=-1)
