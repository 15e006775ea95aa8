"""Short experiments on copies of an agent. What a little more training gains says what was short of it."""

import numpy as np

from dreamray.agents.agent import Agent
from dreamray.agents.base import Cycle
from dreamray.agents.ppo import PpoConfig, PpoController
from dreamray.agents.workers import Payload, Pools
from dreamray.core.job import finish
from dreamray.core.seeds import seeded
from dreamray.data.replay import Replay
from dreamray.data.store import EpisodeStore
from dreamray.models.base import DynamicsModel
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


def with_longer_encoder(agent: Agent, frames: EpisodeStore, pools: Pools) -> Agent:
    """Only its encoder may be used, since its dynamics model no longer fits that."""
    codec = agent.config.codec.model_copy(update={"later_updates": _MORE_UPDATES, "batch": _FRAMES_AT_ONCE})
    trial = Agent.restore(agent.config.model_copy(update={"codec": codec}), agent.tensors())
    trainer = codec_trainer(trial, pools)
    trainer.plan(codec_fit(trial, frames, Cycle(Payload(trial), Replay(), 0, is_first=False)))
    finish(trainer)
    return trial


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
