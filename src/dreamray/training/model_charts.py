"""What TensorBoard is told of the world model after each round."""

from collections.abc import Callable

import numpy as np
import torch

from dreamray.agents.agent import Agent
from dreamray.agents.forecasts import Windows
from dreamray.data.sampler import some_episodes
from dreamray.data.store import EpisodeStore
from dreamray.training import latent_pictures, pictures
from dreamray.training.checkpoint import RunState
from dreamray.training.codes import replay_of

_STEPS = 1000
_HORIZONS = (1, 2, 4, 8, 16)
_DRAWINGS: dict[str, Callable[[Agent, EpisodeStore], dict[str, np.ndarray]]] = {
    "reconstruction": pictures.reconstructions,
    "real_and_dreamed": pictures.real_and_dreamed,
    "latent_position": latent_pictures.labels_and_codes,
    "planned_path": latent_pictures.planned_paths,
}


@torch.no_grad()
def chart_model(state: RunState, seen: EpisodeStore) -> None:
    agent, logger, number = state.agent, state.logger, state.progress.round
    for title, draw in _DRAWINGS.items():
        logger.pictures(title, number, draw(agent, seen))
    logger.videos("dream", number, pictures.dream_videos(agent, seen))
    if agent.dynamics.fits_a_timeline:  # Its forecasts need the log beside them, and the report has those.
        return
    windows = Windows.draw(agent, replay_of(agent, some_episodes(pictures.held_out(seen), _STEPS)), max(_HORIZONS))
    errors = {f"error_{n}_ahead": error for n, error in enumerate(windows.errors().tolist(), 1) if n in _HORIZONS}
    logger.scalars("model", number, state.progress.real_steps, errors | {"uncertainty": windows.uncertainty()})
