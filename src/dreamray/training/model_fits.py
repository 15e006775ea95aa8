"""Preparing the fits of the encoder and of the dynamics model."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.base import Cycle
from dreamray.agents.workers import Pools
from dreamray.core.episode import Batch
from dreamray.core.protocols import Gaussian
from dreamray.data.endings import LEAST_REPEATS
from dreamray.data.prioritised import Prioritised
from dreamray.data.replay import Replay
from dreamray.data.sampler import Sampler
from dreamray.data.store import EpisodeStore
from dreamray.models.encoders.supervised import Supervised
from dreamray.models.encoders.supervision import Supervision
from dreamray.models.world_model import WorldModel
from dreamray.training.fit import Fit, ModelTrainer
from dreamray.training.state_table import StateTable

_CALIBRATION_FRAMES = 2048
_CALIBRATION_STEPS = 32_768
_CALIBRATION_BYTES = 2**26
_FIRST_CODES = 256
# Of the first fit's updates, for each later one of an encoder that learns only now and then.
_LATER_JOINT_SHARE = 2 / 3


def calibrate_codec(agent: Agent, store: EpisodeStore, supervision: Supervision | None, seed: int) -> None:
    """Its scales are set once, since the dynamics model is built on them."""
    pooled = [*store, *(supervision.other_episodes if supervision else ())]
    agent.codec.calibrate(Sampler(pooled).frames(_CALIBRATION_FRAMES, np.random.default_rng(seed)))


def codec_trainer(agent: Agent, pools: Pools, supervision: Supervision | None = None) -> ModelTrainer:
    return ModelTrainer("codec", agent, pools, partial(_supervised, supervision.outputs) if supervision else None)


def codec_fit(agent: Agent, store: EpisodeStore, cycle: Cycle, supervision: Supervision | None = None) -> Fit:
    config = agent.config.codec

    def draw(sampler: Sampler, held_out: bool, rng: np.random.Generator) -> tuple[Any, ...]:
        return sampler.frames(config.batch, rng), *([supervision.draw(held_out, rng)] if supervision else [])

    updates = cycle.count(config.updates, config.later_updates)
    return Fit(draw, Sampler(store.episodes), updates, config.learning_rate, "soap", 0.0, config.mixed_precision, cycle)


def dynamics_trainer(agent: Agent, pools: Pools, supervision: Supervision | None = None) -> ModelTrainer:
    equip = partial(_joint, supervision.outputs if supervision else {}) if agent.config.dynamics.joint else None
    table = StateTable(agent.dynamics.guess_size, agent.dynamics.guess_stride) if agent.dynamics.guess_size else None
    return ModelTrainer("dynamics", agent, pools, equip, table)


def joint_growth(agent: Agent) -> float:
    """0 unless the encoder learns only now and then."""
    return getattr(agent.config.dynamics, "joint_growth", 0.0) * agent.codec.is_noisy


def observed(agent: Agent, store: EpisodeStore) -> Sampler:
    """What a joint fit draws its windows from."""
    dynamics = agent.dynamics
    return Prioritised(store.episodes, dynamics.guess_stride) if dynamics.learns_online else Sampler(store.episodes)


def dynamics_fit(
    agent: Agent,
    sampler: Sampler,
    cycle: Cycle,
    table: StateTable | None,
    supervision: Supervision | None = None,
    is_stored: bool = False,
) -> Fit:
    """The sampler is the replay buffer. With `dynamics.joint` it has observations, or codes if `is_stored`."""
    dynamics, config = agent.dynamics, agent.config.dynamics
    # A first stack repeats one frame, and so claims that nothing moves. With no memory, a model would believe it.
    earliest = 0 if dynamics.has_memory else max(agent.codec.frames.values(), default=1) - 1

    def draw(sampler: Sampler, held_out: bool, rng: np.random.Generator) -> tuple[Any, ...]:
        batch = sampler.sample(config.batch, config.window, rng, earliest, dynamics.recent_share)
        inputs: Any
        if is_stored:
            inputs = Gaussian(batch.obs["mean"], batch.obs["std"])
        elif config.joint:
            inputs = batch.obs, supervision.draw(held_out, rng) if supervision else {}
        else:
            inputs = _draw_codes(batch, rng, config.code_noise)
        return inputs, replace(batch, obs={}), *([table.read(batch)] if table else [])

    updates = cycle.count(config.updates, config.later_updates)
    if joint_growth(agent) and not is_stored:
        updates = max(updates if cycle.is_first else 0, math.ceil(config.updates * _LATER_JOINT_SHARE))
    is_mixed = config.mixed_precision and agent.config.spec.all_images
    return Fit(draw, sampler, updates, config.learning_rate, config.optimizer, config.weight_decay, is_mixed, cycle)


def some_steps(replay: Replay) -> Batch:
    """Windows of one step, evenly spread over the data."""
    return replay.windows(
        replay.evenly(min(_CALIBRATION_STEPS, 1 + _CALIBRATION_BYTES // replay.codes[0].nbytes // 2)), 1
    )


def prepare_dynamics(agent: Agent, replay: Replay, is_first: bool, seed: int) -> None:
    """Set the model's units, and where dreams start, how long they last and their bounds."""
    dynamics, env, whole = agent.dynamics, agent.config.env, replay.whole
    if is_first or dynamics.recalibrates:
        batch = some_steps(replay)
        dynamics.calibrate(_draw_codes(batch, np.random.default_rng(seed), dynamics.config.code_noise), batch)
    lengths, paid = whole.lengths, np.concatenate([episode.reward for episode in whole.episodes], dtype=np.float32)
    ends = (lengths.cumsum() - 1)[whole.terminated]
    ordinary, last = np.delete(paid, ends), paid[ends]
    rewards = [values if len(values) else other for values, other in [(ordinary, last), (last, ordinary)]]
    known = replay.known()[:, None]
    code_range = [replay.codes.min(0, initial=np.inf, where=known), replay.codes.max(0, initial=-np.inf, where=known)]
    dynamics.confine(
        torch.tensor(np.array(code_range)), torch.tensor(np.array([[v.min(), v.max()] for v in rewards])).T
    )
    longest, terminated = lengths.max(), lengths[whole.terminated]
    lengths_are_fixed = not len(terminated) or (terminated.min() == longest and len(terminated) >= LEAST_REPEATS)
    dynamics.note_endings(bool(len(terminated)), bool(lengths_are_fixed))
    agent.first_codes = torch.from_numpy(replay.first_codes[-_FIRST_CODES:])
    # An env may keep a time limit of its own without declaring it.
    declared = -(-env.step_limit // env.action_repeat)
    is_limit = env.id and any(whole.episodes[n].ending == "truncated" for n in np.flatnonzero(lengths == longest))
    agent.episode_steps.fill_(min(int(longest), declared) if is_limit else declared)


def _supervised(outputs: dict[str, int], agent: Agent) -> Supervised:
    return Supervised(agent.codec, agent.config.codec.losses, outputs)


def _joint(outputs: dict[str, int], agent: Agent) -> WorldModel:
    return WorldModel(agent.codec, agent.dynamics, labels=_supervised(outputs, agent))


def _draw_codes(batch: Batch, rng: np.random.Generator, noise: float) -> Tensor:
    """Fresh samples of the encoder's posterior, which keep the dynamics model from memorising frames."""
    if "std" not in batch.obs:
        return batch.obs["mean"]
    normal = torch.from_numpy(rng.standard_normal(batch.obs["std"].shape, np.float32))
    return torch.addcmul(batch.obs["mean"], batch.obs["std"], normal, value=noise)
