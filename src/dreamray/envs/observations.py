"""Between an env's raw observations and the arrays that models see."""

import contextlib
from typing import Any

import cv2
import numpy as np

from dreamray.core.errors import InputError, RunError
from dreamray.core.spaces import BoxSpec, EnvSpec, LeafSpec, assemble, follow, key_of, leaves
from dreamray.envs.one_hot import OneHot
from dreamray.envs.spaces import bounds, image_axes

# Of an image's range, by storing it as bytes.
_MOST_LOST = 0.1


class Observations:
    """A raw batch is as gymnasium's vector envs give it: nested like the space, with rows first in each part."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self.routes = {key_of(route): route for route in leaves(spec.observation)}
        self.parts = {key: _part(space, spec, spec.shapes[key]) for key, space in spec.learned_parts.items()}
        self._unseen = {
            route: leaf for route, leaf in leaves(spec.observation).items() if key_of(route) not in self.parts
        }

    def to_model(self, obs: Any, rows: int = 1) -> dict[str, np.ndarray]:
        """A batch from a batch, or from one observation. Always copies, since an env may reuse its buffer."""
        converted = {}
        for key in self._spec.shapes:
            try:
                value = np.asarray(follow(obs, self.routes[key]))
                if value.dtype.kind not in "biu" and not np.isfinite(value).all():
                    raise RunError(f"the env's observation {key!r} holds NaN or infinity")
                converted[key] = self.parts[key].to_model(value, rows)
            except (KeyError, IndexError, TypeError, ValueError) as error:
                raise InputError(f"observation {key!r} does not fit the env's observation space: {error}") from error
        return converted

    def misfits(self, obs: Any) -> list[str]:
        """The keys of the images that do not survive being stored as their space suggests."""
        images = {key: part for key, part in self.parts.items() if isinstance(part, Image)}
        with contextlib.suppress(KeyError, IndexError, TypeError, ValueError):  # `to_model` says what is wrong
            return [key for key, part in images.items() if part.loses(np.asarray(follow(obs, self.routes[key])))]
        return []

    def to_raw(self, obs: dict[str, np.ndarray], clip: bool = True) -> Any:
        """A batch in the env's own space. Without `clip`, a vector stays outside its bounds if it is."""
        rows = len(next(iter(obs.values())))
        raw = {route: _blank(leaf, rows) for route, leaf in self._unseen.items()}
        for key, part in self.parts.items():
            raw[self.routes[key]] = (
                part.unclipped(obs[key]) if type(part) is Vector and not clip else part.to_raw(obs[key])
            )
        return assemble(self._spec.observation, raw.__getitem__)


class Vector:
    def __init__(self, space: BoxSpec) -> None:
        self.space, self._count = space, space.count
        self._low, self._high = bounds(space)

    def to_model(self, raw: np.ndarray, rows: int) -> np.ndarray:
        """As precise as the env gave it, whatever its space says. The codec narrows it once it is centred."""
        return raw.astype(np.promote_types(raw.dtype, np.float32)).reshape(rows, self._count)

    def to_raw(self, batch: np.ndarray) -> np.ndarray:
        return self.unclipped(batch.reshape(-1, *self.space.shape).clip(self._low, self._high))

    def unclipped(self, batch: np.ndarray) -> np.ndarray:
        batch = batch if self._low.dtype.kind == "f" else batch.round()
        return batch.reshape(-1, *self.space.shape).astype(self.space.dtype)


class Image(Vector):
    """Cropped, resized and channels last. One that fits bytes is spread over their range; another stays as floats."""

    def __init__(self, space: BoxSpec, size: tuple[int, ...], crop: tuple[float, ...]) -> None:
        super().__init__(space)
        axes = image_axes(space)
        assert axes is not None
        self.axes, self.size, self.fits_bytes = axes, size, space.fits_bytes
        top, bottom, left, right = crop
        self.window = _span(top, bottom, space.shape[axes[0]]), _span(left, right, space.shape[axes[1]])
        self.black = min(space.low) if self.fits_bytes else 0
        self.gain = 255 / ((max(space.high) - self.black) or 1) if self.fits_bytes else 1

    def to_model(self, raw: np.ndarray, rows: int) -> np.ndarray:
        if raw.shape[-len(self.space.shape) :] != self.space.shape:
            raise ValueError(f"its shape is {raw.shape}, not {self.space.shape}")
        return np.array([self._shrink(image) for image in raw.reshape(rows, *self.space.shape)])

    def to_raw(self, batch: np.ndarray) -> np.ndarray:
        raw = np.zeros((len(batch), *self.space.shape), np.float32)
        for row, image in zip(raw, batch, strict=True):
            window = np.moveaxis(row, self.axes, (0, 1))[self.window]
            window[...] = resize(image, *window.shape[:2]).reshape(window.shape)
        return super().to_raw(raw / self.gain + self.black)

    def loses(self, raw: np.ndarray) -> bool:
        """Whether bytes would miss much of what this frame shows."""
        levels = self._levels(raw)
        return self.fits_bytes and abs(levels - levels.round().clip(0, 255)).max() > _MOST_LOST * np.ptp(levels) > 0

    def _levels(self, raw: np.ndarray) -> np.ndarray:
        return (raw.astype(np.float32) - self.black) * self.gain

    def _as_bytes(self, image: np.ndarray) -> np.ndarray:
        """Noise may overstep the bounds a little. A frame in other units would become one flat colour."""
        levels = self._levels(image)
        kept = levels.round().clip(0, 255)
        lost = abs(levels - kept)
        are_shares = self._low.dtype.kind != "f" and 0 < np.ptp(levels) <= 1 and lost.any()
        if are_shares or lost.max() > 255 or lost.mean() > _MOST_LOST * 255:
            raise ValueError(
                f"its values run from {image.min():g} to {image.max():g}, and its Box holds {self.space.dtype} from "
                f"{self.black:g} to {max(self.space.high):g}; declare the bounds and type that the frames have"
            )
        return kept.astype(np.uint8)

    def _shrink(self, raw: np.ndarray) -> np.ndarray:
        image = (raw if self.axes == (0, 1) else np.moveaxis(raw, self.axes, (0, 1)))[self.window]
        image = image.reshape(*image.shape[:2], -1)
        if not self.fits_bytes:
            image = image.astype(np.float32)
        elif image.dtype != np.uint8 or self.gain != 1:
            image = self._as_bytes(image)
        return resize(image, *self.size)


def _part(space: LeafSpec, spec: EnvSpec, shape: tuple[int, ...]) -> OneHot | Vector:
    if isinstance(space, BoxSpec) and len(shape) == 3:
        return Image(space, shape[:2], spec.crop)
    return Vector(space) if isinstance(space, BoxSpec) and not space.choices else OneHot(space)


def _blank(space: LeafSpec, rows: int) -> np.ndarray:
    """For what the model does not see: the first choice, or the value nearest to zero."""
    if isinstance(space, BoxSpec):
        return Vector(space).to_raw(np.zeros((rows, space.count)))
    return np.tile(np.array(space.starts, space.dtype), rows).reshape(rows, *space.shape)


def _span(start: float, end: float, size: int) -> slice:
    first = min(round(start * size), size - 1)
    return slice(first, max(round(end * size), first + 1))


def resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    if image.shape[:2] == (height, width):
        return image
    # OpenCV's area filter takes four channels at most.
    groups = [image[..., first : first + 4] for first in range(0, image.shape[2], 4)]
    return np.dstack([cv2.resize(group, (width, height), interpolation=cv2.INTER_AREA) for group in groups])


def as_rgb(images: np.ndarray) -> np.ndarray:
    """A model's images for showing: the last colour frame of a stack, or else the last channel in grey."""
    if images.dtype != np.uint8:
        images = ((images - images.min()) * (255 / (np.ptp(images) or 1))).astype(np.uint8)
    return images[..., -3:] if images.shape[-1] % 3 == 0 else images[..., -1:].repeat(3, axis=-1)
