"""Fitting a model by gradient descent, in seeded blocks that can be resumed and can run on another machine."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dreamray.agents.agent import Agent
from dreamray.agents.base import Cycle, Trainer
from dreamray.agents.workers import Payload, Pools
from dreamray.core.devices import moved
from dreamray.core.errors import RunError
from dreamray.core.job import Metrics
from dreamray.core.optimiser import AdamW, Optimiser
from dreamray.core.seeds import derive_seed
from dreamray.core.soap import Soap
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.data.sampler import Sampler
from dreamray.envs.pool import EnvPool
from dreamray.training.state_table import StateTable

_BLOCK_UPDATES = 50
# A block's batches are in memory together.
_BLOCK_BYTES = 2**26
_WARM_UP_UPDATES = 50
# A later fit starts from fitted weights, and the controller from the features that they give.
_LATER_RATE = 0.5
_HELD_OUT_BATCHES = 2
_MAX_GRADIENT_NORM = 5.0
_GRADIENT = "gradient of the"
_OPTIMIZERS: dict[str, Callable[..., Optimiser]] = {"adamw": partial(AdamW, memory=0.99), "soap": Soap}

# Draws a batch, as the arguments of the model's `loss`. The flag says that the sampler's episodes are held out.
Draw = Callable[[Sampler, bool, np.random.Generator], tuple[Any, ...]]
# Makes the model to fit from an agent's, with what only its training needs.
Equip = Callable[[Agent], Any]


class _Updated(NamedTuple):
    weights: dict[str, Tensor]
    optimiser_state: dict[str, Tensor]
    terms: dict[str, list[float]]  # one value an update
    held_out_terms: dict[str, list[float]]
    guesses: list[Tensor]  # one a batch, for a model that has a table


@dataclass(frozen=True)
class _Block:
    """A task that carries all its state, so a worker needs no disk and losing one costs only the block."""

    name: str
    equip: Equip | None
    weights: dict[str, Tensor]
    optimiser_state: dict[str, Tensor]
    batches: list[tuple[Any, ...]]
    held_out: list[tuple[Any, ...]]
    rates: list[float]
    optimizer: str
    weight_decay: float
    mixed_precision: bool
    seed: int

    def __call__(self, pool: EnvPool, payload: Payload) -> _Updated:
        agent, device = payload.agent, payload.agent.device
        model = self.equip(agent).to(device) if self.equip else getattr(agent, self.name)
        model.load_state_dict(self.weights)
        parameters, on_gpu = list(model.parameters()), device.type == "cuda"
        optimizer = _OPTIMIZERS[self.optimizer](parameters, weight_decay=self.weight_decay)
        optimizer.load(self.optimiser_state)

        def loss(batch: tuple[Any, ...]) -> dict[str, Tensor]:
            with torch.autocast("cuda", torch.bfloat16, enabled=on_gpu and self.mixed_precision):
                return model.loss(*batch)

        def update(batch: tuple[Any, ...], rate: float) -> dict[str, Tensor]:
            terms = loss(batch)
            torch.stack(list(terms.values())).sum().backward()
            norm = nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM, foreach=True)
            optimizer.step(rate)
            return {name: value.detach() for name, value in terms.items()} | {_GRADIENT: norm}

        batches, held_out = moved((self.batches, self.held_out), device)
        repeatable = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True)
        with torch.random.fork_rng(devices=[device] if on_gpu else []), repeatable, torch.enable_grad():
            torch.default_generator.manual_seed(self.seed)
            if on_gpu:
                torch.cuda.manual_seed(self.seed)
            model.train()
            terms = _by_name(list(map(update, batches, self.rates, strict=True)))
            model.eval()
            with torch.no_grad():
                held_out_terms = _by_name(list(map(loss, held_out)))
        guesses = [guess.cpu() for batch in batches + held_out for guess in batch[2:]]
        return _Updated(moved(model.state_dict(), "cpu"), optimizer.save(), terms, held_out_terms, guesses)


@dataclass(frozen=True)
class Fit:
    """A cycle's work for a `ModelTrainer`."""

    draw: Draw
    sampler: Sampler
    updates: int
    learning_rate: float
    optimizer: str
    weight_decay: float
    mixed_precision: bool
    cycle: Cycle


class ModelTrainer(Trainer):
    """Each fit has a warm-up and a cosine decay to zero. `name` is the model's, in the agent and in the config."""

    def __init__(
        self, name: str, agent: Agent, pools: Pools, equip: Equip | None = None, table: StateTable | None = None
    ) -> None:
        """With a `table`, a batch is codes, windows and the table's guesses."""
        super().__init__(agent, pools)
        self._name, self._workers, self._equip, self.table = name, pools.fitter, equip, table
        self._model: nn.Module = equip(agent) if equip else getattr(agent, name)
        in_agent = set(agent.parameters())
        self._extras = {key: p.data for key, p in self._model.named_parameters() if p not in in_agent}
        self._optimiser_state: dict[str, Tensor] = {}

    def plan(self, fit: Fit) -> None:
        self._fit, self.total = fit, fit.updates
        self._training, self._held_out = fit.sampler.split()
        if self.table:
            self.table.cover(fit.sampler.lengths)
        self._workers.broadcast(Payload(self.agent))

    def update(self) -> Metrics:
        block = self._next_block()
        [updated] = self._workers.map([block])
        for update, values in enumerate(zip(*updated.terms.values(), strict=True), self.done):
            for term, value in zip(updated.terms, values, strict=True):
                if not math.isfinite(value):
                    raise RunError(
                        f"{self._name}: the {term} loss is {value} at update {update}; check the env for huge "
                        f"values, or train into a new folder with a lower {self._name}.learning_rate"
                    )
        self._model.load_state_dict(updated.weights)
        self._optimiser_state = updated.optimiser_state
        if self.table:
            for (_, windows, _), guesses in zip(block.batches + block.held_out, updated.guesses, strict=True):
                self.table.write(windows, guesses)
        self.done += len(updated.terms.pop(_GRADIENT))
        terms = updated.terms | {f"held_out_{term}": values for term, values in updated.held_out_terms.items()}
        return {term: sum(values) / len(values) for term, values in terms.items()}

    def state_dict(self) -> dict[str, Tensor]:
        saved = super().state_dict() | with_prefix("optimiser", self._optimiser_state) | self._extras
        return saved | ({"table": self.table.guesses} if self.table else {})

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        super().load_state_dict(saved)
        self._optimiser_state = under_prefix("optimiser", saved)
        for key, value in self._extras.items():
            value.copy_(saved[key])
        if self.table:
            self.table.guesses = saved["table"].clone()

    def _next_block(self) -> _Block:
        fit, seed = self._fit, derive_seed(self._fit.cycle.seed, self.done)
        rng = np.random.default_rng(seed)
        batches = [fit.draw(self._training, False, rng)]
        count = min(_BLOCK_UPDATES, self.total - self.done, _BLOCK_BYTES // _bytes(batches[0]))
        batches += [fit.draw(self._training, False, rng) for _ in range(count - 1)]
        return _Block(
            name=self._name,
            equip=self._equip,
            weights=self._model.state_dict(),
            optimiser_state=self._optimiser_state,
            batches=batches,
            held_out=[fit.draw(self._held_out, True, rng) for _ in range(_HELD_OUT_BATCHES)] if self._held_out else [],
            rates=[self._rate(self.done + number) for number in range(len(batches))],
            optimizer=fit.optimizer,
            weight_decay=fit.weight_decay,
            mixed_precision=fit.mixed_precision,
            seed=seed,
        )

    def _rate(self, update: int) -> float:
        cycle = self._fit.cycle
        # One of many short fits goes on where the last one left off.
        warm_up = min(
            1.0, (update + 1) / (_WARM_UP_UPDATES if cycle.is_first or cycle.stretch is None else 1 + self.total // 10)
        )
        return (
            self._fit.learning_rate
            * cycle.rate
            * (1 if cycle.is_first else _LATER_RATE)
            * warm_up
            * (0.5 + 0.5 * math.cos(math.pi * update / self.total))
        )


def _bytes(batch: Any) -> int:
    """Of its large parts."""
    if isinstance(batch, dict | tuple):
        return sum(map(_bytes, batch.values() if isinstance(batch, dict) else batch))
    return batch.nbytes if isinstance(batch, Tensor) else 0


def _by_name(rows: list[dict[str, Tensor]]) -> dict[str, list[float]]:
    """Read once a block, since each read makes the CPU wait for a GPU."""
    return {name: torch.stack([row[name] for row in rows]).tolist() for name in (rows[0] if rows else ())}
