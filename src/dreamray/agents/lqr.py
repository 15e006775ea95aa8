"""Iterative LQR in a model's latent space, for many plans at once, within action limits of -1 and 1."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dreamray.core.protocols import State, select_rows

STEP_SIZES = (1.0, 0.5, 0.2, 0.05)


class Paths(NamedTuple):
    states: State  # [R, T+1, ...]
    actions: Tensor  # [R, T, A]
    cost: Tensor  # [R]

    def rows(self, chosen: Tensor) -> Paths:
        return Paths(select_rows(self.states, chosen), self.actions[chosen], self.cost[chosen])


@dataclass(frozen=True)
class Ilqr:
    """A path costs its codes' squared distances from its goal, plus `action_cost` times its squared actions."""

    expect: Callable[[State, Tensor], State]
    linearise: Callable[[State, Tensor], Tensor]  # [B, Z, Z + A]
    action_cost: float

    def plan(self, start: State, goal: Tensor, actions: Tensor, iterations: int) -> Paths:
        """Improve each row's first guess `[R, T, A]`. No row's cost ever rises."""
        paths = self._follow(start, goal, actions)
        rows = torch.arange(len(goal), device=goal.device)
        # A step of size 0 gives the path as it was.
        sizes = goal.new_tensor([0.0, *STEP_SIZES])
        trials = rows.repeat_interleave(len(sizes))
        starts, goals = select_rows(start, trials), goal[trials]
        for _ in range(iterations):
            steps, gains = self._gains(paths, goal)
            stepped = (paths.actions.unsqueeze(1) + sizes[:, None, None] * steps.unsqueeze(1)).flatten(0, 1)
            tried = self._follow(starts, goals, stepped, (gains[trials], paths.states["z"][trials]))
            paths = tried.rows(rows * len(sizes) + tried.cost.view(len(rows), -1).nan_to_num(torch.inf).argmin(1))
        return paths

    def _follow(self, start: State, goal: Tensor, actions: Tensor, held: tuple[Tensor, Tensor] | None = None) -> Paths:
        """`held` is the gains of a feedback, and the codes that it holds the path to."""
        states, played = [start], []
        for step, action in enumerate(actions.unbind(1)):
            if held:
                action = action + (held[0][:, step] * (states[-1]["z"] - held[1][:, step]).unsqueeze(1)).sum(2)
            played.append(action.clamp(-1, 1))
            states.append(self.expect(states[-1], played[-1]))
        path, actions = {key: torch.stack([s[key] for s in states], dim=1) for key in start}, torch.stack(played, dim=1)
        distance = (path["z"][:, 1:] - goal.unsqueeze(1)).square().sum((1, 2))
        return Paths(path, actions, distance + self.action_cost * actions.square().sum((1, 2)))

    def _gains(self, paths: Paths, goal: Tensor) -> tuple[Tensor, Tensor]:
        """The backward pass: steps `[R, T, A]` and feedback gains `[R, T, A, Z]`.

        Codes get a last coordinate that is always 1, so that one matrix holds a value's curvature and its slope.
        """
        (rows, horizon, actions), size = paths.actions.shape, goal.shape[1]
        before = {key: value[:, :-1].flatten(0, 1) for key, value in paths.states.items()}
        slopes = self.linearise(before, paths.actions.flatten(0, 1)).unflatten(0, (rows, horizon))
        # Over (z, 1, u).
        motion = goal.new_zeros(rows, horizon, size + 1, size + 1 + actions)
        motion[:, :, :size, :size], motion[:, :, :size, size + 1 :] = slopes.split([size, actions], dim=3)
        motion[:, :, size, size] = 1
        weights = goal.new_tensor([1.0] * size + [0.0] + [self.action_cost] * actions)
        misses = paths.states["z"] - goal.unsqueeze(1)
        padded = torch.nn.functional.pad(paths.actions, (0, 0, 0, 1))
        pull = weights * torch.cat([misses, torch.zeros_like(misses[..., :1]), padded], dim=2)
        costs = weights.diag().repeat(rows, horizon + 1, 1, 1)
        costs[:, :, size], costs[:, :, :, size] = pull, pull
        value, laws = costs[:, -1, : size + 1, : size + 1], []
        keep = torch.eye(size + 1, device=goal.device).expand(rows, -1, -1)
        for step in reversed(range(horizon)):
            q = torch.baddbmm(costs[:, step], motion[:, step].mT, value @ motion[:, step])
            laws.append(_law(q[:, size + 1 :], paths.actions[:, step]))
            closed = torch.cat([keep, laws[-1]], dim=1)
            value = closed.mT @ q @ closed
        law = torch.stack(laws[::-1], dim=1).nan_to_num(0, 0, 0)
        return law[..., size], law[..., :size]


def _law(q: Tensor, action: Tensor) -> Tensor:
    """From the actions' rows of Q, their best change as a map of (z, 1). One that meets its limit has no feedback."""
    slope, curvature = q[..., : -action.shape[1]], q[..., -action.shape[1] :]
    if action.shape[1] == 1:
        law = -slope / curvature
    else:
        # An action that is pressed against its limit cannot make up for the others.
        free = ((action.abs() < 1) | (slope[..., -1] * action > 0)).unsqueeze(2)
        apart = torch.where(free & free.mT, curvature, torch.eye(action.shape[1], device=q.device))
        law = torch.linalg.solve_ex(apart, -slope * free).result
    wanted = action + law[..., -1]
    law = law * (wanted.abs() < 1).unsqueeze(2)
    law[..., -1] = wanted.clamp(-1, 1) - action
    return law
