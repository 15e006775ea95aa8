"""An env that is observed through what it renders."""

from typing import Any

import gymnasium as gym

from dreamray.envs import api


class Drawn(gym.wrappers.AddRenderObservation):
    can_hold = True

    def hold(self, action: Any, times: int) -> api.Held:
        """`times` steps, drawing only the last."""
        held = api.hold(self.env, action, times)
        return held._replace(obs=self.observation(held.obs))
