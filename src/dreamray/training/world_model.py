"""Preparing the fits of V and of M."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.bundle import Bundle
from dreamray.core.episode import Batch
from dreamray.core.protocols import Gaussian
from dreamray.data.sampler import Sampler
from dreamray.data.store import EpisodeStore
from dreamray.training.fit import ModelFit
from dreamray.training.state_table import StateTable
from dreamray.training.workers import Workers

_CALIBRATION_FRAMES = 2048
_CALIBRATION_STEPS = 8192
_FIRST_CODES = 256
# A later round starts from fitted weights, and the controller from the features that they give.
_LATER_RATE = 0.5


def codec_fit(bundle: Bundle, store: EpisodeStore, workers: Workers, first_round: bool, seed: int) -> ModelFit | None:
    """None if there is nothing to learn. Scales are fixed in the first round, since M is built on them."""
    codec, config = bundle.codec, bundle.blueprint.codec
    if first_round:
        codec.calibrate(Sampler(store.episodes).frames(_CALIBRATION_FRAMES, np.random.default_rng(seed)))
    if not store.spec.image_keys:
        return None
    return ModelFit(
        name="codec",
        bundle=bundle,
        workers=workers,
        draw=lambda sampler, rng: (sampler.frames(config.batch, rng),),
        store=store,
        total=config.updates if first_round else config.later_updates,
        learning_rate=config.learning_rate * (1 if first_round else _LATER_RATE),
        optimizer="soap",
        weight_decay=0.0,
        mixed_precision=config.mixed_precision,
        seed=seed,
    )


def dynamics_fit(
    bundle: Bundle, codes: EpisodeStore, workers: Workers, first_round: bool, seed: int, guesses: Tensor | None = None
) -> ModelFit:
    """`guesses` is the last round's table of states, for a model that has one."""
    dynamics, config = bundle.dynamics, bundle.blueprint.dynamics
    if first_round:
        batch = Sampler(codes.episodes).sample(_CALIBRATION_STEPS, 1, np.random.default_rng(seed))
        dynamics.calibrate(_draw_codes(batch, np.random.default_rng(seed + 1), config.code_noise), batch)
    _fit_dream_to_data(bundle, codes)

    table = StateTable(codes, dynamics.guess_size, guesses) if dynamics.guess_size else None

    def draw(sampler: Sampler, rng: np.random.Generator) -> tuple[Any, ...]:
        batch = sampler.sample(config.batch, config.window, rng)
        return (
            _draw_codes(batch, rng, config.code_noise),
            replace(batch, obs={}),
            *([table.read(batch)] if table else []),
        )

    return ModelFit(
        name="dynamics",
        bundle=bundle,
        workers=workers,
        draw=draw,
        store=codes,
        total=config.updates if first_round else config.later_updates,
        learning_rate=config.learning_rate * (1 if first_round else _LATER_RATE),
        optimizer=config.optimizer,
        weight_decay=config.weight_decay,
        mixed_precision=config.mixed_precision and codes.spec.all_images,
        seed=seed,
        table=table,
    )


def _draw_codes(batch: Batch, rng: np.random.Generator, noise: float) -> Tensor:
    """Fresh samples of V's posterior, which keep M from memorising frames."""
    code = Gaussian(**batch.obs)
    normal = torch.from_numpy(rng.standard_normal(code.std.shape, np.float32))
    return torch.addcmul(code.mean, code.std, normal, value=noise)


def _range(seen: list[Any]) -> Tensor:
    return torch.stack(torch.from_numpy(np.array(seen)).aminmax(dim=0))


def _fit_dream_to_data(bundle: Bundle, codes: EpisodeStore) -> None:
    """Where dreams start, how long they last and what values they may take."""
    code_ranges, rewards, last_rewards = [], [], []
    for episode in codes:
        means = episode.obs["mean"][: len(episode) + episode.has_last_obs]
        code_ranges += [means.min(0), means.max(0)]
        ordinary, last = np.split(episode.reward, [len(episode) - (episode.ending == "terminated")])
        rewards += [ordinary.min(), ordinary.max()] if len(ordinary) else []
        last_rewards += list(last)
    reward_range = torch.stack([_range(rewards or last_rewards), _range(last_rewards or rewards)], dim=1)
    bundle.dynamics.confine(_range(code_ranges), reward_range)
    newest = codes.episodes[-_FIRST_CODES:]
    bundle.first_codes = torch.from_numpy(np.stack([episode.obs["mean"][0] for episode in newest]))
    env = bundle.blueprint.env
    # An env may keep a time limit of its own without declaring it.
    limits = [len(episode) for episode in codes if episode.ending == "truncated"]
    bundle.episode_steps.fill_(max(limits, default=-(-env.step_limit // env.action_repeat)))
