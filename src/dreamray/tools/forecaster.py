"""`dreamray.fit_sequences` and its forecaster: World Machine with no env, actions or rewards."""

import os
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor

from dreamray.core.errors import InputError, RunError, did_you_mean
from dreamray.core.job import Metrics
from dreamray.core.seeds import derive_seed, seeded
from dreamray.core.settings import Settings
from dreamray.core.tensor_file import TensorFormat, checksum
from dreamray.core.threads import torch_threads
from dreamray.data.sequences import as_channels
from dreamray.models.machine.config import RECIPES, SequenceConfig
from dreamray.models.machine.protocol import masked_mse
from dreamray.models.machine.sequences import Channels, SequenceMachine, known_lengths, known_steps
from dreamray.tools.sequence_fit import SequenceFit
from dreamray.training.checkpoint import CHECKPOINT_SECONDS
from dreamray.training.display import Display

_STEPS_AT_ONCE = 2**15


class _Header(Settings):
    config: SequenceConfig
    columns: dict[str, int]
    history: list[Metrics]
    data_checksum: int = 0


_MODEL = TensorFormat("forecaster", 1, _Header, "copy it again, or fit it again")
_CHECKPOINT = TensorFormat("sequence checkpoint", 1, _Header, "delete it to start afresh")


class Forecaster:
    """A fitted World Machine. Its methods take sequences as `fit_sequences` does, and answer in the same form."""

    def __init__(self, machine: SequenceMachine, history: list[Metrics]) -> None:
        self.machine, self.history = machine.eval(), history

    def predict(self, sequences: Any) -> Any:
        """After each step, the next step's values. NaN steps are hidden, so this fills gaps too."""
        with torch.inference_mode():
            return self._answer([self.machine.follow(part) for part in self._parts(sequences)], sequences)

    def forecast(self, sequences: Any, steps: int) -> Any:
        """The `steps` values that follow each sequence's last known step, with nothing more seen."""
        if steps < 1:
            raise InputError(f"steps is {steps}; give 1 or more")
        with torch.inference_mode():
            return self._answer([self._forecast(part, steps) for part in self._parts(sequences)], sequences)

    def evaluate(self, sequences: Any, hidden_percents: Iterable[int] = (), seed: int = 0) -> dict[str, float]:
        """Each task's mean squared error, in the data's units and averaged over the channels.

        Each of `hidden_percents` adds the task `mask_sensory@x`.
        """
        percents, generator = tuple(hidden_percents), torch.Generator().manual_seed(seed)
        if not all(0 <= percent <= 100 for percent in percents):
            raise InputError(f"hidden_percents is {percents}; give numbers from 0 to 100")
        sums, counts = (defaultdict[str, dict[str, float]](lambda: defaultdict(float)) for _ in range(2))
        with torch.inference_mode():
            for part in self._parts(sequences, least_steps=3):
                inputs, known = {name: x[:, :-1] for name, x in part.items()}, known_steps(part)
                for task, (first, states) in self.machine.task_outputs(inputs, percents, generator).items():
                    scored = slice(first + 1, first + 1 + states.shape[1])
                    for name, values in self.machine.values(states).items():
                        if count := int(known[name][:, scored].sum()):
                            sums[task][name] += count * float(
                                masked_mse(values, part[name][:, scored], known[name][:, scored])
                            )
                            counts[task][name] += count
        return {task: float(np.mean([sums[task][name] / n for name, n in counts[task].items()])) for task in counts}

    def save(self, path: str | os.PathLike[str]) -> None:
        header = _Header(config=self.machine.config, columns=self.machine.columns, history=self.history)
        _MODEL.write(Path(path).expanduser(), header, self.machine.state_dict())

    def _parts(self, sequences: Any, least_steps: int = 1) -> list[dict[str, Tensor]]:
        channels = as_channels(sequences, self.machine.columns)
        count, steps = next(iter(channels.values())).shape[:2]
        if steps < least_steps:
            raise InputError(f"the sequences have {steps} step(s); give {least_steps} or more")
        rows = max(32, _STEPS_AT_ONCE // steps)
        return [{name: x[first : first + rows] for name, x in channels.items()} for first in range(0, count, rows)]

    def _forecast(self, values: Channels, steps: int) -> Tensor:
        outputs, machine = self.machine.follow(values), self.machine
        states, lengths = torch.cat([torch.zeros_like(outputs[:, :1]), outputs], dim=1), known_lengths(values)
        if not lengths.all():
            raise InputError("a sequence has no known step to forecast from")
        forecast = outputs.new_empty(len(outputs), steps, outputs.shape[2])
        for length in lengths.unique().tolist():
            known = states[lengths == length, : length + 1]
            forecast[lengths == length] = torch.cat([known[:, -1:], machine.go_on_blind(known, steps)[:, :-1]], dim=1)
        return forecast

    def _answer(self, states: list[Tensor], asked: Any) -> Any:
        parts = [self.machine.values(part) for part in states]
        answer = {name: torch.cat([part[name] for part in parts]).numpy() for name in self.machine.columns}
        for name, sequences in (asked if isinstance(asked, Mapping) else dict.fromkeys(answer, asked)).items():
            if np.ndim(next(iter(sequences))) == 1 and answer[str(name)].shape[2] == 1:
                answer[str(name)] = answer[str(name)][..., 0]
        return answer if isinstance(asked, Mapping) else next(iter(answer.values()))


def fit_sequences(
    sequences: Any,
    validation: Any = None,
    *,
    recipe: str = "best",
    checkpoint: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Forecaster:
    """Fit a World Machine to a dict of channels, or to one.

    A channel is `[sequences, steps]`, `[sequences, steps, columns]` or a list of sequences of any lengths, with NaN
    where a step is not known. `settings` go on top of the `recipe`. With a `checkpoint` file, the same call resumes.
    """
    config, training = sequence_config(recipe, settings), as_channels(sequences)
    for name, known in known_steps(training).items():
        if not known[:, 1:].any():
            raise InputError(f"channel {name!r} has no known step after a sequence's first, so nothing to learn")
    columns = {name: values.shape[2] for name, values in training.items()}
    held_out = None if validation is None else as_channels(validation, columns)
    if held_out and next(iter(held_out.values())).shape[1] < 2:
        raise InputError("the validation sequences have 1 step; give 2 or more")
    seen = zlib.crc32(str(checksum(held_out or {})).encode(), checksum(training))
    header = _Header(config=config, columns=columns, history=[], data_checksum=seen)
    # Its products are too small to gain from threads.
    with seeded(derive_seed(config.seed, "weights")), torch_threads(1):
        machine = SequenceMachine(columns, config)
        fit = SequenceFit(machine, training, held_out)
        history = _complete(fit, header, None if checkpoint is None else Path(checkpoint).expanduser(), Display(quiet))
        fit.finish()
    return Forecaster(machine, history)


def load_forecaster(path: str | os.PathLike[str]) -> Forecaster:
    """From the file that `Forecaster.save` wrote. It runs no stored code."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"there is no file {path}; give one that Forecaster.save wrote")
    header, tensors = _MODEL.read(path)
    with _MODEL.building(path, tensors), torch.random.fork_rng(devices=[]):
        machine = SequenceMachine(header.columns, header.config)
        machine.load_state_dict(tensors)
    return Forecaster(machine, header.history)


def sequence_config(recipe: str, settings: Mapping[str, Any]) -> SequenceConfig:
    if recipe.lower() not in RECIPES:
        raise InputError(f"unknown recipe {recipe!r}; choose from {', '.join(RECIPES)}")
    try:
        return SequenceConfig.model_validate(RECIPES[recipe.lower()] | dict(settings))
    except ValidationError as error:
        problem = error.errors()[0]
    key, reason = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        hint = did_you_mean(key, SequenceConfig.model_fields, "docs/configuration.md lists them")
        raise InputError(f"unknown setting {key}; {hint}")
    raise InputError(f"{key} cannot be {problem['input']!r:.80}: {reason}" if key else reason)


def _complete(fit: SequenceFit, header: _Header, path: Path | None, display: Display) -> list[Metrics]:
    history: list[Metrics] = []
    if path and path.exists():
        stored, tensors = _CHECKPOINT.read(path)
        if stored.model_copy(update={"history": []}) != header:
            raise InputError(f"{path} is from other sequences or settings; give the same, or another checkpoint")
        fit.load(tensors)
        history = stored.history
    saved_at = time.monotonic()

    def after_epoch(metrics: Metrics) -> None:
        nonlocal saved_at
        history.append(metrics)
        if path and (fit.finished or time.monotonic() - saved_at >= CHECKPOINT_SECONDS):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                _CHECKPOINT.write(path, header.model_copy(update={"history": history}), fit.save())
            except OSError as error:
                raise RunError(f"cannot write {path} ({error.strerror}); put that right and call again") from error
            saved_at = time.monotonic()

    display.run("epoch", fit, after_epoch)
    return history
