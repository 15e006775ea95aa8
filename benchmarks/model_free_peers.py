"""Real steps and CPU seconds to solve a task: dreamray beside Stable-Baselines3 with the RL Zoo's settings.

Both sides run in this process on one thread, and are timed without imports and without the 100-episode evaluation.
The peer is evaluated as it learns, for free, and stopped at its first pass. dreamray gets a cap on its real steps, and
is evaluated once, at its end. Needs `pip install stable-baselines3`.
"""

import argparse
import json
import math
import statistics
import tempfile
import time
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import torch._dynamo  # torch's optimisers import it on first use, on both sides
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

import dreamray
import dreamray.training.loop
from dreamray.tools.evaluation import evaluate

EPISODES, EVALUATION_SEED = 100, 10_000


@dataclass(frozen=True)
class Task:
    env: str
    solved_at: float
    budget: int
    algorithm: Any
    envs: int
    peer_steps: int
    evaluated_every: int
    options: dict[str, Any]


TASKS = {
    "cartpole": Task(
        "CartPole-v1", 475, 3600, PPO, 8, 100_000, 512,
        {
            "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20,
            "learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left,
        },
    ),
    "pendulum": Task("Pendulum-v1", -200, 1750, SAC, 1, 20_000, 250, {"learning_rate": 1e-3}),
    "lunar-lander": Task(
        "LunarLander-v3", 200, 200_000, PPO, 16, 1_000_000, 65_536,
        {"n_steps": 1024, "batch_size": 64, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01},
    ),
}  # fmt: skip


class StopAtFirstPass(BaseCallback):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task, self.envs = task, [gym.make(task.env) for _ in range(EPISODES)]
        self.evaluating, self.score, self.steps = 0.0, -math.inf, 0

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps - self.steps >= self.task.evaluated_every:
            began = time.process_time()
            self.score, self.steps = self._evaluate(), self.model.num_timesteps
            self.evaluating += time.process_time() - began

    def _on_step(self) -> bool:
        return self.score < self.task.solved_at

    def _evaluate(self) -> float:
        playing = {env: env.reset(seed=EVALUATION_SEED + number)[0] for number, env in enumerate(self.envs)}
        total = 0.0
        while playing:
            actions, _ = self.model.predict(np.stack(list(playing.values())), deterministic=True)
            for env, action in zip(list(playing), actions, strict=True):
                playing[env], reward, terminated, truncated, _ = env.step(action)
                total += float(reward)
                if terminated or truncated:
                    del playing[env]
        return total / EPISODES


def peer(name: str, seed: int, budget: int) -> tuple[float, int, float]:
    task, stop = TASKS[name], StopAtFirstPass(TASKS[name])
    began = time.process_time()
    model = task.algorithm("MlpPolicy", make_vec_env(task.env, task.envs), seed=seed, device="cpu", **task.options)
    model.learn(task.peer_steps, stop)
    return stop.score, stop.steps, time.process_time() - began - stop.evaluating


def ours(name: str, seed: int, budget: int) -> tuple[float, int, float]:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"budget": {"real_steps": budget}, "evaluation": {"episodes": 1}}
        began = time.process_time()
        run = dreamray.train(name, out=folder, quiet=True, report=False, seed=seed, workers=0, device="cpu", **settings)
        seconds = time.process_time() - began
        score = evaluate(run, episodes=EPISODES, seed=EVALUATION_SEED, workers=0, quiet=True)
    return score.return_mean, run.result.real_steps, seconds


def main() -> None:
    sides = {"dreamray": ours, "stable_baselines3": peer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--budget", type=int, help="dreamray's real steps")
    parser.add_argument("--sides", choices=sides, nargs="+", default=sides)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    budget, figures = arguments.budget or TASKS[arguments.task].budget, {}
    for side in arguments.sides:
        runs = [sides[side](arguments.task, seed, budget) for seed in arguments.seeds]
        for figure, values in zip(("return", "real_steps", "cpu_seconds"), zip(*runs, strict=True), strict=True):
            figures[f"{side}_{figure}"] = [round(value, 1) for value in values]
            figures[f"{side}_median_{figure}"] = round(statistics.median(values), 1)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
