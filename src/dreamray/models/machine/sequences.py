"""A World Machine on plain sequences: any channels, and no env, actions or rewards."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from dreamray.models.machine.config import SequenceConfig
from dreamray.models.machine.protocol import masked_mse, visible_steps
from dreamray.models.machine.transformer import Senses, Transformer, perceptron, shifted

# By channel, `[B, T, columns]`. A step with a NaN is not known: it is hidden as an input and is no target.
Channels = Mapping[str, Tensor]


def known_steps(values: Channels) -> dict[str, Tensor]:
    return {name: ~x.isnan().any(-1) for name, x in values.items()}


def known_lengths(values: Channels) -> Tensor:
    """Each sequence's steps up to the last at which any channel is known."""
    any_known = torch.stack(list(known_steps(values).values())).any(0)
    return (any_known * torch.arange(1, any_known.shape[1] + 1)).amax(1)


class _Channel(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(self, columns: int, size: int) -> None:
        super().__init__()
        self.decoder = perceptron(size, 2 * size, columns)
        self.register_buffer("centre", torch.zeros(columns))
        self.register_buffer("scale", torch.ones(columns))


class SequenceMachine(nn.Module):
    """The state after step t is decoded to the values of step t + 1."""

    def __init__(self, columns: Mapping[str, int], config: SequenceConfig) -> None:
        super().__init__()
        self.columns, self.config = dict(columns), config
        self.transformer = Transformer(columns, config)
        self.by_name = {name: _Channel(width, config.hidden) for name, width in columns.items()}
        self.channels = nn.ModuleList(self.by_name.values())
        self.blind: Senses = [None] * len(config.blocks)

    def standardised(self, values: Channels) -> dict[str, Tensor]:
        return {name: (x - self.by_name[name].centre) / self.by_name[name].scale for name, x in values.items()}

    def decode(self, states: Tensor) -> dict[str, Tensor]:
        """Standardised."""
        return {name: channel.decoder(states) for name, channel in self.by_name.items()}

    def values(self, states: Tensor) -> dict[str, Tensor]:
        """In the data's own units."""
        return {
            name: x * self.by_name[name].scale + self.by_name[name].centre for name, x in self.decode(states).items()
        }

    def follow(self, values: Channels, visible: Mapping[str, Tensor] | None = None) -> Tensor:
        """The state after each step, computed in sequence from a state of zeros."""
        rows, steps = next(iter(values.values())).shape[:2]
        known = {name: flags & visible[name] if visible else flags for name, flags in known_steps(values).items()}
        senses = self.transformer.sense(self.standardised(values), known)
        return self.transformer.in_sequence(torch.zeros(rows, self.config.hidden), senses, steps)

    def go_on_blind(self, states: Tensor, steps: int) -> Tensor:
        """The `steps` states after the last of `states`, which attend to the others, seen blind too."""
        memory = self.transformer.fresh_memory(len(states))
        # Through the blocks, attention reaches this far back.
        reach = len(self.config.blocks) * (self.config.attention - 1)
        if (before := states[:, -1 - reach : -1]).shape[1]:
            self.transformer(before, self.blind, memory=memory)
        return self.transformer.in_sequence(states[:, -1], self.blind, steps, memory)

    def task_outputs(
        self, inputs: Channels, hidden_percents: tuple[int, ...], generator: torch.Generator
    ) -> dict[str, tuple[int, Tensor]]:
        """For each evaluation task, the first step that it scores and its states from there."""
        outputs = self.follow(inputs)
        states, steps = shifted(torch.zeros_like(outputs[:, 0]), outputs), outputs.shape[1]
        half, memory = steps // 2, self.transformer.fresh_memory(len(outputs))
        tasks = {
            "normal": (0, outputs),
            "use_state": (0, self.transformer(states[:, :half], self.blind, memory=memory)),
            "prediction": (half, self.transformer.in_sequence(states[:, half], self.blind, steps - half, memory)),
            "prediction_shallow": (half, self.go_on_blind(states[:, half : half + 1], steps - half)),
            "prediction_local": (0, self.transformer(states, self.blind, local=True)),
        }
        for percent in hidden_percents:
            visible = {name: visible_steps(outputs[..., 0], percent / 100, generator) for name in inputs}
            tasks[f"mask_sensory@{percent}"] = (0, self.follow(inputs, visible))
        return tasks


def decoding_loss(machine: SequenceMachine, states: Tensor, targets: Channels) -> Tensor:
    """The mean over channels, of standardised targets."""
    known = known_steps(targets)
    return torch.stack([masked_mse(x, targets[name], known[name]) for name, x in machine.decode(states).items()]).mean()
