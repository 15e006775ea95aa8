"""The frame rate and time limit of simulators that do not declare them as gymnasium expects."""

import math
from typing import Any

import gymnasium as gym

_ATARI_FRAMES_A_SECOND = 60


def correct_render_fps(env: gym.Env) -> None:
    """Shimmy gives a step's milliseconds, in a dict that all its envs share. ALE gives 30 at any frame skip."""
    inner: Any = env.unwrapped
    if _is_dm_control(inner):
        inner.metadata = inner.metadata | {"render_fps": round(1 / inner.dt, 6)}
    elif _is_atari(inner):
        skips = _frame_skips(inner)
        inner.metadata = inner.metadata | {"render_fps": _ATARI_FRAMES_A_SECOND * len(skips) / sum(skips)}


def built_in_limit(env: gym.Env) -> int | None:
    """The most steps that the simulator itself allows an episode."""
    inner: Any = env.unwrapped
    steps = math.inf
    if _is_dm_control(inner):
        # The suite counts steps, and the manipulation and locomotion tasks count seconds.
        steps = getattr(inner, "_step_limit", None) or getattr(inner, "_time_limit", math.inf) / inner.dt
    elif _is_atari(inner):
        steps = (inner.ale.getInt("max_num_frames_per_episode") or math.inf) / min(_frame_skips(inner))
    return math.ceil(steps) if math.isfinite(steps) else None


def _is_dm_control(inner: gym.Env) -> bool:
    return type(inner).__name__ == "DmControlCompatibilityV0"


def _is_atari(inner: gym.Env) -> bool:
    return type(inner).__module__ == "ale_py.env"


def _frame_skips(inner: Any) -> range:
    skip = inner._frameskip
    return range(skip, skip + 1) if isinstance(skip, int) else range(*skip)
