"""What a few labels do on a pixel task that is hard to encode: a small, faint cue among large, bright discs.

Naming the cue's side pays 1 on each of 20 steps, so chance is 10. The side is in the env's `info` on a share of the
frames, and a classification loss on the encoder uses it. One JSON line is printed for each share and seed.
"""

import argparse
import json
import tempfile

import cv2
import gymnasium as gym
import numpy as np

import dreamray
from dreamray.data.store import EpisodeStore

SETTINGS = [
    "report=false",
    *("rounds=1", "workers=0", "threads=1", "collect.steps=5000", "env.image_size=[32,32]", "evaluation.checks=0"),
    *("codec.updates=800", "codec.code_size=8", "codec.channels=16", "dynamics.hidden=0", "dynamics.head=64"),
    *("dynamics.updates=400", "dynamics.window=4", "controller.iterations=20", "controller.horizon=1"),
]


class FaintCue(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, labelled: float) -> None:
        self.labelled = labelled

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._show()

    def step(self, action):
        reward, self.steps = float(action == self.side), self.steps + 1
        image, info = self._show()
        return image, reward, False, self.steps == 20, info

    def _show(self) -> tuple[np.ndarray, dict]:
        rng, image = self.np_random, np.zeros((32, 32, 3), np.uint8)
        for _ in range(3):
            cv2.circle(image, rng.integers([32, 20]).tolist(), 6, rng.integers(256, size=3).tolist(), -1)
        self.side = int(rng.integers(2))
        image[28:, 4 + 20 * self.side : 8 + 20 * self.side] = 128
        return image, {"side": self.side} if rng.random() < self.labelled else {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shares", type=float, nargs="+", default=[0, 0.04, 0.08, 0.16])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    arguments = parser.parse_args()
    for share in arguments.shares:
        losses = ["codec.losses.side.kind=classification", "codec.losses.side.weight=30"] if share else []
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as out:
                words = [*SETTINGS, *losses, f"env.kwargs.labelled={share}", f"seed={seed}"]
                run = dreamray.train(FaintCue, *words, out=out, quiet=True)
                # The selection episodes come after the encoder's only fit.
                fitted_on = EpisodeStore.open(run).episodes[: -run.result.rounds[0].selection.episodes]
                labels = sum(int(np.isfinite(e.labels["side"]).sum()) for e in fitted_on if e.labels)
                print(json.dumps({"labels": labels, "seed": seed, "return": run.result.return_mean}), flush=True)


if __name__ == "__main__":
    main()
