"""Packages whose env ids exist only once they are imported. No other module is imported for a bare id."""

import contextlib
import importlib
import importlib.util
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import gymnasium as gym

from dreamray.core.errors import InputError, describe
from dreamray.core.silence import silenced

# These games also have ids with no `ALE/`.
_ATARI_GAMES = (
    "Adventure|AirRaid|Alien|Amidar|Assault|Asterix|Asteroids|Atlantis|BankHeist|BattleZone|BeamRider|Berzerk|Bowling|"
    "Boxing|Breakout|Carnival|Centipede|ChopperCommand|CrazyClimber|Defender|DemonAttack|DoubleDunk|ElevatorAction|"
    "Enduro|FishingDerby|Freeway|Frostbite|Gopher|Gravitar|Hero|IceHockey|Jamesbond|JourneyEscape|Kangaroo|Krull|"
    "KungFuMaster|MontezumaRevenge|MsPacman|NameThisGame|Phoenix|Pitfall|Pong|Pooyan|PrivateEye|Qbert|Riverraid|"
    "RoadRunner|Robotank|Seaquest|Skiing|Solaris|SpaceInvaders|StarGunner|Tennis|TimePilot|Tutankham|UpNDown|Venture|"
    "VideoPinball|WizardOfWor|YarsRevenge|Zaxxon"
)
_ROADS = "exit|highway|intersection|lane-keeping|merge|parking|racetrack|random-road|roundabout|two-way|u-turn"
_ROBOTS = "AdroitHand|AntMaze|Fetch(Pick|Push|Reach|Slide)|FrankaKitchen|Hand(Manipulate|Reach)|PointMaze"


@dataclass(frozen=True)
class Family:
    ids: str  # a regular expression for how they begin
    module: str
    install: str
    also_needs: tuple[str, ...] = ()
    prepare: Callable[[ModuleType], object] | None = None

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    def load(self, name: str) -> None:
        if not all(map(importlib.util.find_spec, (self.package, *self.also_needs))):
            raise InputError(f"{name} needs a package that is not installed; run `{self.install}`")
        # Several print notices as they load, which would spoil the output of --json.
        with silenced(), contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            try:
                module = importlib.import_module(self.module)
                if self.prepare:
                    self.prepare(module)
            except Exception as error:
                raise InputError(
                    f"cannot import {self.module!r} for env {name!r} ({describe(error)}); run `{self.install}`"
                ) from error


def _hide_atari_banner(ale_py: ModuleType) -> None:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


FAMILIES = (
    Family(
        rf"ALE/|({_ATARI_GAMES})(NoFrameskip|Deterministic)?-v",
        "ale_py",
        "pip install ale-py",
        prepare=_hide_atari_banner,
    ),
    Family("MiniGrid-|BabyAI-", "minigrid", "pip install minigrid"),
    Family(f"({_ROADS})-", "highway_env", "pip install highway-env"),
    Family("MinAtar/", "minatar.gym", "pip install minatar", prepare=lambda module: module.register_envs()),
    Family("popgym-", "popgym", "pip install popgym"),
    Family(_ROBOTS, "gymnasium_robotics", "pip install gymnasium-robotics"),
    # dm_control asks for labmaze, which has no wheel for this Python and which its suite never imports.
    Family(
        "dm_control/",
        "shimmy",
        "pip install --no-deps dm_control && pip install shimmy mujoco dm-env dm-tree lxml scipy tqdm",
        also_needs=("dm_control",),
    ),
)


def family_of(name: str) -> Family | None:
    """An id that other code has registered is in no family, however it is spelt."""
    family = next((family for family in FAMILIES if re.match(family.ids, name)), None)
    if family and name in gym.registry:
        entry = gym.registry[name].entry_point
        entry = entry.func if isinstance(entry, partial) else entry
        home = entry if isinstance(entry, str) else getattr(entry, "__module__", "")
        return family if re.match(rf"{family.package}\b", home) else None
    return family


def load_installed_families() -> None:
    """A misspelt id may match no family's pattern, so a hint needs the ids of them all."""
    for family in FAMILIES:
        with contextlib.suppress(InputError):
            family.load("")
