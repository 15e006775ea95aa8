"""A round's fits of V and of M, with their pictures."""

import functools
from collections.abc import Callable

import numpy as np

from dreamray.agents.bundle import Bundle
from dreamray.core.seeds import seeded
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.data.stacking import stacked
from dreamray.data.store import EpisodeStore
from dreamray.pipeline.checkpointing import RunState
from dreamray.pipeline.crew import Crew
from dreamray.training import latent_pictures, pictures
from dreamray.training.codes import Encoding
from dreamray.training.fit import ModelFit
from dreamray.training.supervision import Supervision
from dreamray.training.world_model import codec_fit, dynamics_fit, prepare_dynamics


class ModelStages:
    """`named_stores` are those that the config names, by their place."""

    def __init__(self, state: RunState, crew: Crew, named_stores: dict[str, EpisodeStore]) -> None:
        self._state, self._crew, self._named_stores = state, crew, named_stores
        self._progress, self._bundle, self._store = state.progress, state.bundle, state.store

    def fit_codec(self, seed: int) -> None:
        if fit := codec_fit(
            self._bundle, self._seen(), self._crew.fitter, self._progress.round == 1, seed, self._supervision()
        ):
            self._fit(fit)
            self.show("reconstruction", pictures.reconstructions)

    def fit_dynamics(self, seed: int) -> None:
        bundle, joint = self._bundle, self._progress.config.dynamics.joint
        first = self._progress.round == 1 or self._progress.restarts
        self._progress.fitted_shards = len(self._store.shards)
        codes = functools.cache(self.encode)
        if not self._state.resumes_a_learner:  # a joint fit has changed the codes since
            if self._progress.restarts:
                with seeded(seed):
                    bundle.dynamics.load_state_dict(Bundle(bundle.blueprint).dynamics.state_dict())
                self._state.carried.pop("dynamics.table", None)
            prepare_dynamics(bundle, codes(), first, seed)
        store, supervision = (self._seen(), self._supervision()) if joint else (codes(), None)
        self._fit(dynamics_fit(bundle, store, self._crew.fitter, first, seed, supervision))
        if joint:
            prepare_dynamics(bundle, self.encode(), False, seed)
            self.show("reconstruction", pictures.reconstructions)
        self.show("real_and_dreamed", pictures.real_and_dreamed)
        self.show("latent_position", latent_pictures.labels_and_codes)

    def _seen(self) -> EpisodeStore:
        return stacked(self._store, self._bundle.codec.frames)

    def _supervision(self) -> Supervision | None:
        if not (losses := self._progress.config.codec.losses):
            return None
        stores = {place: stacked(store, self._bundle.codec.frames) for place, store in self._named_stores.items()}
        return Supervision(losses, self._seen(), stores)

    def _fit(self, fit: ModelFit) -> None:
        fit.take_over(under_prefix(fit.name, self._state.carried))
        self._state.complete(fit)
        self._state.carried |= with_prefix(fit.name, fit.carried)

    def show(self, title: str, draw: Callable[[Bundle, EpisodeStore], dict[str, np.ndarray]]) -> None:
        self._state.journal.pictures(title, self._progress.round, draw(self._bundle, self._seen()))

    def encode(self) -> EpisodeStore:
        """The fitted episodes as codes of the present V. Only what it has not encoded yet costs time."""
        shards = self._seen().shards[: self._progress.fitted_shards]
        encoding = Encoding(self._bundle, shards, self._crew.fitter, self._state.folder.code_cache)
        self._state.display.run(self._state.title("encode"), encoding)
        return encoding.codes
