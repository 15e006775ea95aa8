"""What can be read linearly from z, and from z with the dynamics model's memory."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.starts import some_states
from dreamray.core.episode import Episode
from dreamray.core.protocols import select_rows
from dreamray.tools.diagnostics.evidence import Evidence, Sample

_STATES, _LEAST_STATES = 3000, 20
_MOST_INPUTS, _MOST_PROBES = 1024, 24
_STEPS_AHEAD = 10
_RIDGES = (1e-3, 0.1, 3.0)


@dataclass(frozen=True)
class Probe:
    """R squared on held-out episodes: 1 is all of it, and 0 no better than its mean."""

    target: str
    from_z: float
    from_z_and_h: float


def examine_memory(agent: Agent, evidence: Evidence) -> list[Probe]:
    (inputs, targets), (held_inputs, held_targets) = (_read(agent, s) for s in (evidence.fitted, evidence.held_out))
    probes = []
    for name in [name for name in targets if name in held_targets][:_MOST_PROBES]:
        (known, values), (held_known, held_values) = ((t.isfinite(), t) for t in (targets[name], held_targets[name]))
        if min(known.sum(), held_known.sum()) >= _LEAST_STATES and held_values[held_known].std() > 0:
            pairs = zip(inputs, held_inputs, strict=True)
            scores = (_explained(x[known], values[known], y[held_known], held_values[held_known]) for x, y in pairs)
            probes.append(Probe(name, *scores))
    return probes


def _read(agent: Agent, sample: Sample) -> tuple[list[Tensor], dict[str, Tensor]]:
    states, positions = some_states(agent, sample.codes, _STATES, np.random.default_rng(0))
    order = positions[:, 0].argsort()
    states, positions = select_rows(states, torch.from_numpy(order)), positions[order]
    z = states["z"][:, :_MOST_INPUTS]
    rows = [_targets(sample.frames.episodes[number], step) for number, step in positions.tolist()]
    names = dict.fromkeys(name for row in rows for name in row)
    targets = {name: torch.tensor([row.get(name, np.nan) for row in rows]) for name in names}
    return [z, torch.cat([z, states.get("h", z[:, :0])[:, :_MOST_INPUTS]], dim=1)], targets


def _targets(episode: Episode, step: int) -> dict[str, float]:
    targets = {}
    if step + _STEPS_AHEAD <= len(episode) or episode.ending == "terminated":
        targets[f"reward of the next {_STEPS_AHEAD} steps"] = float(episode.reward[step : step + _STEPS_AHEAD].sum())
    for name, values in episode.labels.items():
        row = values[step, :_MOST_PROBES].tolist()
        targets |= {f"{name}[{place}]" if len(row) > 1 else name: value for place, value in enumerate(row)}
    return targets


def _explained(inputs: Tensor, values: Tensor, held_inputs: Tensor, held_values: Tensor) -> float:
    """The ridge is chosen on the last quarter of the rows, which are in the order of their episodes."""
    cut = len(inputs) * 3 // 4
    errors = [(guess - values[cut:]).square().mean() for guess in _ridge(inputs[:cut], values[:cut], inputs[cut:])]
    guess = _ridge(inputs, values, held_inputs)[int(torch.stack(errors).argmin())]
    return float(1 - (guess - held_values).square().mean() / held_values.var(correction=0))


def _ridge(inputs: Tensor, values: Tensor, asked: Tensor) -> list[Tensor]:
    # One scale for all, or a unit that barely moves in training would blow up outside it.
    centre, scale, mean = inputs.mean(0), inputs.var(0).mean().sqrt().clamp(min=1e-9), values.mean()
    x = (inputs - centre) / scale
    gram, moment = (x.T @ x / len(x)).double(), (x.T @ (values - mean) / len(x)).double()
    solutions = (torch.linalg.solve(gram + ridge * torch.eye(len(gram)), moment).float() for ridge in _RIDGES)
    return [(asked - centre) / scale @ weights + mean for weights in solutions]
