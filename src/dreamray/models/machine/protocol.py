"""World Machine's training stages, around one parallel pass over guessed states."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor

from dreamray.models.machine.transformer import Senses, Transformer, shifted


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
    # Each piece senses for itself, since cutting the wide senses, and joining their gradients, would cost more.
    pieces = [slice(*ends) for ends in pairwise(cuts)]
    senses = [transformer.sense(_during(inputs, piece), _during(visible, piece)) for piece in pieces]
    if config.discovery_passes or not config.state_discovery:
        guesses = _discovered(transformer, guesses, senses)
    if transformer.training and config.state_noise:
        guesses = (guesses + config.state_noise * torch.randn_like(guesses)).clamp(-1, 1)
    outputs: list[Tensor] = []
    for piece, sensed in zip(pieces, senses, strict=True):
        states = guesses[:, piece]
        if outputs and config.fast_forward:
            states = torch.cat([outputs[-1][:, -1:], states[:, 1:]], dim=1)
        outputs.append(transformer(states, sensed, local))
    return torch.cat(outputs, dim=1)


def _during(channels: Mapping[str, Tensor], piece: slice) -> dict[str, Tensor]:
    return {name: values[:, piece] for name, values in channels.items()}


@torch.no_grad()
def _discovered(transformer: Transformer, guesses: Tensor, pieces: list[Senses]) -> Tensor:
    config, first, senses = transformer.config, guesses[:, 0], pieces[0]
    if len(pieces) > 1:
        by_block = ([sensed for sensed in own if sensed is not None] for own in zip(*pieces, strict=True))
        senses = [torch.cat(own, dim=1) if own else None for own in by_block]
    if not config.state_discovery:
        return shifted(first, transformer.in_sequence(first, senses, guesses.shape[1]))
    for _ in range(config.discovery_passes):
        guesses = shifted(first, transformer(guesses, senses))
    return guesses


def visible_steps(like: Tensor, hidden_share: float, generator: torch.Generator | None = None) -> Tensor:
    """`[B, T]` flags that hide that share of each row's steps, rounded up."""
    ranks = torch.rand(like.shape, generator=generator, device=like.device).argsort(1)
    return ranks >= hidden_share * like.shape[1] - 1e-6


def masked_mse(outputs: Tensor, targets: Tensor, known: Tensor) -> Tensor:
    """Over the steps flagged in `known`, which has one axis fewer. The others may be NaN."""
    errors = (outputs - targets.where(known.unsqueeze(-1), 0)).square().mean(-1)
    return errors.where(known, 0).sum() / known.sum().clamp(min=1)
