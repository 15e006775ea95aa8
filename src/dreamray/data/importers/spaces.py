"""The spaces of logs: as the user typed them, or as the numbers suggest."""

import ast
import itertools
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np

from dreamray.core.errors import InputError, describe
from dreamray.core.spaces import ONLY_KEY, BoxSpec, DiscreteSpec, SpaceSpec, assemble, follow, key_of, leaves
from dreamray.envs.actions import Scaled
from dreamray.envs.spaces import MAX_VECTOR_SIZE, UNBOUNDED

MAX_GUESSED_CHOICES = 32
# Of a Box's width: logs are often rounded.
_TOLERANCE = 1e-3
# The share of a usual change, or of a Box's width, that rounding to float32 may cost.
_LOST_OF_A_CHANGE, _LOST_OF_A_WIDTH = 1e-2, 1e-4
_NAMES: dict[str, Any] = {
    **{name.lower(): getattr(gym.spaces, name) for name in ("Discrete", "MultiDiscrete", "MultiBinary", "Dict")},
    **{name: np.dtype(name).type for name in ("float32", "float64", "uint8", "uint16", "int8", "int32", "int64")},
    "tuple": lambda *parts: gym.spaces.Tuple(parts[0] if isinstance(parts[0], list | tuple) else parts),
    "inf": np.inf,
}


def parse_space(text: str, shape: tuple[int, ...], dtype: Any = None) -> gym.Space:
    """As gymnasium writes one. A Box with plain bounds and no shape gets the data's. Nothing is evaluated."""

    def box(low: Any, high: Any, shape: Any = shape, dtype: Any = dtype) -> gym.Space:
        dtype = dtype or _float_type(np.array(low), np.array(high))
        if np.ndim(low) or np.ndim(high):
            low, high = np.array(np.broadcast_arrays(low, high), dtype)
            shape = low.shape
        return gym.spaces.Box(low, high, shape, dtype)

    def value(node: ast.expr | None) -> Any:
        match node:
            case ast.Call(func, args, keywords):
                return value(func)(*map(value, args), **{word.arg or "": value(word.value) for word in keywords})
            case ast.Name(name) | ast.Attribute(_, name):
                return (_NAMES | {"box": box})[name.lower()]
            case ast.Tuple(parts) | ast.List(parts):
                return list(map(value, parts))
            case ast.Dict(keys, parts):
                return [(value(key), value(part)) for key, part in zip(keys, parts, strict=True)]
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
        assert isinstance(node, ast.Constant)
        return node.value

    try:
        space = value(ast.parse(text.strip(), mode="eval").body)
        assert isinstance(space, gym.Space)
    except Exception as error:
        example = "'Discrete(3)', 'Box(-2, 2)' or 'MultiDiscrete([3, 2])'"
        raise InputError(f"{text!r:.80} is no space ({describe(error):.100}); write one like {example}") from error
    return space


def chosen_spaces(
    observation: gym.Space | str | None,
    action: gym.Space | str | None,
    guessed: gym.Space,
    first_actions: np.ndarray | None,
    actions: Iterable[np.ndarray],
) -> tuple[gym.Space, gym.Space]:
    """Those that were given, or else guesses. `actions` are read only if their space must be guessed."""
    if isinstance(observation, str):
        observation = parse_space(observation, guessed.shape or (), guessed.dtype)
    if first_actions is None:
        action = gym.spaces.Discrete(1)
    elif isinstance(action, str):
        action = parse_space(action, first_actions.shape[1:])
    elif action is None:
        action = guess_action_space(actions)
    return guessed if observation is None else observation, action


def guess_observation_space(obs: dict[str, np.ndarray], later: Iterable[dict[str, np.ndarray]] = ()) -> gym.Space:
    """Logs cannot show bounds, so there are none but a byte's. `later` rows are read only while `obs` leave doubt."""
    boxes: dict[str, gym.Space] = {}
    wide = _beyond_float32(itertools.chain([obs], later))
    for key, values in obs.items():
        low, high = {"uint8": (0, 255), "bool": (0, 1)}.get(values.dtype.name, (-np.inf, np.inf))
        dtype = values.dtype.type if low == 0 else np.float64 if key in wide else np.float32
        boxes[key] = gym.spaces.Box(low, high, values.shape[1:], dtype)
    return boxes[ONLY_KEY] if list(boxes) == [ONLY_KEY] else gym.spaces.Dict(list(boxes.items()))


def _beyond_float32(blocks: Iterable[dict[str, np.ndarray]]) -> set[str]:
    """The keys with a column whose usual change from row to row would be lost in float32."""
    wide, last, unmoved = set[str](), dict[str, np.ndarray](), dict[str, np.ndarray]()
    for obs in blocks:
        for key, block in obs.items():
            if np.can_cast(block.dtype, np.float32) or block[0].size > MAX_VECTOR_SIZE:
                continue
            values = np.ma.masked_invalid(block.reshape(len(block), -1).astype(np.float64).clip(-UNBOUNDED, UNBOUNDED))
            if key in last and last[key].shape[1] != values.shape[1]:
                return wide  # The import refuses such logs.
            values, last[key] = np.ma.concatenate([last.get(key, values[:0]), values]), values[-1:]
            changes = np.ma.masked_equal(abs(values[1:] - values[:-1]), 0)
            usual = np.ma.median(changes, axis=0).filled(np.inf) if len(changes) else np.inf
            if (abs(values - values.astype(np.float32)).filled(0).max(0) > _LOST_OF_A_CHANGE * usual).any():
                wide.add(key)
            unmoved[key] = unmoved.get(key, True) & np.isinf(usual) & (abs(values).filled(0).max(0) > 1)
        if not any(unmoved[key].any() for key in unmoved.keys() - wide):
            break
    return wide


def _float_type(low: np.ndarray, high: np.ndarray) -> type:
    """The narrowest that tells the values of a Box apart."""
    blur = np.finfo(np.float32).eps * np.maximum(abs(low), abs(high))
    return np.float64 if ((high > low) & (blur > _LOST_OF_A_WIDTH * (high - low))).any() else np.float32


def guess_action_space(batches: Iterable[np.ndarray]) -> gym.Space:
    """Choices if the actions are a few whole numbers, or else a Box as wide as they are."""
    low, high, whole, one_hot = np.array(np.inf), np.array(-np.inf), True, True
    for actions in filter(len, batches):
        low, high = np.minimum(low, actions.min(0)), np.maximum(high, actions.max(0))
        whole = whole and bool((actions % 1 == 0).all())
        one_hot = one_hot and whole and bool((actions >= 0).all() and (actions.sum(1) == 1).all())
    if not low.ndim:
        raise InputError("the logs hold no step that can be used")
    if one_hot and low.size > 1:
        return gym.spaces.Discrete(low.size)
    if not whole or (high - low >= MAX_GUESSED_CHOICES).any():
        dtype = _float_type(low, high)
        return gym.spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)
    counts, starts = (high - low + 1).astype(np.int64), low.astype(np.int64)
    if low.size == 1:
        return gym.spaces.Discrete(counts.item(), start=starts.item())
    return gym.spaces.MultiDiscrete(counts, start=starts)


def nested(spec: SpaceSpec, arrays: dict[str, np.ndarray], option: str) -> Any:
    """Arrays as a batch of the space: by their keys, or else one array's columns in the order of its parts."""
    parts = leaves(spec)
    by_route = {route: arrays[key_of(route)] for route in parts if key_of(route) in arrays}
    if len(by_route) < len(parts):
        flat = np.concatenate([values.reshape(len(values), -1) for values in arrays.values()], axis=1)
        pieces = np.split(flat, np.cumsum([leaf.count for leaf in parts.values()])[:-1], axis=1)
        by_route = dict(zip(parts, pieces, strict=True))
    for route, leaf in parts.items():
        values = by_route[route].reshape(len(by_route[route]), -1)
        if isinstance(leaf, DiscreteSpec) and values.shape[1] == leaf.n > 1:
            is_one_hot = ((values == 1).sum(1) == 1) & ((values != 0).sum(1) == 1)
            values = np.where(is_one_hot, values.argmax(1) + leaf.start, np.nan)[:, None]
        if values.shape[1] != leaf.count:
            found, wanted = sum(v[0].size for v in arrays.values()), sum(leaf.count for leaf in parts.values())
            raise InputError(f"a row has {found} number(s) where the space has {wanted}; check {option}")
        by_route[route] = values.reshape(-1, *leaf.shape)
    return assemble(spec, by_route.__getitem__)


def refuse_outside(space: SpaceSpec, batch: Any, numbers: np.ndarray, what: str) -> None:
    """Envs often overstep the bounds of their own Box observations, and that does no harm."""
    for route, leaf in leaves(space).items():
        values = follow(batch, route).reshape(len(numbers), -1)
        if leaf.choices:
            places = values - np.array(leaf.starts)
            inside = (places >= 0) & (places < leaf.choices) & (places % 1 == 0)
        elif what == "action" and isinstance(leaf, BoxSpec):
            box = Scaled(leaf)
            slack = _TOLERANCE * (box.high - box.low) + (1e-12 if leaf.dtype == "float64" else 1e-6) * abs(values)
            inside = abs(values - values.clip(box.low, box.high)) <= slack
        else:
            continue
        if not inside.all():
            place = inside.all(1).argmin()
            raise InputError(
                f"row {numbers[place]}: the {what} {values[place].tolist()!s:.80} is outside its space; "
                f"give a wider --{what}-space, with finite bounds"
            )
