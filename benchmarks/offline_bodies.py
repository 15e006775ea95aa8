"""From 100,000 logged steps of a half-trained agent to a better one, beside d3rlpy's IQL on the same steps.

    python benchmarks/offline_bodies.py Hopper-v5 --folder runs/hopper-logs

The agent has had 15,000 real steps, and its logged actions have noise with a deviation of 0.1. Each side plays 10
episodes, on one core. The folder keeps the agent and its log for the next call. Needs `pip install d3rlpy`.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

import dreamray

REAL_STEPS, LOGGED_STEPS, NOISE, EPISODES = 15_000, 100_000, 0.1, 10
ALONE = ["workers=0", "device=cpu", "report=false"]


def write_log(folder: Path, env_id: str) -> None:
    words = [f"budget.real_steps={REAL_STEPS}", "rounds=3", "evaluation.episodes=1", *ALONE]
    agent = dreamray.load(dreamray.train(env_id, *words, out=folder / "half-trained", quiet=True))
    env, rng, rows, ended = gym.make(env_id), np.random.default_rng(0), [], True
    for step in range(LOGGED_STEPS):
        if ended:
            obs = env.reset(seed=10**6 + step)[0]
            agent.reset()
        action = (agent.act(obs) + rng.normal(0, NOISE, env.action_space.shape)).clip(-1, 1).astype(np.float32)
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append(
            (obs, action, reward, following, terminated, (truncated or step == LOGGED_STEPS - 1) and not terminated)
        )
        obs, ended = following, terminated or truncated
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    np.savez(folder / "log.npz", **dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))


def score(env_id: str, act: Callable[[np.ndarray], np.ndarray], reset: Callable[[], None] = lambda: None) -> float:
    env, total = gym.make(env_id), 0.0
    for seed in range(EPISODES):
        obs, flags = env.reset(seed=seed)[0], [False]
        reset()
        while not any(flags):
            obs, reward, *flags, _ = env.step(act(obs))
            total += reward
    return round(total / EPISODES)


def ours(folder: Path, env_id: str, seed: int, overrides: list[str]) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        began = time.process_time()
        logs = dreamray.import_logs(folder / "log.npz", Path(scratch, "logs"), action_space="Box(-1, 1)")
        agent = dreamray.load(dreamray.train(logs, *ALONE, *overrides, seed=seed, out=Path(scratch, "run"), quiet=True))
        return {"seconds": round(time.process_time() - began), "return": score(env_id, agent.act, agent.reset)}


def iql(folder: Path, env_id: str, seed: int, updates: int) -> dict:
    """With the settings of d3rlpy's own script for D4RL's bodies, but for the count of updates."""
    import d3rlpy

    log, began = np.load(folder / "log.npz"), time.process_time()
    d3rlpy.seed(seed)
    data = d3rlpy.dataset.MDPDataset(
        *(log[name] for name in ("observations", "actions", "rewards", "terminals", "timeouts"))
    )
    schedule = d3rlpy.optimizers.CosineAnnealingLRFactory(T_max=updates)
    peer = d3rlpy.algos.IQLConfig(
        actor_optim_factory=d3rlpy.optimizers.AdamFactory(lr_scheduler_factory=schedule),
        reward_scaler=d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
    ).create(device="cpu:0")
    peer.fit(data, updates, updates, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    seconds = round(time.process_time() - began)
    return {"updates": updates, "seconds": seconds, "return": score(env_id, lambda obs: peer.predict(obs[None])[0])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("env")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument(
        "--sides", nargs="+", default=["logged", "dreamray", "iql"], choices=["logged", "dreamray", "iql"]
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--iql-updates", type=int, default=30_000)
    arguments = parser.parse_args()
    folder, env_id = arguments.folder, arguments.env
    torch.set_num_threads(1)
    if not (folder / "log.npz").exists():
        write_log(folder, env_id)
    logged = dreamray.load(folder / "half-trained")
    sides = {
        "logged": lambda: {"return": score(env_id, logged.act, logged.reset)},
        "dreamray": lambda: ours(folder, env_id, arguments.seed, arguments.overrides),
        "iql": lambda: iql(folder, env_id, arguments.seed, arguments.iql_updates),
    }
    for side in arguments.sides:
        print(json.dumps({"env": env_id, "side": side, "seed": arguments.seed} | sides[side]()), flush=True)


if __name__ == "__main__":
    main()
