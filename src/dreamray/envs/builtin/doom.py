"""What ViZDoom needs: an engine that leaves nothing behind, and repeats that skip drawing."""

import contextlib
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
import psutil

from dreamray.core.reaper import Reaper
from dreamray.envs.api import Held, has_only_plain_wrappers


def is_doom(env: gym.Env) -> bool:
    return any(cls.__module__.startswith("vizdoom.") for cls in type(env.unwrapped).__mro__)


class DoomEngine(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._doom = cast(Any, env.unwrapped)
        self._reaper: Reaper | None = None
        self._engines: list[psutil.Process] = []
        self.can_hold: bool = self._doom.frame_skip == 1 and has_only_plain_wrappers(env)

    @property
    def time_limit(self) -> int | None:
        """The scenario's own, in steps."""
        return -(-self._doom.game.get_episode_timeout() // self._doom.frame_skip) or None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        if self._reaper is None:
            self._start_engine()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        return _one_flag(*self.env.step(action))

    def hold(self, action: Any, times: int) -> Held:
        """`times` steps, drawing only the last."""
        before = self._doom.game.get_episode_time()
        self._doom.frame_skip = times
        try:
            obs, reward, terminated, truncated, info = _one_flag(*self._doom.step(action))
        finally:
            self._doom.frame_skip = 1
        played = self._doom.game.get_episode_time() - before
        # Leaving a map sets the clock back. All tics are counted then, so that a budget still holds.
        return Held(obs, reward, terminated, truncated, info, played if played > 0 else times)

    def close(self) -> None:
        try:
            self._doom.game.close()
            self.env.close()
        finally:
            if self._reaper is not None:
                self._reaper.watch(self._engines)
                self._reaper.close()
                self._reaper = None

    def _start_engine(self) -> None:
        self._reaper = reaper = Reaper()
        game = self._doom.game
        if scenario := game.get_doom_scenario_path():
            game.set_doom_scenario_path(str(Path(scenario).resolve()))
        if Path(own_game := game.get_doom_game_path()).is_file():
            game.set_doom_game_path(str(Path(own_game).resolve()))
        # The engine writes its settings into the folder that it starts in.
        with contextlib.chdir(reaper.folder):
            game.init()
        instance = game.get_instance_id()
        self._engines = [child for child in psutil.Process().children() if _is_engine(child, instance)]
        reaper.watch(self._engines)
        # Both ends have these mapped by now. Without names, they vanish with the last process that uses them.
        for path in Path("/dev/shm").glob(f"ViZDoom*{instance}"):
            path.unlink()


def _one_flag(
    obs: Any, reward: Any, terminated: bool, truncated: bool, info: dict
) -> tuple[Any, Any, bool, bool, dict]:
    """ViZDoom sets both at its own time limit."""
    return obs, reward, terminated and not truncated, truncated, info


def _is_engine(process: psutil.Process, instance: str) -> bool:
    with contextlib.suppress(psutil.Error):
        return instance in process.cmdline()
    return False
