"""Fitting a World Machine to plain sequences."""

import copy
import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from dreamray.core.errors import RunError
from dreamray.core.job import Metrics
from dreamray.core.optimiser import AdamW, Optimiser
from dreamray.core.seeds import derive_seed, seeded
from dreamray.core.soap import Soap
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.models.encoders.vector import spread
from dreamray.models.machine.protocol import masked_mse, training_pass
from dreamray.models.machine.recall import Recall
from dreamray.models.machine.sequences import Channels, SequenceMachine, decoding_loss, known_lengths, known_steps

_WARM_UP_SHARE = 0.04
_VALIDATION_BATCH = 128
_FIRST_ROLLOUT_SHARE = 0.1


class _Sequences:
    """Standardised sequences, and the table that guesses the state before each of their steps."""

    def __init__(self, values: Channels, size: int) -> None:
        self.values = values
        self.count, self.steps = next(iter(values.values())).shape[:2]
        self.lengths = known_lengths(values)
        self.table = torch.empty(self.count, self.steps, size).uniform_(-1, 1)
        self.table[:, 0] = 0

    def stretch(self, rows: Tensor, first: Tensor, steps: int) -> dict[str, Tensor]:
        """Steps past the end are NaN."""
        times = first.unsqueeze(1) + torch.arange(steps)
        inside = (times < self.steps).unsqueeze(2)
        at = rows.unsqueeze(1), times.clamp(max=self.steps - 1)
        return {name: x[at].where(inside, math.nan) for name, x in self.values.items()}


class SequenceFit:
    """One step is one epoch. `finish` leaves the machine with the weights to keep."""

    def __init__(self, machine: SequenceMachine, training: Channels, validation: Channels | None) -> None:
        self._machine, self._config = machine, machine.config
        config, known = self._config, known_steps(training)
        for name, channel in machine.by_name.items() if config.standardise else ():
            rows = training[name][known[name]]
            channel.centre.copy_(rows.mean(0))
            channel.scale.copy_(spread(rows))
        self._training = _Sequences(machine.standardised(training), config.hidden)
        self._validation = _Sequences(machine.standardised(validation), config.hidden) if validation else None
        # Long sequences are drawn from as often as they hold a window, and few ones until they fill a batch.
        rows = torch.arange(self._training.count).repeat_interleave(
            ((self._training.lengths - 1) // config.window).clamp(min=1)
        )
        self._rows = rows.repeat(math.ceil(config.batch / len(rows)))
        self._batches = len(self._rows) // config.batch
        self.total, self.done = config.epochs or math.ceil(config.updates / self._batches), 0
        self._ranges = {name: torch.stack(x[known[name]].aminmax(dim=0)) for name, x in self._training.values.items()}
        self._recall = {
            name: heads for name, width in machine.columns.items() if (heads := Recall.wanted(width, config))
        }
        self._model = nn.ModuleList([machine, *self._recall.values()])
        self._parameters = list(self._model.parameters())
        self._optimizer: Optimiser = (
            Soap(self._parameters, config.weight_decay, sample_every=1, renew_every=20)
            if config.optimizer == "soap"
            else AdamW(self._parameters, config.weight_decay)
        )
        self._best_loss, self._best = math.inf, copy.deepcopy(machine.state_dict())

    @property
    def finished(self) -> bool:
        return self.done >= self.total

    def update(self) -> Metrics:
        with seeded(derive_seed(self._config.seed, "epoch", self.done)):
            metrics = self.train_epoch()
            self.done += 1
            if self._validation:
                metrics |= {f"validation_{name}": value for name, value in self._validate(self._validation).items()}
        if (loss := metrics.get("validation_loss", math.inf)) < self._best_loss:
            self._best_loss, self._best = loss, copy.deepcopy(self._machine.state_dict())
        return metrics

    def finish(self) -> None:
        if self._config.keep_best and self._best_loss < math.inf:
            self._machine.load_state_dict(self._best)

    @torch.enable_grad()
    def train_epoch(self) -> Metrics:
        config, data, metrics = self._config, self._training, defaultdict[str, float](float)
        batches = self._rows[torch.randperm(len(self._rows))].split(config.batch)[: self._batches]
        self._model.train()
        for number, batch in enumerate(batches):
            progress = (self.done + (number + 0.5) / len(batches)) / self.total
            terms = self._losses(data, batch, self._rollout_steps(progress))
            if not terms["loss"].isfinite():
                raise RunError(f"the loss is {terms['loss']} in epoch {self.done + 1}; lower learning_rate")
            terms["loss"].backward()
            if config.gradient_limit:
                nn.utils.clip_grad_norm_(self._parameters, config.gradient_limit, foreach=True)
            self._optimizer.step(config.learning_rate * self._rate(progress))
            for name, value in terms.items():
                metrics[name] += value.item() / len(batches)
        self._model.eval()
        return dict(metrics)

    def save(self) -> dict[str, Tensor]:
        return {
            "done": torch.tensor(self.done),
            "best_loss": torch.tensor(self._best_loss, dtype=torch.float64),
            **{f"table.{number}": data.table for number, data in enumerate(self._sets)},
            **with_prefix("model", self._model.state_dict()),
            **with_prefix("best", self._best),
            **with_prefix("moments", self._optimizer.save()),
        }

    def load(self, saved: dict[str, Tensor]) -> None:
        self.done, self._best_loss = int(saved["done"]), float(saved["best_loss"])
        for number, data in enumerate(self._sets):
            data.table.copy_(saved[f"table.{number}"])
        self._model.load_state_dict(under_prefix("model", saved))
        self._best = copy.deepcopy(under_prefix("best", saved))
        self._optimizer.load(under_prefix("moments", saved))

    @property
    def _sets(self) -> list[_Sequences]:
        return [data for data in (self._training, self._validation) if data]

    def _rate(self, progress: float) -> float:
        config = self._config
        if config.schedule == "restarts":
            return 0.5 + 0.5 * math.cos(math.pi * (self.done % config.restart_epochs) / config.restart_epochs)
        if config.schedule == "cosine":
            return min(1, progress / _WARM_UP_SHARE) * (0.5 + 0.5 * math.cos(math.pi * progress))
        return 1.0

    def _rollout_steps(self, progress: float) -> int:
        """Short at first: until short forecasts are right, the gradient of a long one is noise."""
        return math.ceil(self._config.rollout_steps * (_FIRST_ROLLOUT_SHARE + (1 - _FIRST_ROLLOUT_SHARE) * progress))

    @torch.no_grad()
    def _validate(self, data: _Sequences) -> Metrics:
        """On the same stretches in every epoch, so that epochs can be compared."""
        torch.default_generator.manual_seed(derive_seed(self._config.seed, "validation"))
        metrics = defaultdict[str, float](float)
        for rows in torch.arange(data.count).split(_VALIDATION_BATCH):
            for name, value in self._losses(data, rows, self._config.rollout_steps).items():
                metrics[name] += value.item() * len(rows) / data.count
        return dict(metrics)

    def _losses(self, data: _Sequences, rows: Tensor, rollout_steps: int) -> dict[str, Tensor]:
        machine, steps = self._machine, min(self._config.window, data.steps - 1)
        # A stretch may hang over the start, and is then moved in, so that first steps are trained on as others are.
        room = (data.lengths[rows] - 1 - steps).clamp(min=0)
        first = ((torch.rand(len(rows)) * (room + 1 + steps // 2)).long() - steps // 2).clamp(min=0)
        values = data.stretch(rows, first, steps + 1)
        inputs, targets = ({name: x[:, part] for name, x in values.items()} for part in (slice(-1), slice(1, None)))
        at = rows.unsqueeze(1), first.unsqueeze(1) + torch.arange(steps)
        outputs = training_pass(machine.transformer, data.table[at], inputs, known_steps(inputs), self._ranges)
        data.table[at[0], at[1] + 1] = outputs.detach()
        terms = {"data": decoding_loss(machine, outputs, targets)}
        if self._recall:
            further = data.stretch(rows, first + 1, steps + self._config.recall_future * self._config.recall_stride)
            known = known_steps(further)
            recalled = [heads.loss(outputs, further[name], known[name]) for name, heads in self._recall.items()]
            terms["recall"] = torch.stack(recalled).mean()
        if rollout_steps:
            terms["rollout"] = self._rollout_loss(data, rows, first, outputs, rollout_steps)
        return {"loss": torch.stack(list(terms.values())).mean(), **terms}

    def _rollout_loss(self, data: _Sequences, rows: Tensor, first: Tensor, outputs: Tensor, steps: int) -> Tensor:
        """Blind forecasts from states in the later half of the stretch; every third attends to no earlier state.

        They are also held to the table's states, which saw the data. Otherwise they only last as long as trained.
        """
        machine, config, length = self._machine, self._config, outputs.shape[1]
        which = torch.arange(len(rows)).repeat(config.rollout_starts)
        start = torch.randint(length // 2, length, which.shape)
        before = min(len(config.blocks) * (config.attention - 1), length // 2)
        states = outputs[which.unsqueeze(1), start.unsqueeze(1) + torch.arange(-before, 1)]
        memory = machine.transformer.fresh_memory(len(which))
        if before:
            machine.transformer(states[:, :-1], machine.blind, memory=memory)
            memory["position"] *= torch.arange(len(which)) % 3 > 0
        dreamed = machine.transformer.in_sequence(states[:, -1], machine.blind, steps, memory)
        times = (first[which] + start + 2).unsqueeze(1) + torch.arange(steps)
        seen = data.table[rows[which].unsqueeze(1), times.clamp(max=data.steps - 1)]
        drift = masked_mse(dreamed, seen, times < data.lengths[rows[which]].unsqueeze(1))
        error = decoding_loss(machine, dreamed, data.stretch(rows[which], times[:, 0], steps))
        return error + config.rollout_consistency * drift
