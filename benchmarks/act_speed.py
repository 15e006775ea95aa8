"""Milliseconds for one action from a 64x64 colour image, at the default sizes and on one thread.

The peer is Stable-Baselines3's `predict` with its CnnPolicy, which has no memory.
Needs `pip install stable-baselines3 onnxruntime` and the onnx extra.
"""

import json
import statistics
import tempfile
import timeit
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import torch
from stable_baselines3 import PPO

import dreamray
from dreamray.config.resolve import resolve
from dreamray.envs.functions import named
from dreamray.training.checkpoint import first_agent
from dreamray.training.records import Progress

CALLS, TURNS = 500, 9


class Camera(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (64, 64, 3), np.uint8)
    action_space = gym.spaces.Discrete(4)


def main() -> None:
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with named(Camera) as name, tempfile.TemporaryDirectory() as folder:
        config, spec = resolve({"env": {"id": name}})
        first_agent(Progress(config=config, spec=spec)).save(file := Path(folder, "agent.safetensors"))
        agent = dreamray.load(file)
        graph = onnxruntime.InferenceSession(dreamray.export_onnx(file, Path(folder, "agent.onnx")), options)
    obs, peer = Camera.observation_space.sample(), PPO("CnnPolicy", Camera(), n_steps=64, device="cpu")
    feed = {"obs": obs, "memory": np.zeros(graph.get_inputs()[-1].shape, np.float32)}
    sides = {
        "agent.act": lambda: agent.act(obs),
        "onnxruntime": lambda: graph.run(None, feed),
        "stable_baselines3": lambda: peer.predict(obs, deterministic=True),
    }
    turns = [{side: timeit.timeit(call, number=CALLS) / CALLS for side, call in sides.items()} for _ in range(TURNS)]
    print(json.dumps({side: round(1000 * statistics.median(turn[side] for turn in turns), 3) for side in sides}))


if __name__ == "__main__":
    main()
