import contextlib
import importlib.util
import sys

import gymnasium as gym
import numpy as np
import pytest

from dreamray.core.errors import InputError
from dreamray.envs.config import EnvConfig
from dreamray.envs.families import FAMILIES
from dreamray.envs.making import EnvMaker, module_to_import, time_limit
from dreamray.envs.travel import Surroundings

from toy_envs import Counting

# An id, the module that registers it, and the package that holds that.
IDS = [
    ("ALE/Pong-v5", "ale_py", "ale-py"),
    ("PongNoFrameskip-v4", "ale_py", "ale-py"),
    ("Breakout-v4", "ale_py", "ale-py"),
    ("MiniGrid-Empty-5x5-v0", "minigrid", "minigrid"),
    ("BabyAI-GoToLocal-v0", "minigrid", "minigrid"),
    ("highway-fast-v0", "highway_env", "highway-env"),
    ("u-turn-v0", "highway_env", "highway-env"),
    ("MinAtar/Breakout-v1", "minatar.gym", "minatar"),
    ("popgym-RepeatPreviousEasy-v0", "popgym", "popgym"),
    ("FetchReach-v4", "gymnasium_robotics", "gymnasium-robotics"),
    ("PointMaze_UMaze-v3", "gymnasium_robotics", "gymnasium-robotics"),
    ("dm_control/walker-walk-v0", "shimmy", "dm_control"),
]
STAND_IN = """
import sys, types
import gymnasium as gym
from toy_envs import Counting as Env
print("a notice"), print("a notice", file=sys.stderr)
LoggerMode = types.SimpleNamespace(Error=2)
ALEInterface = types.SimpleNamespace(setLoggerMode=lambda mode: None)
def register_envs():
    gym.register({name!r}, entry_point=f"{{__name__}}:Env")
if __name__ != "minatar.gym":
    register_envs()
"""
PACKAGES = {family.package for family in FAMILIES} | {"dm_control", "mujoco"}


def find(name, **settings):
    return EnvMaker.find(EnvConfig(id=name, **settings))


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Hides the real packages, and gives a function that writes a stand-in for one."""

    def ours(name):
        return name.partition(".")[0] in PACKAGES

    def write(name, module, code=STAND_IN):
        path = tmp_path / (module.replace(".", "/") + ".py")
        path.parent.mkdir(exist_ok=True)
        if "." in module:
            path.with_name("__init__.py").touch()
        path.write_text(code.format(name=name))
        (tmp_path / "dm_control.py").touch()
        importlib.invalidate_caches()

    find_spec, registry = importlib.util.find_spec, dict(gym.registry)
    real = {name: sys.modules.pop(name) for name in filter(ours, list(sys.modules))}
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name: None if ours(name) and not any(tmp_path.glob(f"{name}*")) else find_spec(name),
    )
    for name, *_ in IDS:
        gym.registry.pop(name, None)
    yield write
    for name in filter(ours, list(sys.modules)):
        del sys.modules[name]
    sys.modules.update(real)
    gym.registry.clear()
    gym.registry.update(registry)


@pytest.mark.parametrize(("name", "module"), [row[:2] for row in IDS])
def test_a_bare_id_imports_its_package_in_silence_and_workers_do_the_same(install, capsys, name, module):
    install(name, module)
    maker = find(name)
    assert isinstance(maker().unwrapped, Counting) and capsys.readouterr() == ("", "")
    assert name.encode() not in Surroundings.gather([maker], False, print).registrations
    assert module_to_import(name) == module


@pytest.mark.parametrize(("name", "package"), [*(row[::2] for row in IDS), ("Hopper-v5", r"gymnasium\[mujoco\]")])
def test_a_missing_package_is_named(install, name, package):
    with pytest.raises(InputError, match=f"{name} needs a package .*pip install .*{package}"):
        find(name)


def test_a_broken_package_is_named(install):
    install("", "minigrid", "raise OSError('no such library')")
    with pytest.raises(InputError, match=r"cannot import 'minigrid' .*no such library.*pip install minigrid"):
        find("MiniGrid-Empty-5x5-v0")


@pytest.mark.parametrize("typed", ["MiniGrid-Emty-5x5-v0", "MiniGird-Empty-5x5-v0", "minigrid-empty-5x5-v0"])
def test_a_misspelt_id_of_an_installed_family_gets_a_hint(install, typed):
    install("MiniGrid-Empty-5x5-v0", "minigrid")
    with pytest.raises(InputError, match="did you mean MiniGrid-Empty-5x5-v0"):
        find(typed)


def test_an_id_that_names_its_module_gets_the_register_call_too(install):
    install("MinAtar/Breakout-v1", "minatar.gym")
    assert find("minatar.gym:MinAtar/Breakout-v1").registration.id == "MinAtar/Breakout-v1"


def test_a_namespace_outside_the_table_is_not_imported(install, tmp_path):
    install("stranger/Env-v0", "stranger")
    with pytest.raises(InputError, match="unknown env"):
        find("stranger/Env-v0")
    assert "stranger" not in sys.modules


def test_an_own_env_may_be_named_like_a_family(install):
    gym.register("parking-lot-v0", entry_point=Counting)
    assert b"parking-lot-v0" in Surroundings.gather([find("parking-lot-v0")], False, print).registrations


class DmControlCompatibilityV0(Counting):
    metadata = {"render_modes": [], "render_fps": 10}  # noqa: RUF012

    def __init__(self, dt, **limit):
        super().__init__()
        self.dt, self.metadata["render_fps"] = dt, dt * 1000
        vars(self).update(limit)


class AtariEnv(Counting):
    __module__ = "ale_py.env"
    metadata = {"render_modes": [], "render_fps": 30}  # noqa: RUF012

    def __init__(self, frameskip):
        super().__init__()
        self._frameskip, self.ale = frameskip, self
        self.getInt = {"max_num_frames_per_episode": 108_000}.get


@pytest.mark.parametrize(
    ("simulator", "kwargs", "fps", "limit"),
    [
        (DmControlCompatibilityV0, {"dt": 0.025, "_step_limit": 1000.0}, 40, 1000),
        (DmControlCompatibilityV0, {"dt": 0.04, "_time_limit": 10.0}, 25, 250),
        (DmControlCompatibilityV0, {"dt": 0.02, "_step_limit": np.inf}, 50, None),
        (AtariEnv, {"frameskip": 4}, 15, 27_000),
        (AtariEnv, {"frameskip": 1}, 60, 108_000),
    ],
)
def test_a_simulator_gets_its_true_frame_rate_and_time_limit(install, simulator, kwargs, fps, limit):
    gym.register("Simulator-v0", entry_point=simulator)
    env = find("Simulator-v0", kwargs=kwargs)()
    DmControlCompatibilityV0(dt=1)  # it writes into its class's metadata
    assert (env.metadata["render_fps"], time_limit(env)) == (fps, limit)


# Gymnasium-Robotics 1.4.2 cannot make its Fetch envs with the latest MuJoCo.
@pytest.mark.parametrize(("name", "package"), [row[::2] for row in IDS if row[0] != "FetchReach-v4"])
def test_the_real_package_plays_its_id(name, package):
    if not importlib.util.find_spec(package.replace("-", "_")):
        pytest.skip(f"needs {package}")
    with contextlib.closing(find(name)()) as env:
        env.reset(seed=0)
        assert np.isfinite(env.step(env.action_space.sample())[1])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_real_walker_ends_at_the_limit_that_is_declared():
    pytest.importorskip("dm_control")
    with contextlib.closing(find("dm_control/walker-walk-v0")()) as env:
        env.reset(seed=0)
        ends = [env.step(np.zeros(6))[3] for _ in range(time_limit(env))]
        assert ends == [False] * 999 + [True] and env.metadata["render_fps"] == 40
