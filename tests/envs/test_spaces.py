import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text
from hypothesis import given
from hypothesis import strategies as st

import dreamray
from dreamray.envs.actions import Actions
from dreamray.envs.config import EnvConfig
from dreamray.envs.observations import Observations
from dreamray.envs.spaces import describe_env

from helpers import registered, train_tiny
from toy_envs import Noise

VECTOR = Box(-1, 1, (3,))


@pytest.mark.filterwarnings("ignore:.*Casting input")
@pytest.mark.parametrize(
    ("observation", "action"),
    [
        (Box(-np.inf, np.inf, (2, 3), np.float64), Discrete(3, start=-1)),
        (Box(-1, 1, ()), Box(-2, 5, ())),
        (Box(0, 9, (4,), np.int64), Box(-3, 3, (2, 2), np.int32)),
        (Discrete(5, start=2), Discrete(1)),
        (Box(0, 255, (20, 30, 3), np.uint8), Box(-np.inf, np.inf, (2,))),
        (Box(0, 1, (3, 20, 30)), Box(0, np.inf, (1,))),
        (Box(0, 255, (17, 16), np.uint8), Box(np.float32([0, -5]), np.float32([0, 1]))),
        (Box(0, 255, (2, 18, 18, 3), np.uint8), Discrete(2)),
        (Dict({"a.b": Box(0, 255, (16, 16, 1), np.uint8), "keys": VECTOR, "n": Discrete(2)}), Discrete(2)),
    ],
    ids=str,
)
def test_any_box_or_discrete_space_trains_acts_and_dreams(tmp_path, observation, action):
    with registered(lambda: Noise(observation, action)) as env_id:
        run = train_tiny(env_id, tmp_path, "rounds=1", "collect.steps=40", "dynamics.updates=3", "codec.updates=3")
    assert action.contains(dreamray.load(run).act(observation.sample()))
    dream = dreamray.make_dream(run, observation="decoded")
    assert (dream.observation_space, dream.action_space) == (observation, action)
    assert observation.contains(dream.reset(seed=0)[0])
    assert observation.contains(dream.step(action.sample())[0])


@given(st.floats(-1e6, 1e6, width=32), st.floats(1, 1e3, width=32), st.floats(-1, 1, width=32))
def test_box_actions_stay_inside_and_convert_back(low, width, value):
    space = Box(np.float32(low), np.float32(low + width), (1,))
    actions = Actions(describe_env(Noise(VECTOR, space), EnvConfig(id="x")).action)
    [raw] = actions.to_raw(np.float32([[value]]))
    assert space.contains(raw)
    assert actions.to_model(raw, 1).item() == pytest.approx(value, abs=1e-4 + 4e-7 * abs(low) / width)


def test_an_image_is_the_same_however_the_env_lays_it_out():
    image = np.random.default_rng(0).integers(256, size=(40, 32, 3), dtype=np.uint8)
    config = EnvConfig(id="x", crop=(0.2, 0.6, 0.5, 1.0), image_size=(16, 16))
    for space, obs in [
        (Box(0, 255, (40, 32, 3), np.uint8), image),
        (Box(-1, 1, (3, 40, 32)), np.float32(image.transpose(2, 0, 1) / 127.5 - 1)),
    ]:
        observations = Observations(describe_env(Noise(space, Discrete(2)), config), config)
        assert np.array_equal(observations.to_model(obs)["obs"], image[8:24, 16:])


@pytest.mark.parametrize(
    ("observation", "action", "keys", "message"),
    [
        (Dict({"x": VECTOR, "mission": Text(5)}), Discrete(2), None, "'mission' .* leave it out of env.keys"),
        (Dict({"screen": VECTOR}), Discrete(2), ["scren"], "did you mean screen"),
        (VECTOR, MultiDiscrete([2, 2]), None, "MultiDiscrete"),
        (Discrete(10**6), Discrete(2), None, "limit"),
    ],
)
def test_other_spaces_are_refused_with_the_fix(observation, action, keys, message):
    with pytest.raises(dreamray.InputError, match=message):
        describe_env(Noise(observation, action), EnvConfig(id="x", keys=keys))
