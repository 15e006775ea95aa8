"""Filming one real episode of an agent."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import cv2
import gymnasium as gym
import numpy as np
from PIL import Image

from dreamray.agents.agent import Agent
from dreamray.agents.deployed import DeployedAgent
from dreamray.core.errors import InputError, describe
from dreamray.envs.builtin.doom import is_doom
from dreamray.envs.config import EnvConfig
from dreamray.envs.making import EnvMaker

_DEFAULT_FPS = 30
# A GIF's delays are whole centiseconds, and browsers slow down those that are shorter than this.
_SHORTEST_GIF_DELAY = 2


def record_video(agent: Agent, config: EnvConfig, seed: int, path: Path) -> None:
    write = {".mp4": _write_mp4, ".gif": _write_gif}.get(path.suffix.lower())
    if write is None:
        raise InputError(f"cannot write a video named {path.name}; end it in .mp4 or .gif")
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent} for the video; make it first")
    try:
        env = EnvMaker.find(config)(renders=True)
    except Exception as error:
        raise InputError(f"a video needs an env that takes render_mode='rgb_array' ({describe(error)})") from error
    with contextlib.closing(env):
        write(path, _frames(DeployedAgent(agent), env, seed, config.step_limit), frames_a_second(env))


def frames_a_second(env: gym.Env) -> float:
    return env.metadata.get("render_fps") or _DEFAULT_FPS


def _frames(agent: DeployedAgent, env: gym.Env, seed: int, step_limit: int) -> Iterator[np.ndarray]:
    obs, _ = env.reset(seed=seed)
    for _ in range(step_limit):
        yield render(env)
        obs, _, terminated, truncated, _ = env.step(agent.act(obs))
        if terminated or truncated:
            break
    # Some envs have nothing to draw once the episode is over. ViZDoom then draws black.
    if not is_doom(env):
        with contextlib.suppress(InputError):
            yield render(env)


def render(env: gym.Env) -> np.ndarray:
    need = "a video needs an env whose render() returns an RGB array"
    try:
        frame: object = env.render()
    except Exception as error:
        raise InputError(f"{need} ({describe(error)}); mend that, or leave out --video") from error
    if not isinstance(frame, np.ndarray):
        raise InputError(f"{need}; leave out --video")
    if frame.dtype.kind == "f" and frame.max() <= 1:  # as MinAtar draws
        frame = np.rint(frame * 255)
    # This is a copy, since an env may draw its next frame into the same buffer.
    return np.array(frame, np.uint8, order="C")


def _write_mp4(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    first = next(frames)
    height, width = first.shape[:2]
    # Browsers play VP9, and OpenCV has no H.264 encoder. It would cut a row or a column off an odd size.
    size = width + width % 2, height + height % 2
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"vp09"), fps, size)
    if not writer.isOpened():
        raise InputError(f"cannot write {path}; check its permissions, or ask for a .gif")
    try:
        for frame in itertools.chain([first], frames):
            even = cv2.copyMakeBorder(frame, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
            writer.write(cv2.cvtColor(even, cv2.COLOR_RGB2BGR))
    finally:
        writer.release()


def _write_gif(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    images = _timed_images(frames, fps)
    next(images).save(path, save_all=True, append_images=images, loop=0)


def _timed_images(frames: Iterator[np.ndarray], fps: float) -> Iterator[Image.Image]:
    """Drops frames that come too soon. Times are rounded, not delays, so that no error adds up."""
    shown = last = next(frames)
    since, count = 0, 1
    for last in frames:
        now, count = round(100 * count / fps), count + 1
        if now - since >= _SHORTEST_GIF_DELAY:
            yield _image(shown, now - since)
            shown, since = last, now
    yield _image(last, max(_SHORTEST_GIF_DELAY, round(100 * count / fps) - since))


def _image(frame: np.ndarray, centiseconds: int) -> Image.Image:
    image = Image.fromarray(frame)
    image.info["duration"] = 10 * centiseconds
    return image
