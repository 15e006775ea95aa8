"""RLlib as the controller's trainer. The controller itself acts without Ray."""

from collections.abc import Collection
from typing import Any, ClassVar, Literal

from pydantic import Field
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.base import Trainer
from dreamray.agents.config import LongDreamConfig
from dreamray.agents.network import NetworkController
from dreamray.agents.workers import Pools
from dreamray.core.errors import InputError
from dreamray.core.settings import Layers, Options
from dreamray.core.spaces import EnvSpec


class RllibConfig(LongDreamConfig):
    """A network trained by RLlib."""

    AMOUNT: ClassVar = "steps"
    # RLlib's own defaults suit envs whose steps are dear. In the dream, updates are what costs.
    DEFAULTS: ClassVar = {
        "ppo": {
            "controller": {
                "options": {
                    "train_batch_size_per_learner": 8192,
                    "minibatch_size": 1024,
                    "num_epochs": 6,
                    "lr": 1e-3,
                    "lambda": 0.95,
                    "vf_clip_param": 1e6,
                    "use_kl_loss": False,
                    "clip_param": 0.2,
                    "grad_clip": 1.0,
                }
            }
        },
        "appo": {
            "controller": {
                "options": {
                    "train_batch_size_per_learner": 2048,
                    "rollout_fragment_length": 32,
                    "min_sample_timesteps_per_iteration": 8192,
                    "lr": 2e-3,
                }
            }
        },
        "sac": {
            "controller": {
                "steps": 20_000,
                "envs": 16,
                "options": {
                    "min_sample_timesteps_per_iteration": 1024,
                    "train_batch_size_per_learner": 128,
                    "training_intensity": 16,
                    "actor_lr": 1e-3,
                    "critic_lr": 3e-3,
                    "alpha_lr": 3e-3,
                    "initial_alpha": 0.1,
                    "tau": 0.02,
                    "replay_buffer_config": {"type": "EpisodeReplayBuffer", "capacity": 10_000},
                },
            }
        },
        "sac in the real arena": {"controller": {"options": {"replay_buffer_config": {"capacity": 1_000_000}}}},
        "ppo in the real arena": {
            "controller": {
                "steps": 20_000,
                "envs": 16,
                "options": {"train_batch_size_per_learner": 1024, "minibatch_size": 256, "num_epochs": 10},
            }
        },
        "appo in the real arena": {
            "controller": {
                "steps": 30_000,
                "envs": 16,
                "options": {"train_batch_size_per_learner": 512, "min_sample_timesteps_per_iteration": 1024},
            }
        },
    }
    SHAPING: ClassVar = ("layers", "algorithm")

    algorithm: Literal["ppo", "sac", "appo"] = "ppo"
    """One of `ppo`, `sac` and `appo`."""
    layers: Layers = (64, 64)
    """Units of the tanh hidden layers, in the policy and in its critic."""
    steps: int = Field(150_000, ge=1)
    """Agent steps in a round; the last iteration is played to its end."""
    envs: int = Field(64, ge=1, le=65536)
    """Episodes under way at once, shared out among the env runners."""
    options: Options = Field(default_factory=dict)
    """Attributes of RLlib's `AlgorithmConfig`, such as `lr` and `gamma`."""

    def cases(self, known: Collection[str]) -> set[str]:
        return {self.algorithm, f"{self.algorithm} in the {self.arena} arena"}

    def check(self, run: Any, spec: EnvSpec) -> None:
        from dreamray.platform.rllib_config import algorithm_config

        if run.dynamics.habit_weight:
            raise InputError("dynamics.habit_weight is not for controller.kind=rllib; leave it out")
        algorithm_config(self)

    def real_steps(self, episode_steps: float, action_repeat: int) -> float:
        return self.steps * action_repeat


class RllibController(NetworkController):
    Config = RllibConfig
    config: RllibConfig

    def trainer(self, agent: Agent, pools: Pools) -> Trainer:
        from dreamray.platform.rllib import RllibTrainer

        return RllibTrainer(agent, pools)

    def squash(self, numbers: Tensor) -> Tensor:
        return numbers.tanh() if self.config.algorithm == "sac" else super().squash(numbers)


KIND = RllibController
