"""How well the dynamics model predicts held-out episodes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.columns import flat
from dreamray.agents.forecasts import DRAWS, Windows
from dreamray.agents.starts import affordable, replayed_states
from dreamray.core.episode import Batch
from dreamray.core.protocols import State
from dreamray.data.replay import Replay

_HORIZON, _ACTION_HORIZON = 32, 4
_MOST_STEPS, _COMPARED_STEPS, _RANKED_STEPS = 12_000, 2048, 108
_BINS = 8


@dataclass(frozen=True)
class Binned:
    """Predictions in bins from lowest to highest: the mean of each, and of what really happened."""

    predicted: list[float]
    actual: list[float]


@dataclass(frozen=True)
class Forecasts:
    errors: list[float]
    """Squared error of the latent, 1, 2, ... steps ahead, as a share of that of answering that nothing changes."""
    errors_with_other_actions: list[float]
    column_errors: dict[str, list[float]]
    """The same for each number of an observation that is plain numbers."""
    uncertainty: float
    """The variance of a dreamed step, in those units."""
    coverage: Binned | None
    """Central intervals of a dreamed step: the share that should fall inside, and that does."""
    reward_explained: float | None
    reward: Binned
    endings: int
    endings_expected: float
    ending_auc: float | None
    ending: Binned


def examine_forecasts(agent: Agent, codes: Replay) -> Forecasts:
    windows = Windows.draw(agent, codes, _HORIZON)
    states, batch = _distinct_steps(agent, codes, _MOST_STEPS)
    rewards, ended = batch.reward[:, 0], batch.terminated[:, 0].float()
    _, reward, p_end = agent.dynamics.likeliest_step(states, batch.action[:, 0])
    varies = rewards.max() > rewards.min()
    return Forecasts(
        errors=windows.errors().tolist(),
        errors_with_other_actions=windows.errors(windows.other_actions).tolist(),
        column_errors=_column_errors(windows),
        uncertainty=windows.uncertainty(),
        coverage=_coverage(windows),
        reward_explained=float(1 - (reward - rewards).square().mean() / rewards.var(correction=0)) if varies else None,
        reward=_binned(reward, rewards),
        endings=int(ended.sum()),
        endings_expected=float(p_end.sum()),
        ending_auc=_auc(p_end[ended > 0], p_end[ended == 0]),
        ending=_binned(p_end, ended),
    )


def action_gain(agent: Agent, codes: Replay) -> float:
    """The share of the error with other actions that the true ones remove: soon after, or in the reward."""
    windows = Windows.draw(agent, codes, _ACTION_HORIZON)
    rewards, both = windows.batch.reward[:, 0], (windows.batch.action, windows.other_actions)
    errors = [[windows.errors(actions) for actions in both]]
    if rewards.max() > rewards.min():
        errors.append(
            [(agent.dynamics.likeliest_step(windows.states, a[:, 0]).reward - rewards).square() for a in both]
        )
    return max(float(1 - true.sum() / other.sum()) if other.sum() > 0 else 0.0 for true, other in errors)


def reward_gain(before: Agent, after: Agent, codes: Replay) -> float:
    """The share of the reward's variance, or of the first model's error if that is larger, that the second removes."""
    errors = []
    for agent in (before, after):
        states, batch = _distinct_steps(agent, codes, _COMPARED_STEPS)
        reward = agent.dynamics.likeliest_step(states, batch.action[:, 0]).reward
        errors.append((reward - batch.reward[:, 0]).square().mean())
    if batch.reward.max() == batch.reward.min():
        return 0.0
    return float((errors[0] - errors[1]) / errors[0].maximum(batch.reward.var(correction=0)))


def step_error(agent: Agent, codes: Replay) -> float:
    return float(Windows.draw(agent, codes, 1).errors())


def _distinct_steps(agent: Agent, codes: Replay, most: int) -> tuple[State, Batch]:
    positions = codes.evenly(affordable(agent, most))
    return replayed_states(agent.dynamics, codes, positions), codes.windows(positions, 1)


def _column_errors(windows: Windows) -> dict[str, list[float]]:
    codec, spec = windows.agent.codec, windows.agent.config.spec
    if not spec.is_table:
        return {}
    forecast, real = (
        flat(codec.decode(codes.flatten(0, 1))).unflatten(0, codes.shape[:2])
        for codes in (windows.forecast, windows.real)
    )
    missed, changed = windows.squares(forecast, real)
    columns = zip(spec.obs_names, (missed / changed).T.tolist(), (changed > 0).all(0).tolist(), strict=True)
    return {name: errors for name, errors, moves in columns if moves}


def _coverage(windows: Windows) -> Binned | None:
    """The real next code should rank among dreamed ones as any of them does."""
    rows, layout = windows.batch.has_next[:, 0].nonzero()[:_RANKED_STEPS, 0], windows.agent.codec.layout
    if not (len(rows) and layout.continuous):
        return None
    ranks = layout.split((windows.dreamed(rows) < windows.real[rows, 1:2]).sum(1))[1]
    cuts = range(DRAWS // 2, 0, -1)
    inside = [float(((ranks >= cut) & (ranks <= DRAWS - cut)).float().mean()) for cut in cuts]
    return Binned([1 - 2 * cut / (DRAWS + 1) for cut in cuts], inside)


def _binned(predicted: Tensor, actual: Tensor) -> Binned:
    low, high = predicted.aminmax()
    bins = ((predicted - low) / (high - low).clamp(min=1e-12) * _BINS).long().clamp(max=_BINS - 1)
    return Binned(*([float(values[bins == each].mean()) for each in bins.unique()] for values in (predicted, actual)))


def _auc(at_endings: Tensor, elsewhere: Tensor) -> float | None:
    if not (len(at_endings) and len(elsewhere)):
        return None
    ranked = elsewhere.sort().values
    below = torch.searchsorted(ranked, at_endings) + torch.searchsorted(ranked, at_endings, right=True)
    return float(below.double().mean() / 2 / len(elsewhere))
