"""An env of which there is only one, such as a piece of hardware."""

from collections.abc import Callable

import gymnasium as gym

from dreamray.envs.functions import rigs
from dreamray.envs.step_log import StepLog


class Rig(gym.Wrapper):
    """Everything that needs the env during a command borrows this one copy, and none of them can close it."""

    step_log: StepLog | None = None

    @classmethod
    def of(cls, env_id: str, make: Callable[[], gym.Env]) -> Rig:
        if env_id not in rigs:
            rigs[env_id] = cls(make())
        return rigs[env_id]

    def close(self) -> None:
        pass
