"""The default config on pixels, by an env's id alone. `test_actor_critic.py` does the same on vectors."""

import gymnasium as gym

import dreamray

from toy_envs import Beacon

# Two threads wait for each other while other tests keep a core busy.
ONE_CORE = ["workers=0", "threads=1", "device=cpu"]


def test_pixels_are_learned_by_the_id_alone(tmp_path):
    gym.register("Beacon-v0", entry_point=Beacon, reward_threshold=9)
    try:
        result = dreamray.train("Beacon-v0", *ONE_CORE, out=tmp_path, report=False, quiet=True).result
    finally:
        del gym.registry["Beacon-v0"]
    assert result.random_return < 6 and result.return_mean > 9.5 and result.stopped_by == "target_return"
