"""Finding a logged moment in a run folder, for a dream or a forecast to start from."""

import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dreamray.agents.agent import Agent
from dreamray.agents.columns import as_numbers
from dreamray.core.errors import InputError
from dreamray.core.protocols import State
from dreamray.data.replay import Replay
from dreamray.data.store import EpisodeStore, shard_path
from dreamray.data.timeline import Timeline
from dreamray.envs.dream import Dream
from dreamray.envs.observations import Observations
from dreamray.models.beside_the_log import BesideTheLog, Replaying
from dreamray.models.linear import Linear

_STARTS = 256
_MOST_STEPS_FOLLOWED = 1000


def store_of(run: str | os.PathLike[str]) -> EpisodeStore | None:
    """An agent file has none."""
    folder = Path(run).expanduser() / "episodes"
    return EpisodeStore.open(folder) if shard_path(folder, 0).exists() else None


@torch.no_grad()
def beside_its_log(agent: Agent, run: str | os.PathLike[str]) -> BesideTheLog | None:
    """None unless this is the folder of a run on a plant's log."""
    if not (isinstance(agent.dynamics, Linear) and (store := store_of(run))):
        return None
    observed = ({key: torch.tensor(np.asarray(values)) for key, values in episode.obs.items()} for episode in store)
    replay = Replay()
    replay.add(store.episodes, [{"mean": agent.codec.encode(obs).mean.numpy()} for obs in observed])
    return BesideTheLog(agent.dynamics, Timeline.of(replay, agent.config.spec.names))


def replaying_dream(beside: BesideTheLog) -> Dream:
    """It starts at a logged moment, and lasts for up to half of the log."""
    dynamics, log = Replaying(beside), beside.log
    horizon = max(1, int(log.steps_left.max()) // 2)
    rows = (log.is_step & (log.steps_left >= horizon)).nonzero()[:, 0]
    return Dream(dynamics, dynamics.at(rows[:: -(-len(rows) // _STARTS)]), horizon, temperature=1.0)


def row_at(log: Timeline, time: Any) -> int:
    """Of the log, for a date or, if the log has none, a number."""
    # Reading dates is the importer's work, and pyarrow is slow to load.
    import pyarrow as pa

    from dreamray.data.importers.times import as_date, read_times

    if not log.names.period:
        raise InputError("the logs have no times; give a step")
    try:
        is_text = log.names.is_dated and not isinstance(time, numbers.Real)
        readings = read_times(pa.array([str(time)]), None)[0] if is_text else np.array([float(time)])
    except TypeError, ValueError:
        readings = np.array([np.nan])
    distances = np.nan_to_num(abs(log.times[:, None] - readings), nan=np.inf)
    rows = {int(own.argmin()) for own in distances.T if own.min() <= log.names.period / 2}
    if len(rows) != 1:
        first, last = as_date(log.times[[0, -1]]) if log.names.is_dated else log.times[[0, -1]]
        cause = "may have the day or the month first" if rows else "is no time in the log"
        raise InputError(f"{time!s:.80} {cause}; give one from {first} to {last}")
    return rows.pop()


@torch.no_grad()
def state_at(options: Mapping[str, Any], agent: Agent, dream: Dream, run: str | os.PathLike[str]) -> State:
    """One row, for the options of a dream's `reset`."""
    spec, model, keys = agent.config.spec, agent.world_model(), options.keys()
    if isinstance(dream.dynamics, Replaying):
        log = dream.dynamics.beside.log
        if keys not in ({"time"}, {"step"}):
            raise InputError(f"the options are {', '.join(map(str, keys)):.200}; give either time or step")
        row = row_at(log, options["time"]) if "time" in keys else _place(options, "step", len(log))
        return dream.dynamics.at(torch.tensor([row]))
    if keys == {"obs"}:
        is_named = hasattr(obs := options["obs"], "keys") and spec.names.obs and spec.observation.kind == "box"
        given = Observations(spec).to_model(as_numbers(obs, spec.names.obs, "obs") if is_named else obs)
        return model.initial({key: torch.from_numpy(values) for key, values in given.items()})
    if not (keys <= {"episode", "step"} and (store := store_of(run))):
        raise InputError(
            f"the options are {', '.join(map(str, keys)):.200}; give obs, or for a run folder episode and step"
        )
    episode = store.episodes[_place(options, "episode", len(store))]
    step = _place(options, "step", episode.known_frames)
    part = episode.part(max(0, step - _MOST_STEPS_FOLLOWED), step)
    frames = {key: torch.tensor(np.asarray(values)).unsqueeze(1) for key, values in part.obs.items()}
    state = model.initial({key: values[0] for key, values in frames.items()})
    for place, action in enumerate(torch.tensor(part.action).unsqueeze(1), 1):
        state = model.observe(state, action, {key: values[place] for key, values in frames.items()})
    return state


def _place(options: Mapping[str, Any], key: str, count: int) -> int:
    if not (isinstance(place := options.get(key, 0), numbers.Integral) and -count <= int(place) < count):
        raise InputError(f"{key} is {place!r:.80}; give a whole number from 0 to {count - 1}")
    return int(place) % count
