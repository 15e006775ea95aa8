"""What a controller has learned elsewhere, as flat tensors, so that a checkpoint can hold it until it is taken in."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dreamray.agents.base import Trainer
from dreamray.core.devices import moved
from dreamray.core.job import Metrics
from dreamray.core.tensor_file import under_prefix, with_prefix


@dataclass(frozen=True)
class Trained:
    tensors: dict[str, Tensor]

    @classmethod
    def by(cls, trainer: Trainer) -> Trained:
        """Takes a cycle that has begun to its end."""
        history = []
        while not trainer.finished:
            history.append(trainer.update() | {"done": trainer.done})
        tensors = {"dream_steps": torch.tensor(trainer.steps)}
        for name in history[0] if history else ():
            tensors[f"metrics.{name}"] = torch.tensor([each[name] for each in history], dtype=torch.float64)
        trainer.end()
        tensors |= with_prefix("controller", trainer.agent.controller.state_dict())
        return cls(moved(tensors | with_prefix("trainer", trainer.state_dict()), "cpu"))

    @property
    def controller(self) -> dict[str, Tensor]:
        return under_prefix("controller", self.tensors)

    @property
    def trainer(self) -> dict[str, Tensor]:
        return under_prefix("trainer", self.tensors)

    @property
    def dream_steps(self) -> int:
        return int(self.tensors["dream_steps"])

    @property
    def history(self) -> list[tuple[int, Metrics]]:
        """After each update: the trainer's `done`, and the update's metrics."""
        columns = {name: values.tolist() for name, values in sorted(under_prefix("metrics", self.tensors).items())}
        counts = columns.pop("done", [])
        return [(int(done), {name: each[row] for name, each in columns.items()}) for row, done in enumerate(counts)]
