"""Checking a plant's reward and limits before anything is fitted, and telling when they have changed."""

import json
import zlib
from pathlib import Path
from typing import Any

from dreamray.agents.columns import in_order
from dreamray.config.run import RunConfig
from dreamray.core.errors import InputError
from dreamray.core.spaces import BoxSpec, EnvSpec, leaves
from dreamray.data.store import EpisodeStore
from dreamray.envs.actions import Scaled
from dreamray.models.config import DYNAMICS


def check_goal(config: RunConfig, spec: EnvSpec, logs: EpisodeStore | None) -> None:
    if config.has_goal and not (config.is_offline and spec.is_table):
        raise InputError("reward, limits and max_change are for logs of plain numbers, with no env; leave them out")
    if config.has_goal and config.controller.kind != "bptt":
        raise InputError("reward, limits and max_change need dynamics.kind=narx or linear, and controller.kind=bptt")
    if logs and DYNAMICS.find(config.dynamics.kind).fits_a_timeline and any(e.ending == "terminated" for e in logs):
        raise InputError(
            f"dynamics.kind={config.dynamics.kind} knows no endings, and some logged episodes terminate; "
            "use dynamics.kind=mlp, with a logged reward"
        )
    if config.has_goal:
        _check_limits(config, spec)
        goal_mark(config)


def goal_mark(config: RunConfig) -> int:
    """It changes with the limits, and with the text of the reward's file."""
    if not config.has_goal:
        return 0
    file, _, name = (config.reward or "").rpartition(":")
    try:
        text = Path(file).read_bytes() if file else b""
    except OSError as error:
        raise InputError(f"reward: cannot read {file} ({error.strerror}); check the path") from error
    return zlib.crc32(json.dumps([name, config.limits, config.max_change], sort_keys=True).encode() + text)


def _check_limits(config: RunConfig, spec: EnvSpec) -> None:
    names, ranges = spec.obs_names + spec.action_names, list[Any]()
    for leaf in leaves(spec.action).values():
        box = Scaled(leaf) if isinstance(leaf, BoxSpec) and not leaf.choices else None
        ranges += zip(box.low, box.high, strict=True) if box else [None] * leaf.count
    limits: list[Any] = in_order(config.limits, names, "limits")
    changes = in_order(config.max_change, spec.action_names, "max_change")
    if given := [names[place] for place in spec.names.exogenous if limits[place]]:
        raise InputError(f"limits.{given[0]} cannot be kept, since no action affects what is exogenous; leave it out")
    for name, own, limit, change in zip(spec.action_names, ranges, limits[-len(ranges) :], changes, strict=True):
        if (limit or change) and not own:
            raise InputError(
                f"{name} is a choice, which has no limits; import it with an --action-space like Box(0, 1)"
            )
        if limit and not (limit[0] < own[1] and limit[1] > own[0]):
            raise InputError(f"limits.{name} lies outside the action's space, which is {own[0]:g} to {own[1]:g}")
