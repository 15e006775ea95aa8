"""Dreams beside a log: exogenous numbers are replayed, and so is what the model missed of each logged step.

So a dream that takes the logged actions is the log, and one that takes others meets the same weather and upsets.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dreamray.core.protocols import State, Step
from dreamray.data.timeline import Timeline
from dreamray.models.bootstrap import Bootstrap
from dreamray.models.history import DEPTH
from dreamray.models.linear import Linear

# From a state `[members, B, ...]` and the log's rows `[B]` to actions.
Actor = Callable[[State, Tensor], Tensor]


class Paths(NamedTuple):
    z: Tensor  # [steps + 1, members, B, Z]
    action: Tensor  # [steps, members, B, A]
    rows: Tensor  # [steps, B], of the log
    counts: Tensor  # [steps, B]: flags of the steps that the log has
    last: State

    @property
    def steps(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.z[:-1], self.action, self.z[1:]


class BesideTheLog:
    """For one ensemble of a model, by default its judges."""

    def __init__(self, model: Linear, log: Timeline, members: Bootstrap | None = None) -> None:
        self.model, self.log, self.members = model, log, members or model.judging_members
        self.memories = model.history.along(log)
        self.design = model.design(log, self.memories)
        # `[rows, members, 1, Z]`
        self.errors = (self.design.targets - self.members(self.design.inputs)).transpose(0, 1).unsqueeze(2)

    def dream(
        self,
        firsts: Tensor,
        steps: int,
        actor: Actor,
        offsets: Tensor | None = None,
        errors: Tensor | None = None,
        start: State | None = None,
    ) -> Paths:
        """Every member dreams from each of these rows. Gradients pass through.

        `offsets` `[B, A]` are added to all actions unknown to the actor. `errors` and `start` replace the log's own.
        """
        model, log, ages = self.model, self.log, torch.arange(steps).unsqueeze(1)
        rows = firsts + ages.minimum(log.steps_left[firsts])
        errors = self.errors[rows, :, 0].transpose(1, 2) if errors is None else errors
        state = {key: v.expand(self.members.members, -1, -1) for key, v in (start or self.states(firsts)).items()}
        shift = None
        if offsets is not None:
            past = torch.cat([torch.zeros_like(log.z[firsts]), offsets], dim=1).repeat_interleave(DEPTH, dim=1)
            shift = torch.cat([past, offsets], dim=1)
        codes, actions = [state["z"]], []
        for own, error, logged in zip(rows, errors, log.following[rows], strict=True):
            actions.append(action := actor(state, own))
            inputs = torch.cat([state["h"], action], dim=2)
            z = model.bounded(state["z"] + self.members(inputs if shift is None else inputs + shift) + error)
            state = model.observe(state, action, torch.where(model.is_exogenous, logged, z))
            codes.append(state["z"])
        return Paths(torch.stack(codes), torch.stack(actions), rows, log.is_step[rows], state)

    def logged(self, state: State, rows: Tensor) -> Tensor:
        """The actor that does as the log did."""
        return self.log.action[rows].expand(len(state["z"]), -1, -1)

    def states(self, rows: Tensor) -> State:
        return {"z": self.log.z[rows], "h": self.memories[rows]}


class Replaying:
    """The judges' mean as a plain dynamics model, whose states know their `moment` in the log."""

    noise_size = 0

    def __init__(self, beside: BesideTheLog) -> None:
        self.beside, model = beside, beside.model
        self.start, self.observe, self.features, self.code = model.start, model.observe, model.features, model.code

    def at(self, rows: Tensor) -> State:
        return self.beside.states(rows) | {"moment": rows}

    def shape_noise(self, uniform: Tensor) -> Tensor:
        return uniform

    def imagine(
        self, state: State, action: Tensor, noise: Tensor, temperature: float, end_noise: Tensor | None = None
    ) -> Step:
        beside, rows = self.beside, state["moment"]
        changes = beside.members(torch.cat([state["h"], action], dim=1)).mean(0) + beside.errors[rows, :, 0].mean(1)
        z = torch.where(beside.model.is_exogenous, beside.log.following[rows], state["z"] + changes)
        step = beside.model.arrive(state, action, z)
        step.state["moment"] = (rows + 1) % len(beside.log)
        return step
