"""What an env looks like, in a form that is stored with its episodes and its agent."""

import math
from typing import Literal

from pydantic import ConfigDict, PositiveInt

from dreamray.core.settings import Settings

# The key of an observation that is not a Dict.
ONLY_KEY = "obs"


class BoxSpec(Settings):
    """A Box. A bound that is the same everywhere is one number, else it is flat."""

    model_config = ConfigDict(allow_inf_nan=True)

    kind: Literal["box"] = "box"
    shape: tuple[PositiveInt, ...]
    dtype: str
    low: tuple[int | float, ...]
    high: tuple[int | float, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class DiscreteSpec(Settings):
    """A Discrete. Models see it one-hot, so `size` is the number of choices."""

    kind: Literal["discrete"] = "discrete"
    size: PositiveInt
    start: int = 0


SpaceSpec = BoxSpec | DiscreteSpec


class EnvSpec(Settings):
    """The env's own spaces, and the shapes in which models see them."""

    observation: dict[str, SpaceSpec]
    is_dict: bool
    action: SpaceSpec
    shapes: dict[str, tuple[PositiveInt, ...]]
    """The keys learned from: (height, width, channels) of uint8, or (size,) of float32."""

    @property
    def image_keys(self) -> list[str]:
        return [key for key, shape in self.shapes.items() if len(shape) == 3]

    @property
    def all_images(self) -> bool:
        """An image's code is noisier than rounding to fewer bits makes it. A vector's is exact."""
        return len(self.image_keys) == len(self.shapes)
