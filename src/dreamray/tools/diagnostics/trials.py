"""Short experiments on copies of an agent. What a little more training gains says what was short of it."""

import numpy as np

from dreamray.agents.agent import Agent
from dreamray.agents.base import Cycle
from dreamray.agents.ppo import PpoConfig, PpoController
from dreamray.agents.workers import Payload, Pools
from dreamray.core.job import finish
from dreamray.core.seeds import seeded
from dreamray.data.replay import Replay
from dreamray.data.sampler import Sampler
from dreamray.models.base import DynamicsModel
from dreamray.tools.diagnostics.evidence import Evidence
from dreamray.training.model_fits import codec_fit, codec_trainer, dynamics_fit, dynamics_trainer

_MORE_UPDATES, _FRAMES_AT_ONCE = 100, 16
# Weights times steps in an update, which bounds its time.
_MOST_WORK = 1e8
# PPO is the yardstick, since it needs nothing of a model but its dream.
QUICK_CONTROLLER = PpoConfig(kind="ppo", iterations=20, rows=128, horizon=16, learning_rate=4e-3, discount=0.95)


def fitted_further(agent: Agent, replay: Replay, pools: Pools) -> Agent:
    config, weights = agent.config.dynamics, sum(each.numel() for each in agent.dynamics.parameters())
    batch = int(np.clip(_MOST_WORK / weights / config.window, 1, config.batch))
    settings = {"joint": False, "later_updates": _MORE_UPDATES, "batch": batch, "optimizer": "adamw"}
    trial = Agent.restore(
        agent.config.model_copy(update={"dynamics": config.model_copy(update=settings)}), agent.tensors()
    )
    trainer = dynamics_trainer(trial, pools)
    trainer.plan(dynamics_fit(trial, replay, Cycle(Payload(trial), replay, 0, is_first=False), trainer.table))
    finish(trainer)
    return trial


def encoder_gain(agent: Agent, evidence: Evidence, pools: Pools) -> float | None:
    """An encoder that is fitted with the dynamics model gives up some detail on purpose, so it is not tried."""
    if agent.config.dynamics.joint:
        return None
    codec = agent.config.codec.model_copy(update={"later_updates": _MORE_UPDATES, "batch": _FRAMES_AT_ONCE})
    trial = Agent.restore(agent.config.model_copy(update={"codec": codec}), agent.tensors())
    trainer = codec_trainer(trial, pools)
    trainer.plan(codec_fit(trial, evidence.fitted.frames, Cycle(Payload(trial), Replay(), 0, is_first=False)))
    finish(trainer)
    frames = Sampler(evidence.held_out.frames.episodes).frames(8 * _FRAMES_AT_ONCE, np.random.default_rng(0))
    with seeded(0):
        before, after = (float(each.codec.loss(frames)["reconstruction"]) for each in (agent, trial))
    return 1 - after / before if before else 0.0


def with_new_controller(
    agent: Agent, replay: Replay, pools: Pools, config: PpoConfig, dynamics: DynamicsModel | None = None
) -> Agent:
    """The world model as it is, or with `dynamics` in its place, and a controller trained afresh in that dream."""
    trial = Agent.restore(agent.config, agent.tensors())
    trial.config, trial.dynamics = agent.config.model_copy(update={"controller": config}), dynamics or agent.dynamics
    with seeded(0):
        trial.controller = PpoController(trial.config, trial.dynamics)
        trainer = trial.controller.trainer(trial, pools)
    trainer.begin(Cycle(Payload(trial), replay, 0))
    finish(trainer)
    return trial
