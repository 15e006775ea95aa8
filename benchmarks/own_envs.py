"""Seven envs that no preset covers, with default settings, beside Stable-Baselines3 PPO at equal real steps.

Each run is `dreamray train ENV seed=N`, interrupted after ten minutes if it has not ended. The agent that it
kept is then scored on fresh seeds. One JSON line is printed for each env.
Needs `pip install 'gymnasium[mujoco]' stable-baselines3` and the doom extra.
"""

import argparse
import contextlib
import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

import dreamray
from dreamray.envs.config import DEFAULT_MAX_STEPS, EnvConfig
from dreamray.envs.making import EnvMaker
from dreamray.training.folder import RunFolder

SECONDS, FIRST_SEED = 600, 10_000


class Task(NamedTuple):
    source: str
    good: float  # by default gymnasium's own threshold
    episodes: int = 100


TASKS = {
    "MountainCar": Task("MountainCar-v0", -110),
    "MountainCarContinuous": Task("MountainCarContinuous-v0", 90),
    "FrozenLake": Task("FrozenLake-v1", 0.7, 1000),
    "Blackjack": Task("Blackjack-v1", 0, 10_000),  # breaking even, which no policy quite does
    "InvertedDoublePendulum": Task("InvertedDoublePendulum-v5", 9100, 30),
    "Reacher": Task("Reacher-v5", -3.75),
    "VizdoomBasic": Task("VizdoomBasic-v1", 101),  # a kill with the first shot, in no time
}


def make(task: Task) -> gym.Env:
    return EnvMaker.find(EnvConfig(id=task.source))()


def score(env: gym.Env, act: Callable[[Any], Any], episodes: int) -> float:
    total = 0.0
    for episode in range(episodes):
        obs, _ = env.reset(seed=FIRST_SEED + episode)
        for _ in range(DEFAULT_MAX_STEPS):
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total += float(reward)
            if terminated or truncated:
                break
    return total / episodes


def ours(task: Task, seed: int, out: Path, overrides: list[str]) -> dict[str, Any]:
    words = [
        "train",
        task.source,
        f"seed={seed}",
        *overrides,
        "evaluation.episodes=1",
        "report=false",
        "--out",
        str(out),
    ]
    began = time.monotonic()
    with subprocess.Popen([sys.executable, "-m", "dreamray", *words], stdout=sys.stderr) as run:
        with contextlib.suppress(subprocess.TimeoutExpired):
            run.wait(SECONDS)
        run.send_signal(signal.SIGINT)
    seconds = time.monotonic() - began
    found = dreamray.evaluate(out, task.episodes, FIRST_SEED, quiet=True)
    with contextlib.closing(make(task)) as env:
        env.action_space.seed(seed)
        random = score(env, lambda _: env.action_space.sample(), task.episodes)
    return {
        "return": found.return_mean,
        "sem": found.return_sem,
        "random": random,
        "share_of_the_way": (found.return_mean - random) / (task.good - random),
        "real_steps": real_steps(out),
        "seconds": round(seconds),
        "exit_code": run.returncode,
    }


def real_steps(out: Path) -> int:
    return RunFolder(out).read_checkpoint()[0].real_steps


def peer(task: Task, seed: int, out: Path) -> dict[str, Any]:
    """With its default settings, for as many steps as the run in `out` took, rounded up to a whole rollout."""
    from stable_baselines3 import PPO

    env, is_doom = make(task), task.source.startswith("Vizdoom")
    if is_doom:
        env = gym.wrappers.TransformObservation(env, lambda obs: obs["screen"], env.observation_space["screen"])
        env = gym.wrappers.ResizeObservation(env, (64, 64))
    elif isinstance(env.observation_space, gym.spaces.Tuple):
        env = gym.wrappers.FlattenObservation(env)
    with contextlib.closing(env):
        model = PPO("CnnPolicy" if is_doom else "MlpPolicy", env, seed=seed, device="cpu").learn(real_steps(out))
        found = score(env, lambda obs: np.asarray(model.predict(obs, deterministic=True)[0])[()], task.episodes)
    return {"ppo_return": found, "ppo_steps": model.num_timesteps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", choices=TASKS, nargs="+", default=TASKS)
    parser.add_argument("--sides", choices=["dreamray", "ppo"], nargs="+", default=["dreamray", "ppo"])
    parser.add_argument("--one-core", action="store_true", help="with workers=0 and threads=1")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/own-envs"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    sides = {"dreamray": partial(ours, overrides=["workers=0", "threads=1"] * arguments.one_core), "ppo": peer}
    for name in arguments.envs:
        figures = {"env": name, "seed": arguments.seed}
        for side in arguments.sides:
            figures |= sides[side](TASKS[name], arguments.seed, arguments.out / f"{name}-{arguments.seed}")
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
