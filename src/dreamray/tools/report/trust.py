"""For how many steps the model can be trusted, and where not."""

import math
from dataclasses import dataclass

from dreamray.tools.report.figures import Figures
from dreamray.tools.report.standing import Standing
from dreamray.tools.report.wording import counted, listed, number

# A forecast is trusted while it misses by under half of what has changed, which is this share when squared.
MOST_ERROR = 0.25
# The dream's return may differ from the real one by this share of the span.
MOST_GAP = 0.3
_LEAST_REWARD_EXPLAINED, _MOST_OUTSIDE = 0.5, 0.5
_LEAST_ENDINGS, _MOST_FACTOR, _NO_FORECAST = 5, 2, 0.9
_MOST_NAMED = 3


@dataclass(frozen=True)
class Trust:
    steps: int
    sentence: str
    warning: str | None


def assess(figures: Figures) -> Trust:
    steps = _leading(figures.dynamics.errors)
    return Trust(steps, _sentence(figures, steps), _warning(figures))


def _sentence(figures: Figures, steps: int) -> str:
    errors, doubts = figures.dynamics.errors, listed(_doubts(figures, steps), "or")
    error = f"an error of {errors[0]:.2g}, where answering that nothing changes has 1"
    but = f", but not {doubts}." if doubts else "."
    if steps:
        span = f"all {steps} steps that were tried" if 1 < steps == len(errors) else counted(steps, "step")
        return f"The model can be trusted for {span}{but}"
    # A model that knows of the env's chance dreams steps that vary by as much as it misses them.
    if errors[0] < _NO_FORECAST and 1 / _MOST_FACTOR < figures.dynamics.uncertainty / errors[0] < _MOST_FACTOR:
        return f"Much is chance to the model ({error}), so it can be trusted only for the odds of 1 step{but}"
    return f"The model can be trusted for 0 steps, since the first has {error}."


def dream_gap(figures: Figures) -> float:
    """By how much the dream's return is above the real one, beyond their errors, as a share of the span."""
    returns = figures.returns
    if returns.real is None or figures.follows_goals:  # A planner does not follow the dream's reward.
        return 0.0
    gap, noise = returns.dream - returns.real.return_mean, math.hypot(returns.real.error, returns.same_dream.error)
    return math.copysign(max(0, abs(gap) - noise), gap) / Standing(figures).span


def _leading(errors: list[float]) -> int:
    return next((steps for steps, error in enumerate(errors) if not error <= MOST_ERROR), len(errors))


def _doubts(figures: Figures, steps: int) -> list[str]:
    found, doubts = figures.dynamics, []
    spans = {name: _leading(errors) for name, errors in found.column_errors.items()}
    if worse := sorted((name for name in spans if 2 * spans[name] < steps), key=spans.__getitem__):
        others = [counted(len(worse) - _MOST_NAMED, "more number")] * (len(worse) > _MOST_NAMED)
        doubts.append(f"for {listed([*worse[:_MOST_NAMED], *others], 'and')}")
    if found.reward_explained is not None and found.reward_explained < _LEAST_REWARD_EXPLAINED:
        doubts.append("for rewards")
    fewer, more = sorted([found.endings, found.endings_expected])
    if more >= _LEAST_ENDINGS and more > _MOST_FACTOR * fewer:
        doubts.append(f"for endings (it expects {found.endings_expected:.0f} of {found.endings})")
    if outside := [step for step, share in enumerate(figures.outside_the_data) if share > _MOST_OUTSIDE]:
        doubts.append(f"where the agent's dreams leave the data, as most have by step {outside[0] + 1}")
    return doubts


def _warning(figures: Figures) -> str | None:
    returns, gap = figures.returns, dream_gap(figures)
    if returns.real is None or abs(gap) < MOST_GAP:
        return None
    return (
        f"Whole dreams are far too {'hopeful' if gap > 0 else 'gloomy'}: they return {number(returns.dream)}, "
        f"where the env gives {number(returns.real.return_mean)}."
    )
