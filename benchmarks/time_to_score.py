"""CPU seconds until a DeepMind Control task reaches a score: the default config beside SBX's CrossQ.

    python benchmarks/time_to_score.py walker-walk

Both sides run in this process, one after the other, with an action repeat of 2. dreamray stops by its own
`target_return`, and pays for the episodes that show it. CrossQ is scored for free every 5,000 raw steps. Needs
`pip install sbx-rl` and the packages of docs/env-packages.md.
"""

import argparse
import json
import tempfile
import time

import gymnasium as gym
import numpy as np
from sbx import CrossQ
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import dreamray
from dreamray.envs.api import hold
from dreamray.envs.config import EnvConfig
from dreamray.envs.making import EnvMaker

TARGETS = {"walker-walk": 800, "cheetah-run": 500}
REPEAT, EPISODES, SCORED_EVERY = 2, 10, 2500


class Repeating(gym.Wrapper):
    def step(self, action):
        return hold(self.env, action, REPEAT)[:5]


class StopAtTarget(BaseCallback):
    def __init__(self, env: gym.Env, target: float, most_seconds: float) -> None:
        super().__init__()
        self.env, self.target, self.most_seconds = env, target, most_seconds
        self.began, self.score = time.process_time(), -np.inf

    @property
    def seconds(self) -> float:
        return time.process_time() - self.began

    def _on_step(self) -> bool:
        if self.num_timesteps % SCORED_EVERY:
            return True
        seconds, self.score = self.seconds, evaluate_policy(self.model, self.env, 2)[0]
        if self.score >= 0.9 * self.target:
            self.score = evaluate_policy(self.model, self.env, EPISODES)[0]
        self.began = time.process_time() - seconds
        return self.score < self.target and seconds < self.most_seconds


def ours(env_id: str, target: float, seed: int) -> dict:
    words = [f"env.action_repeat={REPEAT}", f"target_return={target}", "rounds=60", "patience=0", f"seed={seed}"]
    words += ["evaluation.episodes=1", "workers=0", "device=cpu", "report=false"]
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        run = dreamray.train(env_id, *words, out=folder, quiet=True)
        seconds, score = time.process_time() - began, dreamray.evaluate(run, EPISODES, quiet=True).return_mean
    return {"seconds": round(seconds), "real_steps": run.result.real_steps, "return": round(score)}


def crossq(env_id: str, target: float, seed: int, width: int, most_seconds: float) -> dict:
    maker = EnvMaker.find(EnvConfig(id=env_id))
    env, scored = (Monitor(gym.wrappers.FlattenObservation(Repeating(maker()))) for _ in range(2))
    stop, layers = StopAtTarget(scored, target, most_seconds), {"pi": [256, 256], "qf": [width, width]}
    model = CrossQ("MlpPolicy", env, learning_starts=1000, policy_kwargs={"net_arch": layers}, seed=seed)
    model.learn(10**7, stop)
    return {"seconds": round(stop.seconds), "real_steps": REPEAT * model.num_timesteps, "return": round(stop.score)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=TARGETS)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--width", type=int, default=256, help="of CrossQ's critics; its paper's 2,048 suits a GPU")
    parser.add_argument("--most-times", type=float, default=10, help="stop CrossQ at so many times our seconds")
    arguments = parser.parse_args()
    task = f"dm_control/{arguments.task}-v0", TARGETS[arguments.task], arguments.seed
    print(json.dumps({"dreamray": (own := ours(*task))}), flush=True)
    print(json.dumps({"crossq": crossq(*task, arguments.width, arguments.most_times * own["seconds"])}))


if __name__ == "__main__":
    main()
