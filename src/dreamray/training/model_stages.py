"""A round's fits of V and of M, with their pictures."""

import functools
from collections.abc import Callable

import numpy as np

from dreamray.agents.agent import Agent
from dreamray.core.seeds import seeded
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.data.stacking import stacked
from dreamray.data.store import EpisodeStore
from dreamray.models.encoders.supervision import Supervision
from dreamray.training import latent_pictures, pictures
from dreamray.training.checkpoint import RunState
from dreamray.training.codes import Encoding
from dreamray.training.fit import ModelFit
from dreamray.training.pools import WorkerPools
from dreamray.training.world_model import codec_fit, dynamics_fit, prepare_dynamics


class ModelStages:
    """`named_stores` are those that the config names, by their place."""

    def __init__(self, state: RunState, pools: WorkerPools, named_stores: dict[str, EpisodeStore]) -> None:
        self._state, self._pools, self._named_stores = state, pools, named_stores
        self._progress, self._agent, self._store = state.progress, state.agent, state.store

    def fit_codec(self, seed: int) -> None:
        if fit := codec_fit(
            self._agent, self._seen(), self._pools.fitter, self._progress.round == 1, seed, self._supervision()
        ):
            self._fit(fit)
            self.show("reconstruction", pictures.reconstructions)

    def fit_dynamics(self, seed: int) -> None:
        agent, joint = self._agent, self._progress.config.dynamics.joint
        first = self._progress.round == 1 or self._progress.restarts
        self._progress.fitted_shards = len(self._store.shards)
        codes = functools.cache(self.encode)
        if not self._state.resumes_a_learner:  # a joint fit has changed the codes since
            if self._progress.restarts:
                with seeded(seed):
                    agent.dynamics.load_state_dict(Agent(agent.config).dynamics.state_dict())
                self._state.carried.pop("dynamics.table", None)
            prepare_dynamics(agent, codes(), first, seed)
        store, supervision = (self._seen(), self._supervision()) if joint else (codes(), None)
        self._fit(dynamics_fit(agent, store, self._pools.fitter, first, seed, supervision))
        if joint:
            prepare_dynamics(agent, self.encode(), False, seed)
            self.show("reconstruction", pictures.reconstructions)
        self.show("real_and_dreamed", pictures.real_and_dreamed)
        self.show("latent_position", latent_pictures.labels_and_codes)

    def _seen(self) -> EpisodeStore:
        return stacked(self._store, self._agent.codec.frames)

    def _supervision(self) -> Supervision | None:
        if not (losses := self._progress.config.codec.losses):
            return None
        stores = {place: stacked(store, self._agent.codec.frames) for place, store in self._named_stores.items()}
        return Supervision(losses, self._seen(), stores)

    def _fit(self, fit: ModelFit) -> None:
        fit.take_over(under_prefix(fit.name, self._state.carried))
        self._state.complete(fit)
        self._state.carried |= with_prefix(fit.name, fit.carried)

    def show(self, title: str, draw: Callable[[Agent, EpisodeStore], dict[str, np.ndarray]]) -> None:
        self._state.logger.pictures(title, self._progress.round, draw(self._agent, self._seen()))

    def encode(self) -> EpisodeStore:
        """The fitted episodes as codes of the present V. Only what it has not encoded yet costs time."""
        shards = self._seen().shards[: self._progress.fitted_shards]
        encoding = Encoding(self._agent, shards, self._pools.fitter, self._state.folder.code_cache)
        self._state.display.run(self._state.title("encode"), encoding)
        return encoding.codes
