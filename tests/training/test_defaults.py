"""The default config on pixels, by an env's id alone. `test_actor_critic.py` does the same on vectors."""

import pytest

import dreamray

from helpers import registered
from toy_envs import Beacon

ONE_CORE = ["workers=0", "threads=1", "device=cpu"]


@pytest.mark.slow
def test_pixels_are_learned_by_the_id_alone(tmp_path):
    with registered(Beacon, reward_threshold=9) as env_id:
        result = dreamray.train(env_id, *ONE_CORE, out=tmp_path, report=False, quiet=True).result
    assert result.random_return < 6 and result.return_mean > 9.5 and result.stopped_by == "target_return"
