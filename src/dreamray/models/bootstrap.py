"""A bootstrap ensemble of regressions on a log, each linear with perhaps a layer of random tanh units on top.

Each member gives the stretches of time weights of its own (the Bayesian bootstrap), and is anchored at a draw from a
wide prior. So members disagree both where the log is noisy and where it says nothing.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# Of a weight between standardised numbers.
_PRIOR_STD = 0.7
# A bootstrap of so few stretches is too sure of itself.
_WIDENING = 1.5
# A unit sees up to so many inputs, since a plant's numbers seldom act together in more.
_MOST_UNIT_INPUTS, _UNIT_GAIN = 3, 0.6


class Design(NamedTuple):
    """The rows to fit."""

    inputs: Tensor
    targets: Tensor
    blocks: Tensor
    cycle: Tensor  # Further inputs, for what recurs each day. They are for the fit alone.
    scales: Tensor  # For each input, a change that is expected to matter about as much as any other's.

    def only(self, rows: Tensor) -> Design:
        return Design(self.inputs[rows], self.targets[rows], self.blocks[rows], self.cycle[rows], self.scales)


class Bootstrap(nn.Module):
    """`linear_inputs` and `unit_inputs` are flags of the inputs that each part sees."""

    weights: Tensor
    bias: Tensor
    projection: Tensor
    offsets: Tensor
    of_units: Tensor

    def __init__(self, members: int, outputs: int, linear_inputs: Tensor, unit_inputs: Tensor, units: int) -> None:
        super().__init__()
        self.members, self._linear_inputs, self._unit_inputs = members, linear_inputs, unit_inputs
        self.register_buffer("weights", torch.zeros(members, len(linear_inputs), outputs))
        self.register_buffer("bias", torch.zeros(members, 1, outputs))
        self.register_buffer("projection", torch.zeros(len(linear_inputs), units))
        self.register_buffer("offsets", torch.zeros(units))
        self.register_buffer("of_units", torch.zeros(members, units, outputs))
        self.has_network = False
        self.register_load_state_dict_post_hook(lambda own, _: setattr(own, "has_network", bool(own.of_units.any())))

    def forward(self, inputs: Tensor) -> Tensor:
        """From `[members, B, inputs]`, or `[B, inputs]` for all alike, to `[members, B, outputs]`."""
        outputs = inputs @ self.weights + self.bias
        return outputs + self._units(inputs) @ self.of_units if self.has_network else outputs

    def fit(self, design: Design, unit_weight: float = 0.0) -> Tensor:
        """Draws from torch's generator, and gives the cycle's weights.

        `unit_weight` is the prior's for a unit, against that for an input. At 0 the members are linear.
        """
        centre, chosen = design.inputs.mean(0), self._linear_inputs
        self._draw_units(centre, design.scales)
        self.has_network = bool(unit_weight)
        units = self._units(design.inputs) * unit_weight if unit_weight else design.inputs[:, :0]
        parts = ((design.inputs - centre) / design.scales)[:, chosen], units, torch.ones(len(units), 1), design.cycle
        fitted = _anchored_ridges(torch.cat(parts, dim=1), design.targets, design.blocks, self.members)
        weights, of_units, bias, of_cycle = fitted.split([part.shape[1] for part in parts], dim=1)
        self.weights[:, chosen] = weights / design.scales[chosen, None]
        self.bias.copy_(bias - centre[None] @ self.weights)
        self.of_units.zero_()[:, : units.shape[1]] = of_units * unit_weight
        return of_cycle.mean(0)

    def _draw_units(self, centre: Tensor, scales: Tensor) -> None:
        candidates, count = self._unit_inputs.nonzero()[:, 0], len(self.offsets)
        self.projection.zero_()
        for first in range(_MOST_UNIT_INPUTS * bool(count)):
            units = torch.arange(count * first // _MOST_UNIT_INPUTS, count)
            inputs = candidates[torch.randint(len(candidates), units.shape)]
            self.projection[inputs, units] += torch.randn(len(units)) * _UNIT_GAIN / scales[inputs]
        self.offsets.copy_(torch.randn(count) - centre @ self.projection)

    def _units(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self.projection.T, self.offsets).tanh()


def _anchored_ridges(inputs: Tensor, targets: Tensor, blocks: Tensor, members: int) -> Tensor:
    """`[members, inputs, outputs]`. A lone member is the plain ridge regression."""
    table, size, grams = torch.cat([inputs, targets], dim=1), inputs.shape[1], []
    for block in blocks.unique():
        grams.append((rows := table[blocks == block].double()).T @ rows)
    stacked = torch.stack(grams)
    whole = stacked.sum(0)
    pilot = torch.linalg.solve(whole[:size, :size] + 1e-4 * torch.eye(size), whole[:size, size:])
    variances = (targets - inputs @ pilot.float()).double().square().sum(0) / max(len(inputs) - size, 1)
    strengths, solved = (variances / _PRIOR_STD**2).clamp(min=1e-6), []
    for _ in range(members):
        weights = torch.empty(len(grams), dtype=torch.float64).exponential_()
        gram = torch.tensordot(weights, stacked, 1) if members > 1 else whole
        anchor = torch.randn(pilot.shape).double() * _PRIOR_STD * (members > 1)
        # Each output has a ridge of its own, so one decomposition serves them all.
        values, vectors = torch.linalg.eigh(gram[:size, :size])
        solved.append(vectors @ (vectors.T @ (gram[:size, size:] + strengths * anchor) / (values[:, None] + strengths)))
    fitted = torch.stack(solved)
    return fitted.mean(0).lerp(fitted, _WIDENING).float()
