"""Short experiments on copies of a bundle. What a little more training gains says what was short of it."""

import numpy as np

from dreamray.agents.agent import Agent
from dreamray.agents.config import ActorCriticConfig
from dreamray.agents.controller import Controller
from dreamray.agents.starts import training_starts
from dreamray.agents.workers import Payload, Workers
from dreamray.core.trainer import finish
from dreamray.data.store import EpisodeStore
from dreamray.models.base import DynamicsModel
from dreamray.training.reinforce import Reinforcement
from dreamray.training.world_model import dynamics_fit

_MORE_UPDATES = 100
# Weights times steps in an update, which bounds its time.
_MOST_WORK = 1e8
QUICK_CONTROLLER = ActorCriticConfig(iterations=20, rows=128, horizon=16, learning_rate=4e-3, discount=0.95)


def fitted_further(agent: Agent, codes: EpisodeStore, workers: Workers) -> Agent:
    config, weights = agent.config.dynamics, sum(each.numel() for each in agent.dynamics.parameters())
    batch = int(np.clip(_MOST_WORK / weights / config.window, 1, config.batch))
    settings = {"joint": False, "later_updates": _MORE_UPDATES, "batch": batch, "optimizer": "adamw"}
    agent_spec = agent.config.model_copy(update={"dynamics": config.model_copy(update=settings)})
    trial = Agent.restore(agent_spec, agent.tensors())
    finish(dynamics_fit(trial, codes, workers, first_round=False, seed=0))
    return trial


def with_new_controller(
    agent: Agent,
    codes: EpisodeStore,
    workers: Workers,
    config: ActorCriticConfig,
    dynamics: DynamicsModel | None = None,
) -> Agent:
    """V and M as they are, or with `dynamics` in M's place, and a C trained afresh in that dream."""
    trial = Agent.restore(agent.config, agent.tensors())
    trial.config, trial.goal = agent.config.model_copy(update={"controller": config}), None
    trial.dynamics = dynamics or agent.dynamics
    trial.controller = Controller(trial.dynamics.feature_size, agent.config.spec.action, config)
    payload = Payload(trial, training_starts(trial, codes, np.random.default_rng(0)))
    finish(learner := Reinforcement(payload, {}, workers, seed=0))
    trial.controller.weights.copy_(learner.weights)
    return trial
