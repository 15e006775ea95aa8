"""How far the real episodes under way have come, for a display that another thread keeps up."""

from dataclasses import dataclass


@dataclass
class Pulse:
    episode_steps: int = 0  # raw


pulse = Pulse()
