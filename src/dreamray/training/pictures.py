"""Pictures of what the encoder and the dynamics model have learned, as `[H, W, 3]` of uint8."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from dreamray.agents.agent import Agent
from dreamray.core.episode import Episode
from dreamray.data.sampler import Sampler, split_numbers
from dreamray.data.store import EpisodeStore
from dreamray.envs.observations import as_rgb

_COLUMNS = 8
_OBSERVED_STEPS, _DREAMED_STEPS = 8, 24
_MAX_TRACES = 8
_TRACE_HEIGHT, _TRACE_WIDTH = 80, 400
_REAL_COLOUR, _DREAM_COLOUR = (40, 40, 40), (235, 110, 20)


@torch.inference_mode()
def reconstructions(agent: Agent, store: EpisodeStore) -> dict[str, np.ndarray]:
    """For each image: frames above, and what the encoder makes of them below."""
    frames = Sampler(held_out(store)).frames(_COLUMNS, np.random.default_rng(0))
    decoded = agent.codec.decode(agent.codec.encode(frames).mean)
    real = agent.codec.newest(frames)
    return {key: film(real[key].numpy(), decoded[key].numpy()) for key in store.spec.image_keys}


def real_and_dreamed(agent: Agent, store: EpisodeStore) -> dict[str, np.ndarray]:
    pairs = follow_and_dream(agent, held_out(store))
    return {key: (film if key in store.spec.image_keys else _traces)(*pair) for key, pair in pairs.items()}


def dream_videos(agent: Agent, store: EpisodeStore) -> dict[str, np.ndarray]:
    """For each image, `[T, H, W, 3]`: a real episode on the left, and its dream on the right."""
    pairs = follow_and_dream(agent, held_out(store)) if store.spec.image_keys else {}
    return {key: np.concatenate(as_rgb(np.stack(pairs[key])), axis=2) for key in store.spec.image_keys}


@torch.inference_mode()
def follow_and_dream(agent: Agent, episodes: Sequence[Episode]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """A real episode and a dream under the same actions. The dream follows the first steps, then runs free."""
    windows = Sampler(episodes).sample(_COLUMNS, _OBSERVED_STEPS + _DREAMED_STEPS, np.random.default_rng(0))
    row = int(windows.has_next.sum(1).argmax())
    real = {key: values[row, : int(windows.has_next[row].sum()) + 1] for key, values in windows.obs.items()}
    codes, real = agent.codec.encode(real).mean, agent.codec.newest(real)
    dream = agent.dream(agent.dynamics.start(codes[:1]))
    state = dream.reset([0])
    dreamed = [codes[:1]]
    for step in range(1, len(codes)):
        action = windows.action[row, step - 1 : step]
        if step <= min(_OBSERVED_STEPS, len(codes) // 4):
            state = state | agent.dynamics.observe(state, action, codes[step : step + 1])
        else:
            state = dream.step(state, action).state
        dreamed.append(agent.dynamics.code(state))
    decoded = agent.codec.decode(torch.cat(dreamed))
    return {key: (real[key].numpy(), decoded[key].numpy()) for key in real}


def held_out(store: EpisodeStore) -> list[Episode]:
    return [store.episodes[number] for number in split_numbers(store.episodes)[1]] or store.episodes


def film(real: np.ndarray, made: np.ndarray) -> np.ndarray:
    shown = np.linspace(0, len(real) - 1, min(_COLUMNS, len(real))).round().astype(int)
    framed = np.pad(as_rgb(np.stack([real, made])[:, shown]), [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)])
    return np.vstack([np.hstack(list(row)) for row in framed])


def _traces(real: np.ndarray, made: np.ndarray) -> np.ndarray:
    """One panel a dimension: real in black, dreamed in orange."""
    times = np.linspace(4, _TRACE_WIDTH - 4, len(real))
    panels = []
    for pair in np.stack([real, made]).transpose(2, 0, 1)[:_MAX_TRACES]:
        panel = np.full((_TRACE_HEIGHT, _TRACE_WIDTH, 3), 255, np.uint8)
        panel[-1] = 200
        heights = 4 + (pair.max() - pair) / (np.ptp(pair) or 1) * (_TRACE_HEIGHT - 9)
        for line, colour in zip(heights, (_REAL_COLOUR, _DREAM_COLOUR), strict=True):
            cv2.polylines(panel, [np.stack([times, line], axis=1).astype(np.int32)], False, colour, 1, cv2.LINE_AA)
        panels.append(panel)
    return np.vstack(panels)
