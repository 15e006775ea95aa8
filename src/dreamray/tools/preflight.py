"""What `train` and `check` find out before any real step is spent."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from dreamray.config.idle import refuse_idle_keys
from dreamray.config.resolve import EnvFacts, inspect_env, resolve
from dreamray.config.run import RunConfig
from dreamray.config.sources import Table
from dreamray.core.errors import InputError
from dreamray.core.spaces import EnvSpec
from dreamray.envs.config import EnvConfig
from dreamray.envs.wording import size_text

UNSEEDED = (
    "the env does not repeat under one seed, so runs will not either; draw from self.np_random, and seed it by "
    "super().reset(seed=seed)"
)


@dataclass(frozen=True)
class Checked:
    config: RunConfig
    spec: EnvSpec
    resets_repeat: bool


def first_checks(settings: Table, typed: Table) -> Checked:
    """The spaces, the reset's API and its seeding. The step's API is checked wherever a step is played."""
    found: list[EnvFacts] = []

    def inspect(env: EnvConfig) -> EnvFacts:
        found.append(inspect_env(env, with_resets=True))
        return found[-1]

    refuse_idle_keys(typed, [run := resolve(settings, inspect)])
    return Checked(*run, all(facts.resets_repeat for facts in found))


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(
        next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    ).free


def require_disk(config: RunConfig, spec: EnvSpec, folder: Path) -> None:
    """For the first round of a new run, which is all that is sure to be played."""
    steps = 0 if config.is_offline else min(config.collect.steps, config.budget.real_steps or config.collect.steps)
    needed, free = steps // config.env.action_repeat * spec.step_bytes, free_bytes(folder)
    if needed > free:
        raise InputError(
            f"the first round's episodes need {size_text(needed)} and {folder} has {size_text(free)} free; "
            "give another --out, or lower collect.steps or env.image_size"
        )
