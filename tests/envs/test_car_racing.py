import gymnasium as gym
import numpy as np
import pytest

from dreamray.config.resolve import resolve
from dreamray.config.sources import read_source
from dreamray.envs import api
from dreamray.envs.config import EnvConfig
from dreamray.envs.making import EnvMaker

pytest.importorskip("Box2D")


def test_skipping_drawing_changes_no_frame_and_no_return():
    quick = EnvMaker.find(EnvConfig(id="CarRacing-v3", max_steps=150))()
    plain = gym.make("CarRacing-v3", max_episode_steps=150)
    assert quick.can_hold and np.array_equal(quick.reset(seed=3)[0], plain.reset(seed=3)[0])
    rng, total, over = np.random.default_rng(0), 0, False
    while not over:
        action = np.array([rng.uniform(-0.4, 0.4), rng.random(), 0], np.float32)
        ours, theirs = api.hold(quick, action, 4), api.hold(plain, action, 4)
        assert np.array_equal(ours.obs, theirs.obs) and ours[1:] == theirs[1:]
        total, over = total + ours.reward, ours.truncated
    assert ours.steps == 2 and total > 0


def test_its_actions_are_held_by_its_preset_alone():
    for source, repeat in [("car-racing", 4), ("CarRacing-v3", 1)]:
        config, spec = resolve(read_source(source)[1])
        assert config.env.action_repeat == spec.action_repeat == repeat
