"""Env steps a second that one RLlib env runner samples: the vector dream, the same dream as single envs, and a
vector env that does nothing, which is RLlib's own ceiling. It runs on one thread and starts no Ray.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from dream_speed import SIZES, make_agent
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

import dreamray
from dreamray.agents.rllib import RllibConfig
from dreamray.core.silence import silenced

EPISODE_STEPS = 500


class Nothing(gym.vector.VectorEnv):
    def __init__(self, like: gym.vector.VectorEnv) -> None:
        for name in ("num_envs", "metadata", "single_observation_space", "single_action_space"):
            setattr(self, name, getattr(like, name))
        self.observation_space, self.action_space = like.observation_space, like.action_space
        self._obs, self._never = like.reset(seed=0)[0], np.zeros(like.num_envs, bool)

    def reset(self, *, seed=None, options=None):
        return self._obs, {}

    def step(self, actions):
        return self._obs, np.zeros(self.num_envs), self._never, self._never, {}


def runner(name: str, make: Callable, mode: str, envs: int) -> SingleAgentEnvRunner:
    gym.register(name, **{"entry_point" if mode == "sync" else "vector_entry_point": make})
    config = PPOConfig().environment(name).env_runners(num_envs_per_env_runner=envs, gym_env_vectorize_mode=mode)
    config.rl_module(model_config=DefaultModelConfig(fcnet_hiddens=list(RllibConfig().layers)))
    return SingleAgentEnvRunner(config=config, worker_index=1)


def measure(agent: Path, envs: int, steps: int, repeats: int) -> dict[str, float]:
    def vector(num_envs: int) -> gym.vector.VectorEnv:
        return dreamray.make_dream_vec(agent, num_envs)

    runners = {
        "vector_dream": runner("Vector-v0", vector, "vector_entry_point", envs),
        "single_dreams": runner("Single-v0", lambda: dreamray.make_dream(agent), "sync", envs),
        "nothing": runner("Nothing-v0", lambda num_envs: Nothing(vector(num_envs)), "vector_entry_point", envs),
    }
    rates: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(repeats + 1):
        for name, side in runners.items():
            began = time.perf_counter()
            rates[name].append(sum(map(len, side.sample(num_timesteps=steps))) / (time.perf_counter() - began))
    medians = {name: round(statistics.median(values[1:])) for name, values in rates.items()}
    return medians | {
        "speedup_over_single": round(medians["vector_dream"] / medians["single_dreams"], 2),
        "share_of_nothing": round(medians["vector_dream"] / medians["nothing"], 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dream", help=f"a run folder, or a size of untrained dream: {' or '.join(SIZES)}")
    parser.add_argument("--envs", type=int, default=64)
    parser.add_argument("--steps", type=int, default=8192, help="of each turn")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, silenced():
        player = Path(arguments.dream)
        if arguments.dream in SIZES:
            agent, player = make_agent(*SIZES[arguments.dream]), Path(folder, "agent.safetensors")
            agent.episode_steps.fill_(EPISODE_STEPS)
            agent.save(player)
        figures = measure(player, arguments.envs, arguments.steps, arguments.repeats)
    print(json.dumps(figures) if arguments.json else "\n".join(f"{name:<24}{value}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
