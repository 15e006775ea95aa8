"""The encoder of a state-space model."""

from torch import nn

from dreamray.core.spaces import EnvSpec
from dreamray.models.config import CodecConfig
from dreamray.models.encoders.codec import Codec
from dreamray.models.encoders.frames import FrameLatent
from dreamray.models.encoders.grids import ChoicesLatent, GridLatent

# With more groups than this, choices that are drawn one by one seldom fit together.
_MOST_PLAIN_GROUPS = 8


class LatentCodec(Codec):
    """Images, grids and many choices get a learned code. A few choices and plain numbers stay their own."""

    @staticmethod
    def learns(key: str, spec: EnvSpec) -> bool:
        return key in spec.image_keys + spec.grid_keys or len(spec.parts[key].choices) > _MOST_PLAIN_GROUPS

    def make_part(self, key: str, shape: tuple[int, ...], spec: EnvSpec, config: CodecConfig) -> nn.Module:
        space = spec.parts[key]
        if not self.learns(key, spec):
            return super().make_part(key, shape, spec, config)
        if len(shape) == 3:
            return FrameLatent(shape, config, takes_floats=key in spec.float_image_keys)
        if space.choices:
            return ChoicesLatent(space.choices, config)
        return GridLatent(shape[0], min(space.shape[0], space.shape[-1]) if len(space.shape) > 2 else 1, config)
