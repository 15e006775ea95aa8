"""From a run's figures to plain words: how good the agent is, which stage limits it, and what to change."""

import math
from dataclasses import dataclass
from typing import Literal

from dreamray.config.run import RunConfig
from dreamray.core.score import Score
from dreamray.tools.report.figures import Figures, Returns

Stage = Literal["data", "codec", "dynamics", "controller", "exploitation", "none"]

# A sign of this strength or more is mentioned. At 1 it names its stage.
_WORTH_MENTIONING = 0.7
_MOST_LOST = {"images": 0.75, "vectors": 0.15}
_MOST_GAIN_FROM_UPDATES = 0.2
_LEAST_ACTION_GAIN = 0.03
_MOST_OVERFITTING = 2.0
_LEAST_STEPS = 400
# Shares of the way from random play to the best known return.
_MOST_FLATTERY, _MOST_GAIN_FROM_NEW_CONTROLLER, _NEAR_TARGET = 0.3, 0.25, 0.85


@dataclass(frozen=True)
class Sign:
    stage: Stage
    strength: float
    finding: str
    advice: str


@dataclass(frozen=True)
class Verdict:
    weak_stage: Stage
    agent: str
    finding: str
    advice: str
    is_mixed: bool
    other_signs: list[Sign]


def judge(figures: Figures, config: RunConfig) -> Verdict:
    """A fault upstream shows in every later stage too, so the first sign that is strong enough names the stage."""
    returns = figures.returns
    signs = [sign for sign in _signs(figures, config) if sign.strength >= _WORTH_MENTIONING]
    strong = [sign for sign in signs if sign.strength >= 1]
    agent, share = _describe(figures), _share_of_target(returns)
    if share is not None and share >= _NEAR_TARGET and (share >= 1 or not strong):
        return Verdict("none", agent, "No stage holds it back.", "Nothing needs to change.", False, signs)
    if strong:
        others = [sign for sign in signs if sign is not strong[0]]
        is_mixed = strong[0].strength < 1.3 and any(sign.stage != strong[0].stage for sign in others)
        return Verdict(strong[0].stage, agent, strong[0].finding, strong[0].advice, is_mixed, others)
    if figures.has_controller and (_has_real_target(returns) or _is_like_random(returns)):
        finding = (
            "The world model shows no fault and does not flatter, so the controller has most likely not found a way."
        )
        return Verdict("controller", agent, finding, _more_control(config), True, signs)
    advice = f"More rounds may still help: rounds={2 * config.rounds} extends this run."
    return Verdict("none", agent, "No stage shows a fault.", advice, bool(signs), signs)


def _signs(figures: Figures, config: RunConfig) -> list[Sign]:
    fitting, seeing, returns, dynamics = figures.fitting, figures.codec, figures.returns, config.dynamics
    more_data = (
        "Import more episodes."
        if config.is_offline
        else f"Collect more, in a new run: collect.steps={max(5000, 3 * config.collect.steps)}."
    )
    signs = [
        Sign(
            "data",
            _LEAST_STEPS / fitting.steps,
            f"The world model was fitted on only {fitting.steps:,} steps.",
            more_data,
        )
    ]
    if not fitting.has_reward_signal and not figures.follows_goals:
        advice = more_data if config.is_offline else f"Let curiosity look for longer: rounds={2 * config.rounds}."
        signs.append(Sign("data", 2.0, "No step so far was better or worse than another.", advice))
    if seeing:
        size = f"codec.code_size={max(8, 2 * config.codec.code_size)}"
        updates = "dynamics" if dynamics.joint else "codec"
        longer = f"{updates}.updates={max(2000, 2 * getattr(config, updates).updates)}"
        signs.append(
            Sign(
                "codec",
                seeing.lost / _MOST_LOST["vectors" if seeing.of_vectors else "images"] * _decoder_speaks_for_z(config),
                f"The encoder loses {min(1, seeing.lost):.0%} of what varies between observations.",
                f"Give it {f'room: {size}' if seeing.dimensions_in_use == seeing.dimensions else f'time: {longer}'}.",
            )
        )
    # An error that is tiny already may halve and mean nothing.
    code_gain = 1 - fitting.held_out_after_more_updates / fitting.held_out if fitting.held_out > 0.02 else 0.0
    gain = max(code_gain, fitting.reward_gain_from_more_updates)
    overfitting = (fitting.set_aside or 0) / max(fitting.fitted, 0.02)
    signs += [
        Sign(
            "dynamics",
            gain / _MOST_GAIN_FROM_UPDATES,
            f"The dynamics model has not finished learning: a few more updates cut its held-out error by {gain:.0%}.",
            f"Fit the dynamics model for longer: dynamics.later_updates={3 * dynamics.later_updates}."
            if config.collect.every
            else f"Fit the dynamics model for longer: dynamics.updates={max(1500, 3 * dynamics.updates)}.",
        ),
        Sign(
            "dynamics",
            _LEAST_ACTION_GAIN / max(fitting.action_gain, _LEAST_ACTION_GAIN / 10),
            "Actions hardly matter to the dynamics model: it forecasts as well with the wrong ones.",
            "Check that each stored action is the one that was played after its observation. If it is, make actions "
            f"count for more: env.action_repeat={2 * config.env.action_repeat}.",
        ),
        Sign(
            "data",
            overfitting / _MOST_OVERFITTING,
            f"The model has memorised its episodes: its error on others like them is {overfitting:.1f} times as large.",
            more_data,
        ),
        Sign(
            "data",
            fitting.stuck / 0.6,
            f"In {fitting.stuck:.0%} of the data, actions change nothing.",
            "Collect from more starts, with collect.episode_steps and collect.reset_options.",
        ),
    ]
    if not figures.has_controller:
        return signs
    elsewhere = Sign(
        "data",
        fitting.held_out / max(1.0, 4 * (fitting.set_aside or fitting.fitted)),
        "The agent goes where there is no data, and the model forecasts worse there than "
        "answering that nothing changes.",
        f"Let the dynamics model see where the controller goes: rounds={2 * config.rounds} extends this run.",
    )
    return [*signs, *_signs_of_control(figures, config, _span(returns)), elsewhere]


def _signs_of_control(figures: Figures, config: RunConfig, span: float) -> list[Sign]:
    returns, signs = figures.returns, []
    if returns.real and not figures.follows_goals:  # a planner does not follow the dream's reward
        flattery = returns.dream - returns.real.return_mean - math.hypot(*_errors(returns.real, returns.same_dream))
        found = (
            f"The controller exploits the dream: it scores {returns.dream:,.4g} there, "
            f"and {returns.real.return_mean:,.4g} outside."
        )
        advice = f"Let the dynamics model see where the controller goes: rounds={2 * config.rounds} extends this run."
        if returns.warm_dream:
            found += f" At a temperature of 1, the dream gives it {returns.warm_dream.return_mean:,.4g}."
            advice = "Dream hotter, in a new run: dream.temperature=auto."
        signs.append(Sign("exploitation", flattery / span / _MOST_FLATTERY, found, advice))
    new, same = returns.new_controller_dream, returns.same_dream
    gain = new.return_mean - same.return_mean - math.hypot(*_errors(new, same))
    found = (
        f"The controller is undertrained: in the same dream it scores {same.return_mean:,.4g}, and one trained "
        f"for a few seconds {new.return_mean:,.4g}."
    )
    strength = gain / span / _MOST_GAIN_FROM_NEW_CONTROLLER * (not figures.follows_goals)
    return [Sign("controller", strength, found, _more_control(config)), *signs]


def _decoder_speaks_for_z(config: RunConfig) -> bool:
    """E2C's decoder only looks on, so a blurred picture says little of what z holds."""
    return not (config.dynamics.joint and getattr(config.dynamics, "loss", None) == "consistent")


def _more_control(config: RunConfig) -> str:
    setting = config.controller.more_training()
    return f"Give the controller more training, in a new run{f': {setting}' * bool(setting)}."


def _describe(figures: Figures) -> str:
    returns = figures.returns
    if not figures.has_controller:
        return "The run has no agent yet, so only the encoder and the dynamics model are judged."
    if returns.real is None:
        return f"The agent scores {returns.dream:,.4g} in its dream. No real episode has checked that."
    marks = {"random play scores": returns.random, "the target is": returns.target}
    beside = " and ".join(f"{name} {value:,.4g}" for name, value in marks.items() if value is not None)
    share = _share_of_target(returns)
    if share is not None and share >= _NEAR_TARGET:
        opening = "The agent reaches its target" if share >= 1 else "The agent is near its target"
    elif _is_like_random(returns):
        opening = "The agent is no better than random play"
    elif share is not None:
        opening = f"The agent gets {share:.0%} of the way from random play to its target"
    elif returns.target is not None:
        opening = "The agent is below its target"
    else:
        opening = "The agent beats random play" if returns.random is not None else "The agent has no target to meet"
    return f"{opening}: it scores {returns.real.return_mean:,.4g}{f', where {beside}' if beside else ''}."


def _share_of_target(returns: Returns) -> float | None:
    if returns.real is None or returns.target is None:
        return None
    if returns.real.return_mean >= returns.target:
        return 1.0
    if returns.random is None or returns.random >= returns.target:
        return None
    return (returns.real.return_mean - returns.random) / (returns.target - returns.random)


def _has_real_target(returns: Returns) -> bool:
    return returns.real is not None and returns.target is not None


def _is_like_random(returns: Returns) -> bool:
    real, random = returns.real, returns.random
    return real is not None and random is not None and real.return_mean - 2 * real.error <= random


def _span(returns: Returns) -> float:
    """From random play to the best that is known, in or out of the dream."""
    real = returns.real.return_mean if returns.real else returns.dream
    low = min(real, returns.dream) if returns.random is None else returns.random
    target = real if returns.target is None else returns.target
    high = max(returns.dream, real, returns.new_controller_dream.return_mean, target)
    return max(high - low, (returns.best_episode - low) / 2, 1e-9)


def _errors(*scores: Score) -> list[float]:
    return [score.error for score in scores]
