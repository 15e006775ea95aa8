"""From the keys that are held, and the sliders that are set, to an action."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dreamray.agents.columns import ActionColumns
from dreamray.core.layout import Layout, pedals
from dreamray.core.spaces import EnvSpec, leaves
from dreamray.envs.config import EnvConfig
from dreamray.tools.play.known import DOWN, LEFT, RIGHT, UP, known

_MOST_SLIDERS, _MOST_GROUPS, _MOST_BUTTONS = 12, 8, 24
# The keys that push each number down and up.
_PAIRS = ((LEFT, RIGHT), (DOWN, UP), ("KeyA", "KeyD"), ("KeyS", "KeyW"))
_KEYS_OF_CHOICES = {2: (LEFT, RIGHT), 3: (LEFT, "", RIGHT)}


@dataclass(frozen=True)
class _Group:
    name: str
    labels: tuple[str, ...]
    keys: tuple[str, ...]


@dataclass(frozen=True)
class _Slider:
    """It goes from -1 to 1, which stand for `low` and `high`."""

    name: str
    keys: tuple[str, ...]
    rest: float
    low: float
    high: float


class Controls:
    """A choice with no key is played when no other is held. If all have keys, the last one pressed stays."""

    def __init__(self, spec: EnvSpec, env: EnvConfig) -> None:
        self._layout, self._columns = Layout.of(spec.action), ActionColumns(spec)
        meanings, names = known(env.id), iter(spec.action_names)
        self._groups: list[_Group] = []
        for leaf in leaves(spec.action).values():
            own = [next(names) for _ in range(leaf.count)]
            for name, start, size in zip(own, leaf.starts, leaf.choices, strict=False):
                digits = tuple(f"Digit{n + 1}" if n < 9 else "" for n in range(size))
                keys = ("",) * size if self._groups else _KEYS_OF_CHOICES.get(size, digits)
                labels = tuple(str(start + place) for place in range(size))
                if not self._groups and len(meanings.choices) == size:
                    labels, keys = zip(*meanings.choices, strict=True)
                self._groups.append(_Group(name, labels, keys))
        pairs, are_pedals = iter(_PAIRS[2 * bool(self._groups) :]), pedals(spec.action, env.pedals).tolist()
        self._sliders: list[_Slider] = []
        for place, (name, (_, low, high)) in enumerate(self._columns.scaled.items()):
            keys = next(pairs, ("", ""))
            if len(meanings.numbers) == len(are_pedals):
                name, keys = meanings.numbers[place][0], meanings.numbers[place][1:]
            is_pedal = are_pedals[place] or (keys[1] and not keys[0])
            self._sliders.append(_Slider(name, keys, -1.0 if is_pedal else 0.0, float(low), float(high)))
        self._chosen = [0] * len(self._groups)
        renamed = dict(zip(self._columns.scaled, (slider.name for slider in self._sliders), strict=True))
        self.names = [renamed.get(name, name) for name in spec.action_names]

    def describe(self) -> dict[str, Any]:
        """For the page to draw. Holding a button sends its `code`, as holding its `key` sends that."""
        groups = [
            {
                "name": group.name,
                "buttons": [
                    {"code": f"{number}:{place}", "key": key, "label": group.labels[place]}
                    for place, key in enumerate(group.keys[:_MOST_BUTTONS])
                ],
            }
            for number, group in enumerate(self._groups[:_MOST_GROUPS])
        ]
        return {"groups": groups, "sliders": list(map(vars, self._sliders[:_MOST_SLIDERS]))}

    def action(self, held: Collection[str], sliders: Mapping[int, float]) -> Tensor:
        one_hot: list[bool] = []
        for number, group in enumerate(self._groups):
            pressed = [n for n, key in enumerate(group.keys) if (key and key in held) or f"{number}:{n}" in held]
            rests = group.keys.count("") == 1 and len(group.keys) < 10
            self._chosen[number] = pressed[0] if pressed else group.keys.index("") if rests else self._chosen[number]
            one_hot += [place == self._chosen[number] for place in range(len(group.keys))]
        pushes = ([bool(key) and key in held for key in slider.keys] for slider in self._sliders)
        numbers = [up - down or sliders.get(n, self._sliders[n].rest) for n, (down, up) in enumerate(pushes)]
        return torch.tensor([[*one_hot, *numbers]], dtype=torch.float32)

    def show(self, action: Tensor) -> dict[str, list[Any]]:
        """An action as the buttons and slider positions that stand for it, and as the env's own numbers."""
        one_hot, numbers = self._layout.split(action[0])
        groups = one_hot.split(self._layout.choices) if self._groups else ()
        return {
            "buttons": [f"{number}:{int(group.argmax())}" for number, group in enumerate(groups[:_MOST_GROUPS])],
            "sliders": numbers[:_MOST_SLIDERS].tolist(),
            "values": self._columns.to_raw(action[0]).tolist(),
        }
