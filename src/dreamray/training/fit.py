"""Fitting a model by gradient descent, in seeded blocks that can be resumed."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dreamray.core.errors import RunError
from dreamray.core.seeds import derive_seed
from dreamray.data.sampler import Sampler
from dreamray.data.store import EpisodeStore
from dreamray.training.learner import Metrics

_BLOCK_UPDATES = 50
_WARM_UP_UPDATES = 50
_HELD_OUT_BATCHES = 2
_MAX_GRADIENT_NORM = 5.0

# Draws a batch and returns its weighted loss terms by name.
Loss = Callable[[Sampler, np.random.Generator], dict[str, Tensor]]


@dataclass
class ModelFit:
    """AdamW with a warm-up and a cosine decay to zero. `name` is the model's section in the config."""

    name: str
    model: nn.Module
    loss: Loss
    store: EpisodeStore
    total: int
    learning_rate: float
    weight_decay: float
    seed: int

    def __post_init__(self) -> None:
        self.done = 0
        self._training, self._held_out = Sampler.split(self.store.episodes)
        self._parameters = list(self.model.parameters())
        self._optimizer = torch.optim.AdamW(
            self._parameters, betas=(0.9, 0.99), weight_decay=self.weight_decay, fused=True
        )

    @property
    def finished(self) -> bool:
        return self.done >= self.total

    def step(self) -> Metrics:
        seed = derive_seed(self.seed, self.done)
        rng = np.random.default_rng(seed)
        metrics: Metrics = defaultdict(float)
        updates = min(_BLOCK_UPDATES, self.total - self.done)
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            self.model.train()
            for _ in range(updates):
                for term, value in self._update(rng).items():
                    metrics[term] += value.item() / updates
            self.model.eval()
            if self._held_out:
                with torch.no_grad():
                    for _ in range(_HELD_OUT_BATCHES):
                        for term, value in self.loss(self._held_out, rng).items():
                            metrics[f"held_out_{term}"] += value.item() / _HELD_OUT_BATCHES
        return dict(metrics)

    def save(self) -> dict[str, Tensor]:
        moments = self._optimizer.state_dict()["state"]
        flat = {f"{index}.{name}": value for index, state in moments.items() for name, value in state.items()}
        return {"done": torch.tensor(self.done), **flat}

    def load(self, saved: dict[str, Tensor]) -> None:
        self.done = int(saved["done"])
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key in saved.keys() - {"done"}:
            index, name = key.split(".")
            moments[int(index)][name] = saved[key].clone()
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": moments})

    def _update(self, rng: np.random.Generator) -> dict[str, Tensor]:
        warm_up = min(1.0, (self.done + 1) / _WARM_UP_UPDATES)
        decay = 0.5 + 0.5 * math.cos(math.pi * self.done / self.total)
        self._optimizer.param_groups[0]["lr"] = self.learning_rate * warm_up * decay
        terms = self.loss(self._training, rng)
        self._optimizer.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        norm = nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        for term, value in {**terms, "gradient of the": norm}.items():
            if not math.isfinite(value.item()):
                raise RunError(
                    f"{self.name}: the {term} loss is {value.item()} at update {self.done}; check the env for huge "
                    f"values, or train into a new folder with a lower {self.name}.learning_rate"
                )
        self._optimizer.step()
        self.done += 1
        return terms
