"""The labelled data sets behind `codec.losses`."""

from collections.abc import Mapping

import numpy as np

from dreamray.core.errors import InputError
from dreamray.data.labelled import LabelledFrames
from dreamray.data.sampler import split_numbers
from dreamray.data.store import EpisodeStore
from dreamray.models.config import LossConfig
from dreamray.models.encoders.supervised import Labelled


class Supervision:
    """`own` holds the run's episodes, and `stores` are by their place in the config."""

    def __init__(self, losses: dict[str, LossConfig], own: EpisodeStore, stores: Mapping[str, EpisodeStore]) -> None:
        self._losses = losses
        self.other_episodes = [
            episode for place in {loss.store: 0 for loss in losses.values()} if place for episode in stores[place]
        ]
        self._sides = {
            name: labelled_sides(name, loss, stores[loss.store] if loss.store else own) for name, loss in losses.items()
        }
        self.outputs = {
            name: loss.classes if loss.kind == "classification" else self._sides[name][0].values.shape[1]
            for name, loss in losses.items()
            if loss.kind != "tda"
        }

    def draw(self, held_out: bool, rng: np.random.Generator) -> Labelled:
        sides = {name: both[held_out] for name, both in self._sides.items()}
        return {name: frames.draw(self._losses[name].batch, rng) for name, frames in sides.items() if len(frames)}


def labelled_sides(name: str, loss: LossConfig, store: EpisodeStore) -> tuple[LabelledFrames, LabelledFrames]:
    """For training, and held out. A label to regress is standardised."""
    label, key = loss.label or name, f"codec.losses.{name}"
    training, held_out = (LabelledFrames(store.episodes, numbers, label) for numbers in split_numbers(store.episodes))
    if not len(training):
        known = ", ".join(sorted({known for episode in store for known in episode.labels})) or "none"
        home = (
            f"in {loss.store} (its labels: {known})" if loss.store else "of this run, from its logs or the env's info,"
        )
        raise InputError(f"{key}: no frame {home} has the label {label!r}; check {key}.label")
    centre, scale = training.values.mean(0), training.values.std(0)
    classes, setting = (len(loss.centres), "centres") if loss.kind == "tda" else (loss.classes, "classes")
    for side in filter(len, (training, held_out)):
        if loss.kind == "regression":
            side.values = (side.values - centre) / np.where(scale > 0, scale, 1)
        elif side.values.shape[1] > 1 or not np.isin(side.values, np.arange(classes)).all():
            found = f"from {side.values.min():g} to {side.values.max():g}, {side.values.shape[1]} a frame"
            raise InputError(
                f"{key}: {label!r} must be one whole number below {classes}, but is {found}; check {key}.{setting}"
            )
        elif loss.kind == "tda":
            side.balance()
    return training, held_out
