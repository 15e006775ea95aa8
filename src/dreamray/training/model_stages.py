"""A cycle's fits of the encoder and of the dynamics model, and their pictures."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dreamray.agents.agent import Agent
from dreamray.agents.base import Cycle
from dreamray.agents.workers import Payload
from dreamray.core.seeds import seeded
from dreamray.core.tensor_file import checksum
from dreamray.data.replay import Replay
from dreamray.data.sampler import Sampler
from dreamray.data.stacking import stacked
from dreamray.data.store import EpisodeStore
from dreamray.models.encoders.supervision import Supervision
from dreamray.training import latent_pictures, pictures
from dreamray.training.budget import Budget
from dreamray.training.checkpoint import RunState, first_agent
from dreamray.training.codes import Encoding
from dreamray.training.fit import Fit, ModelTrainer
from dreamray.training.hidden_state import STACKED_FRAMES, needs_frames
from dreamray.training.model_fits import (
    calibrate_codec,
    codec_fit,
    codec_trainer,
    dynamics_fit,
    dynamics_trainer,
    prepare_dynamics,
)
from dreamray.training.pools import WorkerPools

_EARLY_STEPS = 2000
# Logs may bring far more steps at once than are worth waiting for.
_MOST_STRETCH = 100


class ModelStages:
    """`named_stores` are those that the config names, by their place."""

    def __init__(self, state: RunState, pools: WorkerPools, named_stores: dict[str, EpisodeStore]) -> None:
        self._state, self._pools, self._named_stores = state, pools, named_stores
        self._progress, self._store = state.progress, state.store
        self._replay, self._encoded_by = Replay(state.folder.path), 0

    def cycle(self, seed: int) -> Cycle:
        """Its replay buffer holds what `encode` has put there."""
        progress, every, stretch = self._progress, self._progress.config.collect.every, None
        if every:
            steps = sum(len(episode) for shard in self._store.shards[: progress.fitted_shards] for episode in shard)
            # The first steps are the dearest to waste, and the quickest to learn from.
            stretch = min(
                _MOST_STRETCH,
                (steps - progress.learned_steps) / every * (1 + _EARLY_STEPS / max(steps, _EARLY_STEPS / 2)),
            )
        is_first, budget = not progress.cycles or progress.restarts, Budget(progress)
        return Cycle(
            Payload(self._state.agent),
            self._replay,
            seed,
            is_first,
            stretch,
            budget.rate if every else 1.0,
            budget.youth,
        )

    def fit_codec(self, seed: int) -> None:
        state, progress = self._state, self._progress
        if not progress.is_within_stage:
            progress.fitted_shards = len(self._store.shards)
        if not (progress.cycles or progress.is_within_stage):
            if progress.config.codec.frames == "auto" and needs_frames(self._store, seed):
                state.display.say(f"one observation does not tell what comes next, so the agent sees {STACKED_FRAMES}")
                progress.measured_frames = STACKED_FRAMES
                state.agent = first_agent(progress)
            calibrate_codec(state.agent, self._seen(), self._supervision(), seed)
        if state.agent.codec.learned_size:
            supervision, cycle = self._supervision(), replace(self.cycle(seed), is_first=not progress.cycles)
            trainer = state.trainer("codec", lambda: codec_trainer(state.agent, self._pools, supervision))
            self._fit(trainer, codec_fit(state.agent, self._seen(), cycle, supervision))

    def fit_dynamics(self, seed: int) -> None:
        state, agent, progress = self._state, self._state.agent, self._progress
        joint = progress.config.dynamics.joint
        if not progress.is_within_stage:  # A joint fit has changed the codes since.
            if progress.restarts:
                with seeded(seed):
                    agent.dynamics.load_state_dict(Agent(agent.config).dynamics.state_dict())
                state.forget("dynamics")
            prepare_dynamics(agent, self.encode(), self.cycle(seed).is_first, seed)
        sampler, supervision = (Sampler(self._seen().episodes), self._supervision()) if joint else (self.encode(), None)
        trainer = state.trainer("dynamics", lambda: dynamics_trainer(agent, self._pools, supervision))
        self._fit(trainer, dynamics_fit(agent, sampler, self.cycle(seed), trainer.table, supervision))
        if joint:
            prepare_dynamics(agent, self.encode(), False, seed)

    def encode(self) -> Replay:
        """The fitted episodes as codes of the present encoder. Only what it has not encoded yet costs time."""
        if (mark := checksum(self._state.agent.codec.state_dict())) != self._encoded_by:
            self._replay, self._encoded_by = Replay(self._state.folder.path), mark
        self._state.run("encode", Encoding(self._state.agent, self._seen().episodes, self._pools.fitter, self._replay))
        return self._replay

    def draw_pictures(self) -> None:
        agent = self._state.agent
        drawings: dict[str, Callable[[Agent, EpisodeStore], dict[str, np.ndarray]]] = {
            "reconstruction": pictures.reconstructions,
            "real_and_dreamed": pictures.real_and_dreamed,
            "latent_position": latent_pictures.labels_and_codes,
            "planned_path": latent_pictures.planned_paths,
        }
        for title, draw in drawings.items():
            self._state.logger.pictures(title, self._progress.round, draw(agent, self._seen()))

    def _seen(self) -> EpisodeStore:
        return stacked(
            self._store.view(self._store.shards[: self._progress.fitted_shards]), self._state.agent.codec.frames
        )

    def _supervision(self) -> Supervision | None:
        if not (losses := self._progress.config.codec.losses):
            return None
        stores = {place: stacked(store, self._state.agent.codec.frames) for place, store in self._named_stores.items()}
        return Supervision(losses, self._seen(), stores)

    def _fit(self, trainer: ModelTrainer, fit: Fit) -> None:
        trainer.plan(fit)
        self._state.complete(trainer)
        trainer.end()
