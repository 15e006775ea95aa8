"""Forecasts of stretches of a log that no fit saw, which choose between a linear model and a network."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dreamray.data.timeline import Timeline
from dreamray.models.beside_the_log import BesideTheLog
from dreamray.models.history import LAGS
from dreamray.models.linear import Linear

_HELD_OUT_EVERY = 4
_LONGEST_HORIZON, _MOST_STARTS = 48, 1000
# A network must leave no more than this share of the linear model's error.
_NETWORK_EARNS = 0.9
_UNIT_WEIGHTS = (0.01, 0.1)


@dataclass(frozen=True)
class HeldOut:
    """Under the logged actions and exogenous numbers. All are `[horizon, starts, Z]`, and NaN at a gap."""

    firsts: Tensor
    real: Tensor
    forecast: Tensor
    persistence: Tensor

    @classmethod
    def measure(cls, model: Linear, log: Timeline, unit_weight: float) -> HeldOut | None:
        """By a model that is fitted for the purpose. None if the log is too short to hold any out."""
        is_held = log.blocks % _HELD_OUT_EVERY == _HELD_OUT_EVERY - 2
        is_near = torch.stack([is_held.roll(steps) for steps in range(LAGS + 1)]).any(0)
        firsts, fitted = (is_held & log.is_step).nonzero()[:, 0], log.settled(LAGS) & ~is_near
        if not (len(firsts) and fitted.any()):
            return None
        firsts, beside = (
            firsts[:: -(-len(firsts) // _MOST_STARTS)],
            BesideTheLog(model, log, model.new_members(1)),
        )
        of_cycle = beside.members.fit(beside.design.only(fitted), unit_weight)
        horizon = max(1, min(_LONGEST_HORIZON, int((log.blocks == 0).sum()) // 2))
        rows = (firsts + torch.arange(horizon).unsqueeze(1)).clamp(max=len(log) - 1)
        paths = beside.dream(firsts, horizon, beside.logged, errors=(beside.design.cycle @ of_cycle)[rows].unsqueeze(1))
        real = log.following[paths.rows].where((paths.counts & is_held[paths.rows]).unsqueeze(2), torch.nan)
        return cls(firsts, real, paths.z[1:].mean(1), log.z[firsts].expand_as(real))

    def errors(self, forecast: Tensor) -> Tensor:
        """`[horizon, Z]`: root mean squares."""
        return (forecast - self.real).square().nanmean(1).sqrt()


def best_unit_weight(model: Linear, log: Timeline) -> float:
    """0 unless a network earns its place."""
    errors = {}
    for weight in (0.0, *_UNIT_WEIGHTS) if model.units else ():
        if found := HeldOut.measure(model, log, weight):
            error = found.errors(found.forecast)[:, ~model.is_exogenous].nanmean()
            errors[weight] = float(error) * (1 if weight else _NETWORK_EARNS)
    return min(errors, key=errors.__getitem__, default=0.0)
