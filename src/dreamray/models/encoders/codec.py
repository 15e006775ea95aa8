"""The encoder for a whole observation: one codec a key, their codes side by side."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from dreamray.core.layout import Layout
from dreamray.core.protocols import Gaussian
from dreamray.core.spaces import EnvSpec
from dreamray.models.config import CodecConfig
from dreamray.models.encoders.conv_vae import ConvVae
from dreamray.models.encoders.vector import ChoiceCodec, VectorAutoencoder, VectorCodec


class Codec(nn.Module):
    """Observations are dicts of `[B, ...]`; codes are `[B, code_size]`: choices, learned numbers, plain numbers.

    With `codec.frames`, all calls take the stacks that `stack` makes, and `decode` gives their newest frame.
    """

    def __init__(self, spec: EnvSpec, config: CodecConfig) -> None:
        super().__init__()
        spaces = spec.parts
        self._in_bytes = set(spec.image_keys) - set(spec.float_image_keys)
        # Of the keys that are stacked.
        count = 1 if config.frames == "auto" else config.frames
        self.frames = {key: count for key in spec.shapes if count > 1 and not spaces[key].choices}
        self._widths, self._differences = {key: shape[-1] for key, shape in spec.shapes.items()}, config.differences
        parts = {
            key: self.make_part(key, (*shape[:-1], shape[-1] * self.frames.get(key, 1)), spec, config)
            for key, shape in spec.shapes.items()
        }
        chosen = {key: part for key, part in parts.items() if isinstance(part, ChoiceCodec)}
        self._learned: dict[str, Any] = {key: part for key, part in parts.items() if hasattr(part, "loss")}
        self._by_key: dict[str, Any] = {**chosen, **self._learned, **parts}
        # A list, because an env's key need not be a legal module name.
        self.parts = nn.ModuleList(self._by_key.values())
        self._sizes = [part.code_size for part in self._by_key.values()]
        self.code_size = sum(self._sizes)
        self.learned_keys = list(self._learned)
        self.learned_size = sum(part.code_size for part in self._learned.values())
        self.is_noisy = any(self.learns(key, spec) for key in spec.shapes)
        choices = tuple(size for part in chosen.values() for size in part.choices)
        starts = zip(self._by_key.values(), accumulate(self._sizes, initial=0), strict=False)
        coordinates = (first + place for part, first in starts for place in getattr(part, "coordinates", ()))
        self.layout = Layout(choices, self.code_size - sum(choices), self._exogenous(spec), tuple(coordinates))

    @staticmethod
    def learns(key: str, spec: EnvSpec) -> bool:
        """Whether that key gets a learned code even with no `codec.layers`."""
        return key in spec.image_keys

    def make_part(self, key: str, shape: tuple[int, ...], spec: EnvSpec, config: CodecConfig) -> nn.Module:
        """The encoder and decoder of one key. One that has a `loss` is fitted."""
        if len(shape) == 3:
            return ConvVae(shape, config, takes_floats=key in spec.float_image_keys)
        if choices := spec.parts[key].choices:
            return ChoiceCodec(choices)
        return VectorAutoencoder(shape[0], config) if config.layers else VectorCodec(shape[0])

    def calibrate(self, obs: dict[str, Tensor]) -> None:
        """Set the fixed scales from a sample of observations."""
        for key, part in self._by_key.items():
            part.calibrate(self._input(obs, key))

    def stack(self, obs: dict[str, Tensor], earlier: dict[str, Tensor] | None = None) -> dict[str, Tensor]:
        """The stacks that end in `obs`, given those of the step before. An episode's first frame is repeated."""
        stacks = dict(obs)
        for key, count in self.frames.items():
            older = [earlier[key][..., self._widths[key] :]] if earlier else [obs[key]] * (count - 1)
            stacks[key] = torch.cat([*older, obs[key]], dim=-1)
        return stacks

    def newest(self, stacks: dict[str, Tensor]) -> dict[str, Tensor]:
        return {key: values[..., -self._widths[key] :] for key, values in stacks.items()}

    def encode(self, obs: dict[str, Tensor]) -> Gaussian:
        means, stds = zip(*(part.encode(self._input(obs, key)) for key, part in self._by_key.items()), strict=True)
        return Gaussian(torch.cat(means, dim=1), torch.cat(stds, dim=1))

    def encode_alone(self, obs: dict[str, Tensor]) -> Tensor:
        """The mean codes of observations with nothing before them, such as goals: all in them is at rest."""
        return self.encode(self.stack(obs)).mean

    def learned_part(self, code: Tensor) -> Tensor:
        return self.layout.split(code)[1][:, : self.learned_size]

    def decode(self, code: Tensor) -> dict[str, Tensor]:
        pieces = zip(self._by_key.items(), code.split(self._sizes, dim=1), strict=True)
        return self.newest({key: part.decode(piece) for (key, part), piece in pieces})

    def loss(self, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Weighted terms, summed over the keys."""
        terms: dict[str, Tensor] = {}
        for key, part in self._learned.items():
            for name, value in part.loss(self._input(obs, key)).items():
                terms[name] = terms.get(name, 0) + value
        return terms

    def error(self, code: Tensor, obs: dict[str, Tensor], earlier: dict[str, Tensor]) -> Tensor:
        """Of decoding these codes for these observations, as a mean over the rows. `earlier` are a step older."""
        pieces = dict(zip(self._by_key, code.split(self._sizes, dim=1), strict=True))
        errors = [
            part.error(pieces[key], self._input(obs, key), self._input(earlier, key))
            for key, part in self._learned.items()
        ]
        return sum(errors, code.new_zeros(())) / max(1, len(code))

    def kl(self, code: Gaussian) -> Tensor:
        """The images' weighted KL term, as a mean over the rows."""
        pieces = zip(self._by_key.values(), *(part.split(self._sizes, dim=1) for part in code), strict=True)
        terms = [
            part.config.kl_weight * Gaussian(*own).kl().sum() for part, *own in pieces if isinstance(part, ConvVae)
        ]
        return sum(terms, code.mean.new_zeros(())) / len(code.mean)

    def _exogenous(self, spec: EnvSpec) -> tuple[int, ...]:
        if not spec.names.exogenous:
            return ()
        columns = torch.arange(len(spec.obs_names)).split(list(self._widths.values()))
        places = torch.cat(
            [own.repeat(self.frames.get(key, 1)) for key, own in zip(self._widths, columns, strict=True)]
        )
        return tuple(place for place, column in enumerate(places.tolist()) if column in spec.names.exogenous)

    def _input(self, obs: dict[str, Tensor], key: str) -> Tensor:
        values, width = obs[key], self._widths[key]
        if not (self._differences and key in self.frames):
            return values
        changes = values[..., width:].to(torch.promote_types(values.dtype, torch.float32)) - values[..., :-width]
        if key in self._in_bytes:
            changes = (changes / 2 + 128).floor()
        return torch.cat([changes.to(values.dtype), values[..., -width:]], dim=-1)
