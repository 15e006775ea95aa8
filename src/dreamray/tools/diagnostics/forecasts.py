"""How well the dynamics model predicts held-out episodes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.starts import some_states
from dreamray.core.episode import Batch
from dreamray.core.protocols import State, select_rows
from dreamray.data.replay import Replay

_WINDOWS, _HORIZON = 384, 16
_STEPS, _DRAWS = 2048, 19
_ACTION_HORIZON = 4
_LEAST_WINDOWS = 8
_BINS = 8


@dataclass(frozen=True)
class Binned:
    """Predictions in bins from lowest to highest: the mean of each, and of what really happened."""

    predicted: list[float]
    actual: list[float]


@dataclass(frozen=True)
class Forecasts:
    errors: list[float]
    """Squared error of z, 1, 2, ... steps ahead, as a share of that of answering that nothing changes."""
    errors_with_other_actions: list[float]
    coverage: Binned | None
    """Central intervals of a dreamed step: the share that should fall inside, and that does."""
    reward_explained: float | None
    reward: Binned
    endings: int
    endings_expected: float
    ending_auc: float | None
    ending: Binned


def examine_forecasts(agent: Agent, codes: Replay) -> Forecasts:
    true, other = _errors(agent, codes, _HORIZON)
    states, batch = _windows(agent, codes, _STEPS, 1)
    rewards, ended = batch.reward[:, 0], batch.terminated[:, 0].float()
    _, reward, p_end = agent.dynamics.likeliest_step(states, batch.action[:, 0])
    varies = rewards.max() > rewards.min()
    return Forecasts(
        errors=true.tolist(),
        errors_with_other_actions=other.tolist(),
        coverage=_coverage(agent, states, batch),
        reward_explained=float(1 - (reward - rewards).square().mean() / rewards.var(correction=0)) if varies else None,
        reward=_binned(reward, rewards),
        endings=int(ended.sum()),
        endings_expected=float(p_end.sum()),
        ending_auc=_auc(p_end[ended > 0], p_end[ended == 0]),
        ending=_binned(p_end, ended),
    )


def action_gain(agent: Agent, codes: Replay) -> float:
    """The share of the error with other actions that the true ones remove: in z soon after, or in the reward."""
    states, batch = _windows(agent, codes, _STEPS // 2, 1)
    rewards, errors = batch.reward[:, 0], [_errors(agent, codes, _ACTION_HORIZON)]
    if rewards.max() > rewards.min():
        errors.append(
            [(agent.dynamics.likeliest_step(states, a[:, 0]).reward - rewards).square() for a in _both_actions(batch)]
        )
    return max(float(1 - true.sum() / other.sum()) if other.sum() > 0 else 0.0 for true, other in errors)


def reward_gain(before: Agent, after: Agent, codes: Replay) -> float:
    """The share of the reward's variance, or of the first model's error if that is larger, that the second removes."""
    errors = []
    for agent in (before, after):
        states, batch = _windows(agent, codes, _STEPS // 2, 1)
        errors.append(
            (agent.dynamics.likeliest_step(states, batch.action[:, 0]).reward - batch.reward[:, 0]).square().mean()
        )
    variance = batch.reward.var(correction=0)
    return (
        float((errors[0] - errors[1]) / errors[0].maximum(variance)) if batch.reward.max() > batch.reward.min() else 0.0
    )


def step_error(agent: Agent, codes: Replay) -> float:
    """Of z one step ahead, as a share of that of answering that nothing changes."""
    states, batch = _windows(agent, codes, _STEPS // 2, 1)
    still = _squared(batch.obs["mean"][:, :1], batch).clamp(min=1e-12)
    return float(_squared(_run_free(agent, states, batch.action), batch) / still)


def _windows(agent: Agent, codes: Replay, rows: int, steps: int) -> tuple[State, Batch]:
    states, positions = some_states(agent, codes, rows, np.random.default_rng(0))
    return states, codes.windows(positions, steps)


def _errors(agent: Agent, codes: Replay, horizon: int) -> list[Tensor]:
    """With the true actions and with others, as far ahead as enough episodes go."""
    states, batch = _windows(agent, codes, _WINDOWS, horizon)
    still = _squared(batch.obs["mean"][:, :1], batch).clamp(min=1e-12)
    known = max(1, int((batch.has_next.sum(0) >= _LEAST_WINDOWS).sum()))
    return [(_squared(_run_free(agent, states, a), batch) / still)[:known] for a in _both_actions(batch)]


def _both_actions(batch: Batch) -> tuple[Tensor, Tensor]:
    """The others are first actions of other windows, since later ones may be padding."""
    steps = range(batch.action.shape[1])
    return batch.action, torch.stack([batch.action[:, 0].roll(step + 1, 0) for step in steps], dim=1)


def _run_free(agent: Agent, state: State, actions: Tensor) -> Tensor:
    codes = []
    for action in actions.unbind(1):
        state = agent.dynamics.expect(state, action)
        codes.append(agent.dynamics.code(state))
    return torch.stack(codes, dim=1)


def _squared(forecast: Tensor, batch: Batch) -> Tensor:
    """`[T]`, summed over the windows that go on that long."""
    goes_on = batch.has_next & ~batch.terminated
    counted = goes_on if goes_on.any() else batch.has_next
    return ((forecast - batch.obs["mean"][:, 1:]).square().sum(2) * counted).sum(0)


def _coverage(agent: Agent, states: State, batch: Batch) -> Binned | None:
    """The real next code should rank among dreamed ones as any of them does."""
    rows = batch.has_next[:, 0].nonzero()[: len(batch.has_next) // _DRAWS + 1, 0]
    if not (len(rows) and agent.codec.layout.continuous):
        return None
    each, dream = rows.repeat_interleave(_DRAWS), agent.dream(temperature=1.0)
    state = select_rows(states, each) | {"rng_key": torch.arange(len(each)), "age": torch.zeros_like(each)}
    drawn = agent.dynamics.code(dream.step(state, batch.action[each, 0]).state).unflatten(0, (len(rows), _DRAWS))
    ranks = agent.codec.layout.split((drawn < batch.obs["mean"][rows, 1:]).sum(1))[1]
    cuts = range(_DRAWS // 2, 0, -1)
    inside = [float(((ranks >= cut) & (ranks <= _DRAWS - cut)).float().mean()) for cut in cuts]
    return Binned([1 - 2 * cut / (_DRAWS + 1) for cut in cuts], inside)


def _binned(predicted: Tensor, actual: Tensor) -> Binned:
    low, high = predicted.aminmax()
    bins = ((predicted - low) / (high - low).clamp(min=1e-12) * _BINS).long().clamp(max=_BINS - 1)
    return Binned(*([float(values[bins == each].mean()) for each in bins.unique()] for values in (predicted, actual)))


def _auc(at_endings: Tensor, elsewhere: Tensor) -> float | None:
    if not (len(at_endings) and len(elsewhere)):
        return None
    return float((at_endings.unsqueeze(1) - elsewhere).sign().mean() / 2 + 0.5)
