"""A cycle's fits of the encoder and of the dynamics model, and their pictures."""

import math
from dataclasses import replace

from dreamray.agents.agent import Agent
from dreamray.agents.base import Cycle
from dreamray.agents.workers import Payload
from dreamray.core.episode import Episode
from dreamray.core.seeds import derive_seed, seeded
from dreamray.core.tensor_file import checksum
from dreamray.data.replay import Replay
from dreamray.data.stacking import stacked
from dreamray.data.store import EpisodeStore
from dreamray.models.encoders.supervision import Supervision
from dreamray.training.budget import Budget
from dreamray.training.checkpoint import RunState, first_agent
from dreamray.training.codes import Encoding
from dreamray.training.excerpts import Excerpts
from dreamray.training.fit import Fit, ModelTrainer
from dreamray.training.hidden_state import STACKED_FRAMES, needs_frames
from dreamray.training.model_charts import chart_model
from dreamray.training.model_fits import (
    calibrate_codec,
    codec_fit,
    codec_trainer,
    dynamics_fit,
    dynamics_trainer,
    joint_growth,
    observed,
    prepare_dynamics,
)
from dreamray.training.plant import PlantStages
from dreamray.training.pools import WorkerPools
from dreamray.training.state_table import StateTable

_EARLY_STEPS = 2000
# Logs may bring far more steps at once than are worth waiting for.
_MOST_STRETCH = 100
# The steps that are encoded for a cycle's dreams to start from: for each `collect.every` steps, and at most.
_EXCERPT_STEPS, _MOST_EXCERPT_STEPS = 1024, 16_384


class ModelStages:
    """`named_stores` are those that the config names, by their place."""

    def __init__(self, state: RunState, pools: WorkerPools, named_stores: dict[str, EpisodeStore]) -> None:
        self._state, self._pools, self._named_stores = state, pools, named_stores
        self._progress, self._store = state.progress, state.store
        self._replay = Replay(state.folder.path)
        self._encoded_by: int | None = None  # the checksum of the encoder
        self._has_excerpts = False  # of the model as it is now
        self._plants: dict[int, PlantStages] = {}
        self._drawn_for: tuple[StateTable, Excerpts] | None = None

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
            if trainer.total and self._joint_growth:
                self._excerpts().forget_codes()

    def fit_dynamics(self, seed: int) -> None:
        state, agent, progress = self._state, self._state.agent, self._progress
        joint = progress.config.dynamics.joint
        if not progress.is_within_stage:  # A joint fit has changed the codes since.
            if progress.restarts:
                with seeded(seed):
                    agent.dynamics.load_state_dict(Agent(agent.config).dynamics.state_dict())
                state.forget("dynamics")
            is_first = self.cycle(seed).is_first
            if agent.dynamics.learns_online:
                self._excerpts().guess_new_states(agent.dynamics, self._seen().episodes)
                self._draw_excerpts(_EXCERPT_STEPS if is_first else 0)
            prepare_dynamics(agent, self.encode(), is_first, seed)
        steps = sum(map(len, (seen := self._seen()).episodes))
        if plant := self.plant():
            plant.fit(seed, has_new_steps=steps != progress.learned_steps)
            return
        is_stored = steps < progress.joint_steps * (1 + self._joint_growth) and not progress.restarts
        sampler = observed(agent, seen) if joint else self.encode()
        if is_stored:
            sampler.follow(self._excerpts().coded(seen.episodes))
        supervision, trainer = self._supervision() if joint else None, self._dynamics_trainer()
        self._fit(trainer, dynamics_fit(agent, sampler, self.cycle(seed), trainer.table, supervision, is_stored))
        if joint:
            self._has_excerpts = False
            if self._joint_growth and not is_stored:
                progress.joint_steps = steps
                self._excerpts().forget_codes()
            prepare_dynamics(agent, self.encode(), False, seed)

    def plant(self) -> PlantStages | None:
        """It lasts for a round, in which a log does not grow."""
        number = self._progress.round
        if self._state.agent.dynamics.fits_a_timeline and number not in self._plants:
            self._plants = {number: PlantStages(self._state, self.encode())}
        return self._plants.get(number)

    def encode(self) -> Replay:
        """The fitted episodes as codes of the present encoder. Only what it has not encoded yet costs time.

        For a model that changes its encoder all the time, they are excerpts, drawn anew after each fit.
        """
        if self._state.agent.dynamics.learns_online:
            if not self._has_excerpts:
                stretch = self.cycle(0).stretch or math.inf
                self._draw_excerpts(int(min(_EXCERPT_STEPS * stretch, _MOST_EXCERPT_STEPS)))
            return self._replay
        if (mark := checksum(self._state.agent.codec.state_dict())) != self._encoded_by:
            self._replay, self._encoded_by = Replay(self._state.folder.path), mark
        self._encode(self._seen().episodes, self._replay)
        return self._replay

    def _encode(self, episodes: list[Episode], replay: Replay) -> None:
        self._state.run("encode", Encoding(self._state.agent, episodes, self._pools.fitter, replay))

    def _dynamics_trainer(self) -> ModelTrainer:
        agent = self._state.agent
        supervision = self._supervision if agent.config.dynamics.joint else lambda: None
        return self._state.trainer("dynamics", lambda: dynamics_trainer(agent, self._pools, supervision()))

    @property
    def _joint_growth(self) -> float:
        return joint_growth(self._state.agent)

    def _excerpts(self) -> Excerpts:
        table = self._dynamics_trainer().table
        assert table is not None
        if self._drawn_for is None or self._drawn_for[0] is not table:
            self._drawn_for = table, Excerpts(self._state.folder.path, table, self._encode, bool(self._joint_growth))
        return self._drawn_for[1]

    def _draw_excerpts(self, steps: int) -> None:
        seed = derive_seed(self._progress.config.seed, "excerpts", self._progress.cycles)
        self._replay = self._excerpts().draw(self._state.agent.dynamics, self._seen().episodes, steps, seed)
        self._has_excerpts = True

    def chart(self) -> None:
        chart_model(self._state, self._seen())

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
