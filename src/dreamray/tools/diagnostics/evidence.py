"""The episodes that an agent is examined on: a bounded sample of those it was fitted on, and of those it never saw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dreamray.agents.agent import Agent
from dreamray.core.episode import Episode
from dreamray.data.replay import Replay
from dreamray.data.sampler import some_episodes, split_numbers
from dreamray.data.stacking import stacked
from dreamray.data.store import EpisodeStore
from dreamray.training.codes import replay_of

_MOST_STEPS = 12_000
_MOST_FRAME_BYTES = 150e6


@dataclass(frozen=True)
class Sample:
    """The same episodes as the encoder sees them, and as its codes."""

    frames: EpisodeStore
    codes: Replay


@dataclass(frozen=True)
class Evidence:
    fitted: Sample
    held_out: Sample
    """Every 16th episode, and all played since the fit. If there is none that moves, the fitted ones."""
    set_aside: Sample | None
    """Every 16th alone: these differ from the fitted ones by chance only."""
    fitted_steps: int
    fitted_episodes: int

    @classmethod
    def gather(cls, agent: Agent, store: EpisodeStore, fitted_shards: int) -> Evidence:
        known = sum(map(len, store.shards[:fitted_shards]))
        training, aside = (
            [store.episodes[number] for number in side] for side in split_numbers(store.episodes[:known])
        )
        most = min(_MOST_STEPS, int(_MOST_FRAME_BYTES / store.spec.step_bytes))

        def sample(*parts: Sequence[Episode], steps: int = most // 2) -> Sample:
            frames = stacked(store.view([some_episodes(part, steps) for part in parts]), agent.codec.frames)
            return Sample(frames, replay_of(agent, frames.episodes))

        fitted, later = sample(training, steps=most), store.episodes[known:]
        held_out = sample(aside, later) if aside or later else fitted
        # Errors are shares of what changes, and nothing does for an agent that only pushes at a wall.
        if not np.ptp(held_out.codes.codes[held_out.codes.known()], axis=0).any():
            held_out = fitted
        return cls(fitted, held_out, sample(aside) if aside else None, sum(map(len, training)), len(training))
