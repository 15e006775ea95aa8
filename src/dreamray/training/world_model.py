"""Preparing the fits of V and of M."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.workers import Workers
from dreamray.core.episode import Batch
from dreamray.core.protocols import Gaussian
from dreamray.data.endings import LEAST_REPEATS
from dreamray.data.sampler import Sampler
from dreamray.data.store import EpisodeStore
from dreamray.models.encoders.supervised import Supervised
from dreamray.models.encoders.supervision import Supervision
from dreamray.models.joint import Joint
from dreamray.training.fit import ModelFit
from dreamray.training.state_table import StateTable

_CALIBRATION_FRAMES = 2048
_CALIBRATION_STEPS = 8192
_FIRST_CODES = 256
# A later round starts from fitted weights, and the controller from the features that they give.
_LATER_RATE = 0.5


def codec_fit(
    agent: Agent,
    store: EpisodeStore,
    workers: Workers,
    first_round: bool,
    seed: int,
    supervision: Supervision | None = None,
) -> ModelFit | None:
    """None if there is nothing to learn. Scales are fixed in the first round, since M is built on them."""
    codec, config = agent.codec, agent.config.codec
    if first_round:
        pooled = [*store, *(supervision.other_episodes if supervision else ())]
        codec.calibrate(Sampler(pooled).frames(_CALIBRATION_FRAMES, np.random.default_rng(seed)))
    if not codec.learned_size:
        return None

    def draw(sampler: Sampler, held_out: bool, rng: np.random.Generator) -> tuple[Any, ...]:
        return sampler.frames(config.batch, rng), *([supervision.draw(held_out, rng)] if supervision else [])

    return ModelFit(
        name="codec",
        agent=agent,
        workers=workers,
        draw=draw,
        store=store,
        total=config.updates if first_round else config.later_updates,
        learning_rate=config.learning_rate * (1 if first_round else _LATER_RATE),
        optimizer="soap",
        weight_decay=0.0,
        mixed_precision=config.mixed_precision,
        seed=seed,
        equip=partial(_supervised, supervision.outputs) if supervision else None,
    )


def prepare_dynamics(agent: Agent, codes: EpisodeStore, first_round: bool, seed: int) -> None:
    """Set M's units in the first round, and in each where dreams start, how long they last and their bounds."""
    if first_round:
        batch = Sampler(codes.episodes).sample(_CALIBRATION_STEPS, 1, np.random.default_rng(seed))
        noise = agent.config.dynamics.code_noise
        agent.dynamics.calibrate(_draw_codes(batch, np.random.default_rng(seed + 1), noise), batch)
    _fit_dream_to_data(agent, codes)


def dynamics_fit(
    agent: Agent,
    store: EpisodeStore,
    workers: Workers,
    first_round: bool,
    seed: int,
    supervision: Supervision | None = None,
) -> ModelFit:
    """The store holds V's codes, or with `dynamics.joint` the observations."""
    dynamics, config = agent.dynamics, agent.config.dynamics
    table = StateTable(store, dynamics.guess_size) if dynamics.guess_size else None
    # A first stack repeats one frame, and so claims that nothing moves. With no memory, M would believe it.
    earliest = agent.config.codec.frames - 1 if config.kind == "e2c" else 0

    def draw(sampler: Sampler, held_out: bool, rng: np.random.Generator) -> tuple[Any, ...]:
        batch = sampler.sample(config.batch, config.window, rng, earliest)
        if config.joint:
            inputs: Any = batch.obs, supervision.draw(held_out, rng) if supervision else {}
        else:
            inputs = _draw_codes(batch, rng, config.code_noise)
        return inputs, replace(batch, obs={}), *([table.read(batch)] if table else [])

    return ModelFit(
        name="dynamics",
        agent=agent,
        workers=workers,
        draw=draw,
        store=store,
        total=config.updates if first_round else config.later_updates,
        learning_rate=config.learning_rate * (1 if first_round else _LATER_RATE),
        optimizer=config.optimizer,
        weight_decay=config.weight_decay,
        mixed_precision=config.mixed_precision and store.spec.all_images,
        seed=seed,
        table=table,
        equip=partial(_joint, supervision.outputs if supervision else {}) if config.joint else None,
    )


def _supervised(outputs: dict[str, int], agent: Agent) -> Supervised:
    return Supervised(agent.codec, agent.config.codec.losses, outputs)


def _joint(outputs: dict[str, int], agent: Agent) -> Joint:
    return Joint(_supervised(outputs, agent), agent.dynamics)


def _draw_codes(batch: Batch, rng: np.random.Generator, noise: float) -> Tensor:
    """Fresh samples of V's posterior, which keep M from memorising frames."""
    code = Gaussian(**batch.obs)
    normal = torch.from_numpy(rng.standard_normal(code.std.shape, np.float32))
    return torch.addcmul(code.mean, code.std, normal, value=noise)


def _range(seen: list[Any]) -> Tensor:
    return torch.stack(torch.from_numpy(np.array(seen)).aminmax(dim=0))


def _fit_dream_to_data(agent: Agent, codes: EpisodeStore) -> None:
    code_ranges, rewards, last_rewards = [], [], []
    for episode in codes:
        means = episode.obs["mean"][: episode.known_frames]
        code_ranges += [means.min(0), means.max(0)]
        ordinary, last = np.split(episode.reward, [len(episode) - (episode.ending == "terminated")])
        rewards += [ordinary.min(), ordinary.max()] if len(ordinary) else []
        last_rewards += list(last)
    reward_range = torch.stack([_range(rewards or last_rewards), _range(last_rewards or rewards)], dim=1)
    agent.dynamics.confine(_range(code_ranges), reward_range)
    longest, terminated = max(map(len, codes)), [len(episode) for episode in codes if episode.ending == "terminated"]
    lengths_are_fixed = not terminated or (min(terminated) == longest and len(terminated) >= LEAST_REPEATS)
    agent.dynamics.note_endings(bool(terminated), lengths_are_fixed)
    newest = codes.episodes[-_FIRST_CODES:]
    agent.first_codes = torch.from_numpy(np.stack([episode.obs["mean"][0] for episode in newest]))
    env = agent.config.env
    # An env may keep a time limit of its own without declaring it.
    declared = -(-env.step_limit // env.action_repeat)
    is_limit = env.id and any(len(episode) == longest and episode.ending == "truncated" for episode in codes)
    agent.episode_steps.fill_(min(longest, declared) if is_limit else declared)
