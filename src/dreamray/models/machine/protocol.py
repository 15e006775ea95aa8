"""World Machine's training stages, around one parallel pass over guessed states."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.models.machine.config import MachineConfig
from dreamray.models.machine.transformer import Transformer, perceptron, shifted


def training_pass(
    transformer: Transformer,
    guesses: Tensor,
    inputs: Mapping[str, Tensor],
    known: Mapping[str, Tensor],
    ranges: Mapping[str, Tensor],
) -> Tensor:
    """The states after each step, `[B, T, size]`. `guesses` are those before; no gradient reaches them.

    Noise, masks, breaks and local mode apply in training mode only. Noise and masks apply to the channels in `known`,
    whose flags say which steps exist, and whose `ranges` are pairs of lowest and highest.
    """
    config, steps = transformer.config, guesses.shape[1]
    inputs, visible, cuts, local = dict(inputs), dict(known), [0, steps], False
    if transformer.training:
        low, high = config.mask_rate
        rate = low + (high - low) * float(torch.rand(()))
        for name in known:
            if config.input_noise:
                noisy = inputs[name] + config.input_noise * torch.randn_like(inputs[name])
                inputs[name] = noisy.clamp(*ranges[name])
            visible[name] = known[name] & visible_steps(known[name], rate) if rate else known[name]
        cuts = sorted({*cuts, *torch.randperm(steps)[: config.segments - 1].tolist()})
        local = float(torch.rand(())) < config.local_chance
    senses = transformer.sense(inputs, visible)
    with torch.no_grad():
        if not config.state_discovery:
            guesses = shifted(guesses[:, 0], transformer.in_sequence(guesses[:, 0], senses, steps))
        for _ in range(config.discovery_passes * config.state_discovery):
            guesses = shifted(guesses[:, 0], transformer(guesses, senses))
    if transformer.training and config.state_noise:
        guesses = (guesses + config.state_noise * torch.randn_like(guesses)).clamp(-1, 1)
    lengths = [end - start for start, end in pairwise(cuts)]
    pieces = [[None] * len(lengths) if sensed is None else sensed.split(lengths, dim=1) for sensed in senses]
    outputs: list[Tensor] = []
    for states, *sensed in zip(guesses.split(lengths, dim=1), *pieces, strict=True):
        if outputs and config.fast_forward:
            states = torch.cat([outputs[-1][:, -1:], states[:, 1:]], dim=1)
        outputs.append(transformer(states, sensed, local))
    return torch.cat(outputs, dim=1)


def visible_steps(like: Tensor, hidden_share: float, generator: torch.Generator | None = None) -> Tensor:
    """`[B, T]` flags that hide that share of each row's steps, rounded up."""
    ranks = torch.rand(like.shape, generator=generator, device=like.device).argsort(1)
    return ranks >= hidden_share * like.shape[1] - 1e-6


def masked_mse(outputs: Tensor, targets: Tensor, known: Tensor) -> Tensor:
    """Over the steps flagged in `known`, which has one axis fewer. The others may be NaN."""
    errors = (outputs - targets.where(known.unsqueeze(-1), 0)).square().mean(-1)
    return errors.where(known, 0).sum() / known.sum().clamp(min=1)


class Recall(nn.Module):
    """Short-time recall: heads that tell a channel's earlier and later values from a state. Nearer ones weigh more."""

    def __init__(self, columns: int, config: MachineConfig) -> None:
        super().__init__()
        stride, future, past = config.recall_stride, config.recall_future, config.recall_past
        self._weights = {2 + head * stride: future - head for head in range(future)}
        self._weights |= {-1 - head * stride: past - head for head in range(past)}
        self.heads = nn.ModuleList(perceptron(config.hidden, 2 * config.hidden, columns) for _ in self._weights)

    @classmethod
    def wanted(cls, columns: int, config: MachineConfig) -> Recall | None:
        return cls(columns, config) if config.recall_past or config.recall_future else None

    def loss(self, outputs: Tensor, targets: Tensor, known: Tensor, lead: int = 0) -> Tensor:
        """`targets` are the decoder's, from `lead` steps before its first. Steps outside them are left out."""
        steps, margin = outputs.shape[1], max(map(abs, self._weights))
        # One head at a time: together, their hidden units would not fit the cache.
        flat = outputs.flatten(0, 1)
        told = torch.stack([head(flat) for head in self.heads]).unflatten(1, outputs.shape[:2])
        targets, known = functional.pad(targets, (0, 0, margin, margin)), functional.pad(known, (margin, margin))
        spans = [slice(margin + lead + offset, margin + lead + offset + steps) for offset in self._weights]
        targets, known = (torch.stack([values[:, span] for span in spans]) for values in (targets, known))
        errors = (told - targets.where(known.unsqueeze(3), 0)).square().mean(3).where(known, 0)
        weights = errors.new_tensor(list(self._weights.values()))
        return (weights * errors.sum((1, 2)) / known.sum((1, 2)).clamp(min=1)).sum() / weights.sum()
