"""Drawing the frames that have a label."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dreamray.core.episode import Episode
from dreamray.data.sampler import frames_at


class LabelledFrames:
    """Of the episodes with the given numbers. `values` is `[frames, width]`."""

    def __init__(self, episodes: Sequence[Episode], numbers: Sequence[int], label: str) -> None:
        self._episodes, positions, values = episodes, [], []
        for number in numbers:
            episode = episodes[number]
            if label in episode.labels:
                own = episode.labels[label][: episode.known_frames]
                steps = np.flatnonzero(np.isfinite(own).all(1))
                positions.append(np.stack([np.full_like(steps, number), steps], axis=1))
                values.append(own[steps])
        self._positions = np.concatenate(positions) if positions else np.zeros((0, 2), int)
        self.values = np.concatenate(values) if values else np.zeros((0, 1), np.float32)
        self._groups = [np.arange(len(self.values))]

    def __len__(self) -> int:
        return len(self.values)

    def balance(self) -> None:
        """From now on, draw as many frames of each class, and two at least."""
        self._groups = [np.flatnonzero(self.values[:, 0] == value) for value in np.unique(self.values)]

    def draw(self, count: int, rng: np.random.Generator) -> tuple[dict[str, Tensor], Tensor]:
        chosen = np.concatenate([rng.choice(group, max(2, count // len(self._groups))) for group in self._groups])
        return frames_at(self._episodes, self._positions[chosen]), torch.from_numpy(self.values[chosen])
