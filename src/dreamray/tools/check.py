"""`dreamray.check`: will this env train, and at what cost?"""

import contextlib
import math
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from dreamray.agents.tasks import Played, RealTask
from dreamray.agents.workers import Payload
from dreamray.config.sources import read_settings, typed_keys
from dreamray.core.reaper import Reaper
from dreamray.core.seeds import training_seed
from dreamray.core.threads import core_count, torch_threads
from dreamray.data.store import EpisodeStore
from dreamray.envs.functions import Source, named
from dreamray.envs.pool import EnvPool
from dreamray.envs.wording import Line, aligned, duration_text, size_text, treatments
from dreamray.tools.estimates import Pace, estimate
from dreamray.tools.preflight import UNSEEDED, Checked, first_checks, free_bytes, require_disk
from dreamray.training.checkpoint import first_agent
from dreamray.training.pools import WorkerPools
from dreamray.training.records import Progress

_FIRST_STEPS, _MOST_STEPS, _SECONDS_PLAYED = 8, 1000, 0.5
_STEPS_OF_LOGS = 2000
# Ray's own processes, beside the workers.
_RAY_BYTES = 300e6


@dataclass(frozen=True)
class Findings:
    """The figures are estimates for a run that plays every round."""

    lines: list[Line]
    repeats: bool
    seconds: float
    memory_bytes: int
    disk_bytes: int

    def __str__(self) -> str:
        return aligned(self.lines)


class _Probed(NamedTuple):
    played: Played
    repeats: bool
    steps: int
    seconds_a_step: float
    env_bytes: int


def check(source: Source, *overrides: str, **settings: Any) -> Findings:
    """Takes the arguments of `train`, and raises what it would. Plays about a second of random actions."""
    with named(source) as text:
        checked = first_checks(read_settings(text, overrides, settings)[1], typed_keys(text, overrides, settings))
        require_disk(checked.config, checked.spec, Path())
        # A long run will need an actor to build the env, so one is tried now.
        with contextlib.closing(Reaper()) as scratch, WorkerPools(checked.config, at_once=True) as pools:
            return _examine(checked, pools, Path(scratch.folder))


def _examine(checked: Checked, pools: WorkerPools, scratch: Path) -> Findings:
    config, spec = checked.config, checked.spec
    agent, store, lines = (
        first_agent(Progress(config=config, spec=spec)),
        EpisodeStore(scratch / "episodes", spec),
        treatments(spec),
    )
    workers = core_count() if config.workers is None else config.workers
    own_bytes, env_bytes, pace, repeats = _own_bytes(), 0, Pace(0, 0), checked.resets_repeat
    if config.is_offline:
        logs = EpisodeStore.open(config.collect.store or "")
        lengths = np.cumsum([len(episode) for episode in logs])
        store.add(logs.episodes[: np.searchsorted(lengths, _STEPS_OF_LOGS) + 1])
        lines.append(("logs", f"{len(logs):,} episodes of {lengths[-1]:,} steps; with no env, the score is a dream's"))
    else:
        pools.start()
        pools.collectors.broadcast(Payload(agent))
        most_steps = min(_MOST_STEPS, max(3, config.budget.real_steps or _MOST_STEPS))
        [probed] = pools.collectors.map([partial(_probe, most_steps)])
        episodes, whole = probed.played.episodes, [o.real_steps for o in probed.played.outcomes if o.ending != "cut"]
        if missing := set(config.env.labels).difference(*(episode.labels for episode in episodes)):
            lines.append(("labels", f"{', '.join(sorted(missing))} was in no info of these steps; check its name"))
        store.add(episodes)
        pace = Pace(probed.seconds_a_step, float(np.mean(whole)) if whole else config.env.step_limit)
        player = "a Ray worker builds and plays it" if workers else "none, as workers=0"
        env_bytes, repeats = probed.env_bytes, repeats and probed.repeats
        lines += [
            ("API", f"gymnasium's, over {probed.steps:,} steps at {1 / pace.seconds_a_step:,.0f} a second"),
            ("seeding", "the same seed gives the same steps" if repeats else UNSEEDED),
            ("workers", "none plays it, as it is a rig" if config.env.rig else player),
        ]
    with torch_threads(config.threads):
        cost = estimate(config, agent, store, pools, pace)
    seconds, disk = sum(cost.seconds.values()), cost.real_steps // config.env.action_repeat * spec.step_bytes
    # An episode under way is held once by its game and once on its way to the store.
    playing = config.env.batch * (env_bytes + 2 * pace.episode_steps / config.env.action_repeat * spec.step_bytes)
    memory = int(_own_bytes() + max(1, workers) * playing + (workers * own_bytes + _RAY_BYTES if workers else 0))
    stages = ", ".join(f"{name} {duration_text(value)}" for name, value in cost.seconds.items())
    first = duration_text(cost.first_round_seconds)
    lines += [
        (
            "time",
            f"about {first} to a first agent, and {duration_text(seconds)} for {config.rounds} round(s): {stages}",
        ),
        ("real steps", f"about {cost.real_steps:,}, and more if episodes grow longer" if cost.real_steps else "none"),
        ("memory", f"about {size_text(memory)} of {size_text(psutil.virtual_memory().total)}"),
        ("disk", f"{size_text(disk)} of {size_text(free_bytes(Path()))} free"),
    ]
    return Findings(lines, repeats, seconds, memory, disk)


def _probe(most_steps: int, pool: EnvPool, payload: Payload) -> _Probed:
    """Plays a few steps twice, and then as many as fit a short time, up to `most_steps` in all."""

    def play(seed: int, steps: int) -> Played:
        return RealTask([training_seed("check", seed)], None, steps, random_share=1.0, record=True)(pool, payload)

    first, again = (play(0, min(_FIRST_STEPS * pool.config.action_repeat, most_steps // 3)) for _ in range(2))
    most_steps -= first.steps + again.steps
    [a], [b] = first.episodes, again.episodes
    repeats = np.array_equal(a.reward, b.reward) and all(np.array_equal(a.obs[key], b.obs[key]) for key in a.obs)
    before = _own_bytes()  # with what the env imports, which its copies share
    pool.retrying(lambda: pool.envs(min(2, pool.config.batch)))
    env_bytes, began, plays, allowed = max(0, _own_bytes() - before), time.perf_counter(), list[Played](), first.steps
    while (spent := time.perf_counter() - began) < _SECONDS_PLAYED and (
        steps := sum(p.steps for p in plays)
    ) < most_steps:
        # As many as the time left allows at the pace so far.
        allowed = min(most_steps - steps, math.ceil(steps * (_SECONDS_PLAYED - spent) / spent)) if steps else allowed
        plays.append(play(1 + len(plays), allowed))
    steps = sum(played.steps for played in plays)
    outcomes, episodes = ([x for played in plays for x in getattr(played, part)] for part in ("outcomes", "episodes"))
    played = Played(np.zeros(0), steps, outcomes, episodes)
    return _Probed(played, repeats, steps + first.steps + again.steps, spent / steps, env_bytes)


def _own_bytes() -> int:
    return psutil.Process().memory_full_info().uss
