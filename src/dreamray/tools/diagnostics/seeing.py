"""What the encoder keeps of held-out frames."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.data.sampler import Sampler
from dreamray.tools.diagnostics.evidence import Evidence

_FRAMES, _SHOWN = 384, 8
_MOST_VALUES = 2**23
# Of a pixel's range: more than noise or shading.
_CLEAR_CHANGE = 0.1
# A change in fewer than this share of a frame's pixels is a small thing's.
_SMALL = 0.1


@dataclass(frozen=True)
class Seeing:
    """Shares of squared error, where 0 is perfect. Figures are for the key that fares worst."""

    lost: float
    """Against answering with the mean frame."""
    motion_lost: float | None
    """Of the clear changes from one frame to the next, in frames where few pixels change."""
    of_vectors: bool
    dimensions: int
    dimensions_in_use: int
    spreads: list[float]
    """Of each learned dimension, largest first."""


def examine_seeing(agent: Agent, evidence: Evidence) -> tuple[Seeing | None, dict[str, tuple[Tensor, Tensor]]]:
    """None if the encoder learns nothing. Also each image's typical and worst frames, and their decodings."""
    codec, sampler = agent.codec, Sampler(evidence.held_out.frames.episodes)
    if not codec.learned_size:
        return None, {}
    count = int(np.clip(_MOST_VALUES // agent.config.spec.step_bytes, 2 * _SHOWN, _FRAMES))
    pairs = sampler.windows(sampler.positions(count, np.random.default_rng(0)), 1)
    stacks = {key: values.flatten(0, 1) for key, values in pairs.obs.items()}
    code = codec.encode(stacks)
    frames, decoded = codec.newest(stacks), codec.decode(code.mean)
    lost, motion_lost, examples = [], [], {}
    for key in codec.learned_keys:
        real, made = (values[key].float().unflatten(0, (count, 2)) for values in (frames, decoded))
        errors, variance = (made - real)[:, 0].square(), real[:, 0].var(0, correction=0)
        if key not in agent.config.spec.image_keys:
            lost.append(float((errors.mean(0) / variance)[variance > 0].mean().nan_to_num()))
            continue
        lost.append(float(errors.mean() / variance.mean()) if variance.any() else 0.0)
        motion_lost += _motion_lost(real[pairs.has_next[:, 0]], made[pairs.has_next[:, 0]])
        shown = 2 * torch.cat([torch.arange(_SHOWN), errors.flatten(1).sum(1).topk(_SHOWN).indices])
        examples[key] = frames[key][shown], decoded[key][shown]
    spreads, noise = codec.learned_part(code.mean)[::2].std(0), codec.learned_part(code.std)[::2].mean(0)
    # A model with a prior of its own has exact codes, and the noise that its encoder states is never trained.
    floor = 0 if agent.dynamics.has_prior else noise / 2
    in_use = int(((spreads > floor) & (spreads > 0.02 * spreads.max())).sum())
    ranked = spreads.sort(descending=True).values.tolist()
    return Seeing(max(lost), max(motion_lost, default=None), not examples, len(spreads), in_use, ranked), examples


def _motion_lost(real: Tensor, made: Tensor) -> list[float]:
    """For pairs of frames `[B, 2, H, W, C]`; empty if nothing small moves."""
    if not len(real):
        return []
    change, decoded_change = real[:, 1] - real[:, 0], made[:, 1] - made[:, 0]
    moved = change.abs().amax(3) > _CLEAR_CHANGE * (real.max() - real.min())
    moved &= moved.float().mean((1, 2), keepdim=True) < _SMALL
    return [float((decoded_change - change)[moved].square().sum() / change[moved].square().sum())] * bool(moved.any())
