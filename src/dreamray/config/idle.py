"""Refusing keys that would do nothing in a run."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dreamray.config.run import KINDS, RunConfig
from dreamray.core.errors import InputError
from dreamray.core.layout import pedals
from dreamray.core.spaces import EnvSpec

_OF_IMAGES = (
    "env.image_size env.crop codec.likelihood codec.channels codec.kl_weight codec.rare_colour_weight codec.regions "
    "dynamics.code_noise dynamics.mixed_precision"
)
_OF_A_LEARNED_ENCODER = (
    "codec.code_size codec.updates codec.later_updates codec.batch codec.learning_rate codec.mixed_precision "
    "dynamics.joint"
)
_OF_REAL_PLAY = (
    "budget.real_steps patience collect.steps collect.later_steps collect.random_share collect.stickiness "
    "collect.reset_options collect.episode_steps collect.idle_steps dream.curiosity env.kwargs env.timeout env.retries "
    "evaluation.checks evaluation.check_episodes evaluation.selection_episodes evaluation.selection_steps"
)
_OF_TRAINING_DREAMS = "dream.penalty dream.curiosity dream.reward_cap evaluation.checks evaluation.check_episodes"
_OF_FINETUNING = "finetune.population finetune.episodes finetune.sigma finetune.comparison_episodes"


def refuse_idle_keys(typed: Mapping[str, Any], runs: Iterable[tuple[RunConfig, EnvSpec]]) -> None:
    """Those that no run has a use for. One that only switches something off is let through."""
    first, *others = (dict(_idle_keys(*run)) for run in runs)
    keys = dict.fromkeys(".".join(key.split(".")[:2]) for key, value in typed.items() if value)
    if idle := [key for key in keys if key in first and all(key in other for other in others)]:
        reason = first[idle[0]]
        alike = [key for key in idle if first[key] == reason]
        raise InputError(
            f"{', '.join(alike)} would do nothing, since {reason}; leave {'them' if alike[1:] else 'it'} out"
        )


def _idle_keys(config: RunConfig, spec: EnvSpec) -> Iterator[tuple[str, str]]:
    """Each with its reason. Of two reasons, the later is the more basic."""
    has_images, encoder = bool(spec.image_keys), KINDS["dynamics"].find(config.dynamics.kind).Encoder
    is_learned = config.codec.layers or any(encoder.learns(key, spec) for key in spec.shapes)
    rules = [
        (config.codec.frames == 1, "codec.frames is 1", "codec.differences"),
        (not config.finetune.steps, "finetune.steps is 0", _OF_FINETUNING),
        (not config.evaluation.checks, "evaluation.checks is 0", "evaluation.check_episodes"),
        (not pedals(spec.action, True).any(), "no action goes from zero upwards", "env.pedals"),
        (not has_images, "no observation is an image", _OF_IMAGES),
        (not is_learned, "no observation is an image", _OF_A_LEARNED_ENCODER),
        (config.controller.arena == "real", "the controller is trained in the real env", _OF_TRAINING_DREAMS),
        (config.is_offline, "there is no env", _OF_REAL_PLAY),
    ]
    yield from ((key, reason) for holds, reason, keys in rules if holds for key in keys.split())
    for name in KINDS:
        for key, reason in getattr(config, name).idle_keys().items():
            yield key if "." in key else f"{name}.{key}", reason
