"""Pictures of the latent space, as `[H, W, 3]` of uint8: how it lays out a label, and the paths planned through it."""

import cv2
import numpy as np
import torch

from dreamray.agents.agent import Agent
from dreamray.agents.ilqr import Planner
from dreamray.data.labelled import LabelledFrames
from dreamray.data.sampler import Sampler
from dreamray.data.store import EpisodeStore
from dreamray.envs.observations import as_rgb

_POINTS, _SIDE, _MARGIN = 1500, 300, 12
_PATHS, _FRAMES = 6, 10
_DATA_COLOUR, _PATH_COLOUR, _GOAL_COLOUR = (205, 205, 205), (235, 110, 20), (20, 150, 70)


@torch.inference_mode()
def labels_and_codes(agent: Agent, store: EpisodeStore) -> dict[str, np.ndarray]:
    """For each label: its first two numbers, then pairs of z's first three. A frame has one colour in all panels."""
    pictures = {}
    for name in agent.config.env.labels:
        if len(labelled := LabelledFrames(store.episodes, range(len(store)), name)):
            frames, labels = labelled.draw(_POINTS, np.random.default_rng(0))
            true, codes = _shares(labels.numpy()), _shares(agent.codec.encode(frames).mean.numpy())
            colours = np.stack([true[:, 0], true[:, 1], 1 - true[:, 0]], axis=1) * 230
            pictures[name] = np.hstack([_dots(points, colours) for points in [true[:, :2], *_pairs(codes)]])
    return pictures


@torch.inference_mode()
def planned_paths(agent: Agent, store: EpisodeStore) -> dict[str, np.ndarray]:
    """Plans from a first observation and from stored ones, over the data's codes; and the first plan, decoded."""
    planner, codec = agent.controller.policy(agent.dynamics), agent.codec
    if not isinstance(planner, Planner):
        return {}
    codes = codec.encode(Sampler(store.episodes).frames(_POINTS, np.random.default_rng(0))).mean
    starts, memory = agent.dynamics.start(torch.cat([agent.first_codes[:1], codes[1:_PATHS]])), planner.initial(_PATHS)
    for _ in range(_FRAMES):  # as a plan is improved over the steps of an episode
        paths = planner.plan(starts, memory)
        memory |= {"plan": paths.actions, "planned": memory["planned"] + 1}
    planned, panels = paths.states["z"], []
    for points in _pairs(_shares(torch.cat([codes, memory["goal"][:1], planned.flatten(0, 1)]).numpy())):
        panels.append(_dots(points[:_POINTS], np.tile(_DATA_COLOUR, (_POINTS, 1))))
        lines = _pixels(points[_POINTS + 1 :]).reshape(_PATHS, -1, 2)
        cv2.polylines(panels[-1], list(lines), False, _PATH_COLOUR, 2, cv2.LINE_AA)
        for centre, colour in [*((line[0], _PATH_COLOUR) for line in lines), (_pixels(points[_POINTS]), _GOAL_COLOUR)]:
            cv2.circle(panels[-1], centre.tolist(), 5, colour, cv2.FILLED, cv2.LINE_AA)
    decoded = codec.decode(planned[0, np.linspace(0, planned.shape[1] - 1, _FRAMES).round().astype(int).tolist()])
    films = {f"decoded_{key}": np.hstack(list(as_rgb(decoded[key].numpy()))) for key in store.spec.image_keys}
    return {"latent": np.hstack(panels), **films}


def _shares(values: np.ndarray) -> np.ndarray:
    """Of each column's range. A lone column is set against itself."""
    values = np.tile(values, 2) if values.shape[1] == 1 else values
    return (values - values.min(0)) / np.maximum(np.ptp(values, axis=0), 1e-9)


def _pairs(codes: np.ndarray) -> list[np.ndarray]:
    return [codes[:, pair] for pair in ([0, 1], [0, 2], [1, 2]) if pair[1] < codes.shape[1]]


def _pixels(shares: np.ndarray) -> np.ndarray:
    return (_MARGIN + shares[..., ::-1] * (_SIDE - 2 * _MARGIN)).round().astype(np.int32)


def _dots(shares: np.ndarray, colours: np.ndarray) -> np.ndarray:
    panel = np.full((_SIDE, _SIDE, 3), 255, np.uint8)
    for centre, colour in zip(_pixels(shares).tolist(), colours.tolist(), strict=True):
        cv2.circle(panel, centre, 2, colour, cv2.FILLED, cv2.LINE_AA)
    return panel
