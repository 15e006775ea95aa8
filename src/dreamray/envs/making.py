"""From an env's name to a recipe that builds it in any process."""

import copy
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration

from dreamray.core.errors import InputError, describe, did_you_mean, require_extra
from dreamray.envs.api import require_env
from dreamray.envs.builtin.car_racing import CarRacingEngine, is_car_racing
from dreamray.envs.builtin.doom import DoomEngine, is_doom
from dreamray.envs.config import EnvConfig
from dreamray.envs.drawn import Drawn
from dreamray.envs.families import family_of, load_installed_families
from dreamray.envs.functions import functions, is_function, is_object
from dreamray.envs.rig import Rig
from dreamray.envs.timing import built_in_limit, correct_render_fps

# On a machine that lacks the user's files, "root" is the folder under which their copies lie.
copies_of_folders: dict[str, Path] = {}
# The modules that register ids, by how those begin.
_HOMES = {"Vizdoom": "vizdoom.gymnasium_wrapper", "dreamray/": "dreamray.envs.builtin"}


class UnknownEnvError(InputError):
    pass


@dataclass(frozen=True)
class EnvMaker:
    """`registration` is None for an env that a function makes, and for none at all."""

    config: EnvConfig
    registration: Registration | None

    @classmethod
    def find(cls, config: EnvConfig) -> EnvMaker:
        module, name = module_to_import(config.id), config.id.rpartition(":")[2]
        if is_function(config.id) and config.id not in functions:
            raise InputError(f"the env was {config.id}, given in Python; give it again, as the source or as env")
        if module.endswith(".py") or is_function(config.id) or not config.id:
            return cls(config, None)
        if name.startswith("Vizdoom"):
            require_extra("doom", name, "vizdoom")
        family = family_of(name)
        if module and not (family and module == family.module):
            try:
                importlib.import_module(module)
            except Exception as error:
                raise InputError(
                    f"cannot import {module!r} for env {config.id!r} ({describe(error)}); "
                    "install it or add its folder to PYTHONPATH"
                ) from error
        elif family:
            family.load(name)
        if name not in gym.registry:
            load_installed_families()
        if name not in gym.registry:
            hint = did_you_mean(name, gym.registry, "give a preset, a gymnasium id or file.py:factory")
            raise UnknownEnvError(f"unknown env {name!r}; {hint}")
        registration = gym.registry[name]
        if str(registration.entry_point).startswith("gymnasium.envs.box2d"):
            require_extra("box2d", name, "Box2D")
        if str(registration.entry_point).startswith("gymnasium.envs.mujoco") and not all(
            map(importlib.util.find_spec, ("mujoco", "imageio"))
        ):
            raise InputError(f"{name} needs a package that is not installed; run `pip install 'gymnasium[mujoco]'`")
        return cls(config, registration)

    def __call__(self, renders: bool = False) -> gym.Env:
        return Rig.of(self.config.id, partial(self._make, renders)) if self.config.rig else self._make(renders)

    def _make(self, renders: bool) -> gym.Env:
        config = self.config
        kwargs: dict[str, Any] = copy.deepcopy(config.kwargs)
        drawing = {"render_mode": "rgb_array"} if renders or config.pixels else {}
        if self.registration is None:
            factory = functions.get(config.id) or _factory(config.id)
            drawing = drawing if drawing and _takes_render_mode(factory) else {}
            env = require_env(factory(**kwargs | drawing), f"{config.id} returned")
        else:
            kwargs = {"disable_env_checker": True, "max_episode_steps": config.max_steps, **kwargs, **drawing}
            env = gym.make(self.registration, **kwargs)
        if not is_object(config.id):  # these reach into the env
            correct_render_fps(env)
            env = DoomEngine(env) if is_doom(env) else CarRacingEngine(env) if is_car_racing(env) else env
        if config.pixels and env.render_mode != "rgb_array":
            raise InputError(f"env.pixels needs an env that takes render_mode='rgb_array', and {config.id} does not")
        return Drawn(env) if config.pixels else env


def time_limit(env: gym.Env) -> int | None:
    """The lowest that the env declares. A `TimeLimit` around an unregistered env is in no spec."""
    limits = [env.spec.max_episode_steps if env.spec else None, built_in_limit(env)]
    while isinstance(env, gym.Wrapper):
        limits.append(env.time_limit if isinstance(env, DoomEngine) else vars(env).get("_max_episode_steps"))
        env = env.env
    return min(filter(None, limits), default=None)


def module_to_import(env_id: str) -> str:
    """The module or file that brings the env into being; empty if it must be registered already."""
    module, _, name = env_id.rpartition(":")
    if not module and (family := family_of(name)):
        return family.module
    return module or next((home for start, home in _HOMES.items() if name.startswith(start)), "")


def _takes_render_mode(factory: Callable[..., object]) -> bool:
    parameters = inspect.signature(factory).parameters.values()
    return any(each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in parameters)


@cache
def _factory(source: str) -> Callable[..., object]:
    return function_in_file(source, "returns a gymnasium.Env")


def function_in_file(source: str, job: str) -> Callable[..., Any]:
    """Runs the file that `file.py:name` names."""
    file, _, name = source.rpartition(":")
    path = Path(file).resolve()
    if root := copies_of_folders.get("root"):
        path = root / Path(file).relative_to("/")
    if not path.is_file():
        raise InputError(f"there is no file {file}; check the path in {source!r}")
    # As for a script, the modules beside the file can be imported.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module_name = f"dreamray_env_{path.stem}"
    module_spec = importlib.util.spec_from_file_location(module_name, path)
    assert module_spec is not None and module_spec.loader is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(module_spec)
    module_spec.loader.exec_module(module)
    if not callable(getattr(module, name, None)):
        hint = did_you_mean(name, vars(module), f"name one that {job}")
        raise InputError(f"{file} has no function or class {name!r}; {hint}")
    return getattr(module, name)
