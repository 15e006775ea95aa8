"""Writes the README's animation: an agent in the real game, and below it the same agent playing in its dream.

python experiments/film_take_cover.py experiments/agents/take-cover.safetensors docs/images/take-cover.gif
"""

import argparse
import contextlib
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageDraw

from dreamray.agents.agent import Agent
from dreamray.agents.network import Population
from dreamray.agents.tasks import RealTask
from dreamray.agents.workers import Payload
from dreamray.envs.making import EnvMaker
from dreamray.envs.pool import EnvPool

FIRST_STEP, STEPS, ZOOM, TICS_A_SECOND = 100, 110, 4, 35


def real_frames(agent: Agent, seed: int) -> np.ndarray:
    with contextlib.closing(EnvPool(EnvMaker.find(agent.config.env))) as pool:
        [episode] = RealTask([seed], record=True)(pool, Payload(agent)).episodes
    return episode.obs["screen"][: len(episode)]


@torch.inference_mode()
def dreamed_frames(agent: Agent, seed: int) -> np.ndarray:
    dream, policy = agent.dream(sample_endings=True), Population(agent.controller, agent.dynamics)
    state, memory, codes, ended = dream.reset([seed]), policy.initial(1), [], False
    while not ended and not dream.stopped(state):
        codes.append(agent.dynamics.code(state).clone())
        action, memory = policy.act(state, memory)
        state, _, ended = dream.step(state, action)
    return agent.codec.decode(torch.cat(codes))["screen"].numpy()


def clip(film: Callable[[Agent, int], np.ndarray], agent: Agent) -> np.ndarray:
    """From the first episode that lasts long enough."""
    clips = (film(agent, seed)[FIRST_STEP:][:STEPS] for seed in range(100))
    return next(frames for frames in clips if len(frames) == STEPS)


def picture(real: np.ndarray, dreamed: np.ndarray) -> Image.Image:
    image = Image.fromarray(np.concatenate([real, dreamed]).repeat(ZOOM, 0).repeat(ZOOM, 1))
    for row, label in enumerate(["real", "dream"]):
        ImageDraw.Draw(image).text((4, 2 + row * ZOOM * len(real)), label, fill="white")
    return image.quantize(48, Image.Quantize.MAXCOVERAGE)  # the default dims the few bright pixels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("gif")
    arguments = parser.parse_args()
    agent = Agent.load(arguments.run)
    films = [clip(film, agent) for film in (real_frames, dreamed_frames)]
    first, *rest = map(picture, *films, strict=True)
    duration = 1000 * agent.config.env.action_repeat // TICS_A_SECOND
    first.save(arguments.gif, save_all=True, append_images=rest, duration=duration, loop=0)


if __name__ == "__main__":
    main()
