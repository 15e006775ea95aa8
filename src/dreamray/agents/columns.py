"""Between what models see and a log's own columns, by name and in the plant's units."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dreamray.core.errors import InputError, did_you_mean
from dreamray.core.spaces import EnvSpec, follow, leaves
from dreamray.envs.actions import Actions, Scaled
from dreamray.models.encoders.codec import Codec


class ActionColumns:
    """Raw actions are flat here, with the numbers of their parts side by side. Tensors may have any leading axes."""

    def __init__(self, spec: EnvSpec) -> None:
        self.names, self._routes, self._actions = spec.action_names, list(leaves(spec.action)), Actions(spec.action)
        # For each number that is no choice: its place in the model's action, and its bounds.
        self.scaled: dict[str, tuple[int, float, float]] = {}
        self._owners = torch.zeros(spec.action.size, dtype=torch.long)
        self._lows, self._widths = torch.zeros(2, spec.action.size, dtype=torch.float64)
        first = 0
        for route, leaf in leaves(spec.action).items():
            part, span = self._actions.parts[route]
            if isinstance(part, Scaled):
                owners, lows = np.arange(leaf.count), part.low
                self._widths[span] = torch.tensor(part.high - part.low).clamp(min=1e-12)
                self.scaled |= {
                    self.names[first + n]: (span.start + n, lows[n], part.high[n]) for n in range(leaf.count)
                }
            else:
                owners, lows = part.owners, part.values
            self._owners[span], self._lows[span], first = (
                torch.tensor(owners) + first,
                torch.tensor(lows),
                first + leaf.count,
            )

    def to_raw(self, action: Tensor) -> Tensor:
        raw = self._actions.to_raw_batch(action.detach().reshape(-1, action.shape[-1]).numpy())
        parts = [follow(raw, route).reshape(*action.shape[:-1], -1) for route in self._routes]
        return torch.tensor(np.concatenate(parts, -1, dtype=np.float64))

    def to_model(self, raw: Tensor) -> Tensor:
        """NaN stays NaN."""
        above = raw.index_select(-1, self._owners) - self._lows
        scaled = (above / self._widths.clamp(min=1e-12) * 2 - 1).clamp(-1, 1)
        return torch.where(above.isnan(), above, torch.where(self._widths > 0, scaled, (above == 0).double())).float()

    def checked(self, raw: np.ndarray, what: str) -> Tensor:
        """As `to_model`, for what a user has given."""
        action = self.to_model(torch.tensor(raw))
        chosen = torch.zeros(raw.shape).index_add_(-1, self._owners, torch.where(self._widths > 0, 1, action))
        if (chosen == 0).any():
            raise InputError(f"{what}: {self.names[int((chosen == 0).nonzero()[0, -1])]} is none of its choices")
        return action


class Columns:
    """For an observation of plain numbers."""

    def __init__(self, spec: EnvSpec, codec: Codec) -> None:
        self.obs, self.action, self.actions = spec.obs_names, spec.action_names, ActionColumns(spec)
        ends = flat(codec.decode(torch.arange(2.0).unsqueeze(1).expand(2, codec.code_size)))
        self.centre, self.scale = ends[0], ends[1] - ends[0]
        self._dtype = torch.float64 if any(part.dtype == "float64" for part in spec.parts.values()) else torch.float32

    def of_codes(self, z: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.obs, (z * self.scale + self.centre).to(self._dtype).unbind(-1), strict=True))

    def of_actions(self, action: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.action, self.actions.to_raw(action).to(self._dtype).unbind(-1), strict=True))


def flat(obs: Mapping[str, Tensor]) -> Tensor:
    return torch.cat(list(obs.values()), dim=-1)


def in_order(values: Mapping[str, Any], names: tuple[str, ...], what: str, takes_extras: bool = False) -> list[Any]:
    """None for a name that is left out. Letter case does not count.

    With `takes_extras`, other names are let through while none is left out, since they are then no misspelling.
    """
    places = {name.lower(): n for n, name in enumerate(names)} | {name: n for n, name in enumerate(names)}
    found = {name: places.get(name, places.get(str(name).lower())) for name in values.keys()}  # noqa: SIM118
    ordered = {place: values[name] for name, place in found.items() if place is not None}
    if (unknown := [name for name in found if found[name] is None]) and not (
        takes_extras and len(ordered) == len(names)
    ):
        closest = next((name for name in unknown if did_you_mean(str(name), names, "")), unknown[0])
        hint = did_you_mean(str(closest), names, f"choose from {', '.join(names):.300}")
        raise InputError(f"{what}: there is no column {closest!r}; {hint}")
    return [ordered.get(place) for place in range(len(names))]


def as_numbers(values: Any, names: tuple[str, ...], what: str) -> np.ndarray:
    """From a dict by name or a vector in their order. What is None, infinite or left out is NaN."""
    listed = list(map(np.squeeze, in_order(values, names, what, True))) if hasattr(values, "keys") else values
    try:
        numbers = np.array(listed, np.float64).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers, and is {values!r:.200}") from error
    if len(numbers) != len(names):
        raise InputError(f"{what} has {len(numbers)} number(s), and needs {len(names)}: {', '.join(names):.300}")
    return np.where(np.isinf(numbers), np.nan, numbers)
