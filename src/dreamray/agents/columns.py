"""Between codes and a log's own columns, by name and in the plant's units."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from dreamray.core.errors import InputError, did_you_mean
from dreamray.core.spaces import EnvSpec, follow, leaves
from dreamray.envs.actions import Actions, Scaled
from dreamray.models.encoders.codec import Codec


class Columns:
    """For an observation of plain numbers. Tensors may have any leading axes."""

    def __init__(self, spec: EnvSpec, codec: Codec) -> None:
        self.obs, self.action = spec.obs_names, spec.action_names
        self._spec, self._actions = spec, Actions(spec.action)
        ends = torch.cat(list(codec.decode(torch.arange(2.0).unsqueeze(1).expand(2, codec.code_size)).values()), dim=1)
        self.centre, self.scale = ends[0], ends[1] - ends[0]
        self._dtype = torch.float64 if any(part.dtype == "float64" for part in spec.parts.values()) else torch.float32
        # For each number of an action that is no choice: its place in the model's action, and its bounds.
        self.scaled: dict[str, tuple[int, float, float]] = {}
        names = iter(self.action)
        for route, leaf in leaves(spec.action).items():
            (part, span), own = self._actions.parts[route], [next(names) for _ in range(leaf.count)]
            if isinstance(part, Scaled):
                self.scaled |= zip(
                    own, zip(range(span.start, span.stop), part.low, part.high, strict=True), strict=True
                )

    def of_codes(self, z: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.obs, (z * self.scale + self.centre).to(self._dtype).unbind(-1), strict=True))

    def of_actions(self, action: Tensor) -> dict[str, Tensor]:
        raw = self._actions.to_raw_batch(action.detach().reshape(-1, action.shape[-1]).numpy())
        parts = [follow(raw, route).reshape(*action.shape[:-1], -1) for route in leaves(self._spec.action)]
        return dict(zip(self.action, torch.tensor(np.concatenate(parts, -1)).to(self._dtype).unbind(-1), strict=True))


def in_order(values: Mapping[str, object], names: tuple[str, ...], what: str) -> list[object]:
    """None for a name that is left out. Letter case does not count."""
    places, ordered = {name.lower(): n for n, name in enumerate(names)} | {name: n for n, name in enumerate(names)}, {}
    for name, value in values.items():
        if (place := places.get(name, places.get(str(name).lower()))) is None:
            hint = did_you_mean(str(name), names, f"choose from {', '.join(names):.300}")
            raise InputError(f"{what}: there is no column {name!r}; {hint}")
        ordered[place] = value
    return [ordered.get(place) for place in range(len(names))]
