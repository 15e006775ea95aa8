"""The checks that the verdict rests on, upstream first, since a fault there shows in every later stage too."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from dreamray.config.run import RunConfig
from dreamray.tools.report.figures import Figures
from dreamray.tools.report.remedies import Remedies, Remedy
from dreamray.tools.report.standing import Standing
from dreamray.tools.report.trust import MOST_GAP, dream_gap
from dreamray.tools.report.wording import counted, number

Stage = Literal["data", "codec", "dynamics", "controller", "exploitation", "none"]

LEAST_STEPS, _ENOUGH_PRIZES = 400, 100
_MOST_LOST = {"images": 0.5, "vectors": 0.15}
# This is the share of an error that a little more training takes away.
_MOST_GAIN = 0.3
# An error that is this small may halve and mean nothing.
_SMALL_LOSS, _SMALL_ERROR = 0.1, 0.05
_LEAST_ACTION_GAIN = 0.03
_MOST_OVERFITTING, _MOST_STUCK = 2.0, 0.6
# This is a share of the span.
_MOST_GAIN_FROM_NEW_CONTROLLER = 0.25


@dataclass(frozen=True)
class Sign:
    """At a `strength` of 1, what was measured has reached its limit."""

    stage: Stage
    strength: float
    check: str
    measured: str
    limit: str
    finding: str
    remedy: Remedy


def read_signs(figures: Figures, remedies: Remedies) -> list[Sign]:
    signs = [*_of_the_data(figures, remedies), *_of_the_encoder(figures, remedies), *_of_the_model(figures, remedies)]
    return signs + list(_of_control(figures, remedies) if figures.has_controller else ())


def _share(stage: Stage, check: str, value: float, limit: float, finding: str, remedy: Remedy) -> Sign:
    return Sign(stage, value / limit, check, f"{max(0, value):.0%}", f"under {limit:.0%}", finding, remedy)


def _of_the_data(figures: Figures, remedies: Remedies) -> Iterator[Sign]:
    steps, rewards = figures.fitting.steps, figures.rewards
    found = f"The world model was fitted on only {counted(steps, 'step')}."
    limit = f"over {LEAST_STEPS}"
    yield Sign("data", LEAST_STEPS / steps, "Steps fitted on", number(steps), limit, found, remedies.more_random_play())
    if figures.follows_goals or (rewards.has_signal and not Standing(figures).is_idle):
        return
    prizes = rewards.prizes * rewards.has_signal
    found = (
        f"Rewards are rare: only {counted(prizes, 'step')} so far paid off."
        if prizes
        else "No step so far was better than another, so there was nothing to learn from."
    )
    strength, limit = _ENOUGH_PRIZES / max(1, prizes), f"over {_ENOUGH_PRIZES}"
    yield Sign("data", strength, "Steps that paid off", number(prizes), limit, found, remedies.more_steps())


def _of_the_encoder(figures: Figures, remedies: Remedies) -> Iterator[Sign]:
    if not (seeing := figures.codec) or not _decoder_speaks_for_the_latent(remedies.config):
        return
    lost, gain = f"loses {min(1, seeing.lost):.0%} of what varies between observations", figures.encoder_gain
    if gain is not None:
        found = f"The encoder has not finished learning: it {lost}, and a few more updates cut its loss by {gain:.0%}."
        check = "The encoder's loss that more updates remove"
        yield _share("codec", check, gain * (seeing.lost > _SMALL_LOSS), _MOST_GAIN, found, remedies.longer_encoder())
    # A fitted encoder too can lose over 100%, where the agent keeps to states that vary little.
    is_fitted = seeing.lost < 1 or (gain is not None and gain < _MOST_GAIN)
    is_full = seeing.dimensions_in_use == seeing.dimensions and is_fitted
    remedy = remedies.wider_encoder() if is_full else remedies.longer_encoder()
    limit = _MOST_LOST["vectors" if seeing.of_vectors else "images"]
    yield _share("codec", "Variation that the encoder loses", seeing.lost, limit, f"The encoder {lost}.", remedy)


def _of_the_model(figures: Figures, remedies: Remedies) -> Iterator[Sign]:
    fitting = figures.fitting
    before, after = fitting.fitted, fitting.fitted_after_more_updates
    # New episodes may be unlike the old, and then more updates help no more there than they do on the old.
    gain = min(
        (before - after) / max(before, 2 * _SMALL_ERROR),
        (fitting.held_out - fitting.held_out_after_more_updates) / max(fitting.held_out, 2 * _SMALL_ERROR),
    )
    found = "The dynamics model has not finished learning: a few more updates cut its "
    errors = f"error from {fitting.held_out:.2g} to {fitting.held_out_after_more_updates:.2g}."
    check = "The model's error that more updates remove"
    yield _share("dynamics", check, gain, _MOST_GAIN, found + errors, remedies.longer_model())
    gain, check = fitting.reward_gain_from_more_updates, "The same for its rewards"
    found += f"error in the reward by {gain:.0%}."
    yield _share("dynamics", check, gain, _MOST_GAIN, found, remedies.longer_model())
    yield Sign(
        "dynamics",
        _LEAST_ACTION_GAIN / max(fitting.action_gain, _LEAST_ACTION_GAIN / 10),
        "The model's error that the true actions remove",
        f"{max(0, fitting.action_gain):.0%}",
        f"over {_LEAST_ACTION_GAIN:.0%}",
        "Actions hardly matter to the dynamics model: it forecasts as well with the wrong ones.",
        remedies.truer_actions(),
    )
    if fitting.set_aside is not None:
        times = fitting.set_aside / max(fitting.fitted, _SMALL_ERROR)
        found = f"The model has memorised its episodes: its error on others like them is {times:.1f} times as large."
        check, limit = "The model's error on episodes set aside, against the fitted", f"under {_MOST_OVERFITTING:g}"
        yield Sign("data", times / _MOST_OVERFITTING, check, f"{times:.1f}", limit, found, remedies.more_random_play())
    found = f"In {fitting.stuck:.0%} of the data, actions change nothing."
    starts = Remedy("Collect from more starts, with collect.episode_steps and collect.reset_options.")
    yield _share("data", "Data in which actions change nothing", fitting.stuck, _MOST_STUCK, found, starts)


def _of_control(figures: Figures, remedies: Remedies) -> Iterator[Sign]:
    if figures.follows_goals:
        return
    returns, standing, gap = figures.returns, Standing(figures), dream_gap(figures)
    new, same = returns.new_controller_dream, returns.same_dream
    gain = (new.return_mean - same.return_mean - math.hypot(new.error, same.error)) / standing.span
    found = (
        f"The controller is undertrained: in the same dream it scores {number(same.return_mean)}, and one trained "
        f"for a few seconds {number(new.return_mean)}."
    )
    check = "Lead of a controller trained for seconds, in the span of returns"
    yield _share("controller", check, gain, _MOST_GAIN_FROM_NEW_CONTROLLER, found, remedies.longer_controller())
    if returns.real is None:
        return
    scores = f"it scores {number(returns.dream)} there, and {number(standing.score)} outside."
    check, found = "Lead of the dream's return, in that span", f"The controller exploits the dream: {scores}"
    if returns.warm_dream:
        found += f" At a temperature of 1, the dream gives it {number(returns.warm_dream.return_mean)}."
        yield _share("exploitation", check, gap, MOST_GAP, found, remedies.hotter_dream())
    else:
        # Real steps where the controller goes are the cure, so a run that still gained from them had too few.
        stage: Stage = "exploitation" if standing.trend == "level" and not remedies.config.budget.real_steps else "data"
        yield _share(stage, check, gap, MOST_GAP, found, remedies.more_steps())


def _decoder_speaks_for_the_latent(config: RunConfig) -> bool:
    """E2C's decoder only looks on, so a blurred picture says little of what its latent holds."""
    return not (config.dynamics.joint and getattr(config.dynamics, "loss", None) == "consistent")
