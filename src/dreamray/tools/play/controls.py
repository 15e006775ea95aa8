"""From the keys that are held, and the sliders that are set, to an action."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dreamray.core.layout import Layout
from dreamray.core.spaces import EnvSpec, leaves

_MOST_SLIDERS, _MOST_GROUPS, _MOST_BUTTONS = 12, 8, 24
_LEFT, _RIGHT, _UP, _DOWN = "ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"
# The keys that push each number down and up.
_PAIRS = ((_LEFT, _RIGHT), (_DOWN, _UP), ("KeyA", "KeyD"), ("KeyS", "KeyW"))
# For envs whose actions have a well-known meaning, by how their id begins: the key of each choice, or "" for none.
_KNOWN_CHOICES = {
    "VizdoomTakeCover": ("", _RIGHT, _LEFT),
    "LunarLander": ("", _LEFT, _UP, _RIGHT),
    "FrozenLake": (_LEFT, _DOWN, _RIGHT, _UP),
}
_CHOICES = {2: (_LEFT, _RIGHT), 3: (_LEFT, "", _RIGHT)}
# Likewise for numbers. A pedal has no key that pushes it down, and rests there.
_KNOWN_PAIRS = {
    "CarRacing": ((_LEFT, _RIGHT), ("", _UP), ("", _DOWN)),
    "dreamray/Plane": ((_UP, _DOWN), (_LEFT, _RIGHT)),
}


@dataclass(frozen=True)
class _Group:
    name: str
    start: int
    keys: tuple[str, ...]  # one a choice


class Controls:
    """A choice with no key is played when no other is held. If all have keys, the last one pressed stays."""

    def __init__(self, spec: EnvSpec, env_id: str) -> None:
        self._layout = Layout.of(spec.action)
        groups, self._numbers = list[tuple[str, int, int]](), list[str]()
        all_names = iter(spec.action_names)
        for leaf in leaves(spec.action).values():
            names = [next(all_names) for _ in range(leaf.count)]
            groups += zip(names, leaf.starts, leaf.choices, strict=False)
            self._numbers += [] if leaf.choices else names
        self._groups = [_Group(name, start, ("",) * size) for name, start, size in groups]
        if groups:
            name, start, size = groups[0]
            digits = tuple(f"Digit{n + 1}" if n < 9 else "" for n in range(size))
            self._groups[0] = _Group(name, start, _known(_KNOWN_CHOICES, env_id, size) or _CHOICES.get(size, digits))
        known = _known(_KNOWN_PAIRS, env_id, len(self._numbers))
        self._pairs = (known or _PAIRS[2 * bool(groups) :])[: len(self._numbers)]
        self._chosen = [0] * len(groups)

    def describe(self) -> dict[str, Any]:
        """For the page to draw. Holding a button sends its `code`, as holding its `key` sends that."""
        groups = [
            {
                "name": group.name,
                "buttons": [
                    {"code": f"{number}:{place}", "key": key, "value": group.start + place}
                    for place, key in enumerate(group.keys[:_MOST_BUTTONS])
                ],
            }
            for number, group in enumerate(self._groups[:_MOST_GROUPS])
        ]
        pairs = dict(enumerate(self._pairs))
        sliders = [{"name": name, "keys": pairs.get(n, ())} for n, name in enumerate(self._numbers[:_MOST_SLIDERS])]
        return {"groups": groups, "sliders": sliders}

    def action(self, held: Collection[str], sliders: Mapping[int, float]) -> Tensor:
        for number, group in enumerate(self._groups):
            pressed = [
                place for place, key in enumerate(group.keys) if (key and key in held) or f"{number}:{place}" in held
            ]
            rests = group.keys.count("") == 1 and len(group.keys) < 10
            self._chosen[number] = pressed[0] if pressed else group.keys.index("") if rests else self._chosen[number]
        numbers = [sliders.get(place, 0.0) for place in range(len(self._numbers))]
        for place, (down, up) in enumerate(self._pairs):
            push = (up in held) - (bool(down) and down in held)
            numbers[place] = push or sliders.get(place, 0.0 if down else -1.0)
        one_hot = [
            p == chosen
            for group, chosen in zip(self._groups, self._chosen, strict=True)
            for p in range(len(group.keys))
        ]
        return torch.tensor([[*one_hot, *numbers]], dtype=torch.float32)

    def show(self, action: Tensor) -> dict[str, list[Any]]:
        """An action as the buttons and slider positions that stand for it."""
        one_hot, numbers = self._layout.split(action[0])
        chosen = [
            f"{n}:{int(group.argmax())}"
            for n, group in enumerate(one_hot.split(self._layout.choices or 1))
            if len(group)
        ]
        return {"buttons": chosen[:_MOST_GROUPS], "sliders": numbers[:_MOST_SLIDERS].tolist()}


def _known(table: Mapping[str, tuple[Any, ...]], env_id: str, size: int) -> tuple[Any, ...]:
    return next((keys for start, keys in table.items() if env_id.startswith(start) and len(keys) == size), ())
