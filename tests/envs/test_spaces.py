import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from hypothesis import example, given, settings
from hypothesis import strategies as st

import dreamray
from dreamray.envs.actions import Actions
from dreamray.envs.config import EnvConfig
from dreamray.envs.observations import Observations
from dreamray.envs.spaces import describe_spaces

from helpers import BARELY, SWITCHBOARD, toy, train_tiny
from toy_envs import Beacon, Noise, Switchboard

pytestmark = pytest.mark.filterwarnings("ignore:.*Casting input")
VECTOR = Box(-1, 1, (3,))
SHAPES = st.sampled_from([(), (1,), (3,), (2, 2)])
RANGES = [(-np.inf, np.inf, np.float64), (0, np.inf, np.float32), (-2, 5, np.float32), (-3, 3, np.int32), (0, 1, bool)]
PLAIN = st.one_of(
    st.builds(lambda shape, bounds: Box(*bounds[:2], shape, bounds[2]), SHAPES, st.sampled_from(RANGES)),
    st.builds(Discrete, st.integers(1, 5), start=st.integers(-2, 2)),
    st.sampled_from([([3, 2], [0, 0]), ([[2, 4], [1, 2]], [[-1, 0], [7, 0]])]).map(
        lambda pair: MultiDiscrete(pair[0], start=pair[1])
    ),
    st.builds(MultiBinary, st.sampled_from([1, 3, (2, 2)])),
)
IMAGES = st.builds(
    lambda shape, bounds: Box(*bounds[:2], shape, bounds[2]),
    st.sampled_from([(20, 30, 3), (3, 20, 30), (17, 16), (2, 18, 18, 3), (8, 600), (70, 70, 1)]),
    st.sampled_from([(0, 255, np.uint8), (0, 1, np.float32), (0, 4000, np.uint16), (-np.inf, np.inf, np.float32)]),
)


def nests(leaves):
    def nest(parts):
        keyed = st.dictionaries(st.sampled_from(["a", "b c", "keys", "é/"]), parts, min_size=1)
        return keyed.map(Dict) | st.lists(parts, min_size=1, max_size=3).map(Tuple)

    return st.recursive(leaves, nest, max_leaves=4)


@settings(max_examples=20)
@given(nests(PLAIN | IMAGES), nests(PLAIN), st.sampled_from(["actor_critic", "ppo", "cma"]), st.sampled_from([1, 5]))
@example(Dict({"a.b": VECTOR}), Box(np.float32([0, -5]), np.float32([0, 1])), "cma", 5)
@example(Box(-np.inf, np.inf, (70, 70, 1)), Discrete(2), "cma", 5)
def test_any_spaces_train_act_and_dream(tmp_path_factory, observation, action, kind, steps):
    words = [*BARELY, f"controller.kind={kind}", f"env.max_steps={steps}"]
    run = train_tiny(lambda: Noise(observation, action), tmp_path_factory.mktemp("run"), *words)
    agent = dreamray.load(run)
    assert all(action.contains(agent.act(observation.sample())) for _ in range(2))
    dream = dreamray.make_dream(run, observation="decoded")
    assert (dream.observation_space, dream.action_space) == (observation, action)
    assert observation.contains(dream.reset(seed=0)[0])
    assert observation.contains(dream.step(action.sample())[0])
    dreams = dreamray.make_dream_vec(run, 3, observation="decoded")
    dreams.reset(seed=0)
    assert dreams.observation_space.contains(dreams.step(dreams.action_space.sample())[0])


@given(nests(PLAIN))
def test_observations_that_are_no_images_convert_back_exactly(space):
    batches = gym.vector.utils.batch_space(space, 3)
    batch, observations = batches.sample(), Observations(describe_spaces(space, Discrete(2), EnvConfig()))
    back = observations.to_raw(observations.to_model(batch, 3))
    np.testing.assert_allclose(*(gym.spaces.flatten(batches, each) for each in (batch, back)), rtol=1e-6)


@pytest.mark.parametrize(
    "words",
    [
        ["controller.iterations=40", "controller.learning_rate=0.01"],
        ["controller.kind=cma", "controller.generations=30"],
    ],
)
def test_each_part_of_an_action_is_learned(tmp_path, words):
    assert train_tiny(toy("Switchboard"), tmp_path, *SWITCHBOARD, *words).result.return_mean > 2.7


@pytest.mark.parametrize(("gain", "shift"), [(1e-9, 0), (1e9, 0), (0, 0), (0, -7)])
def test_rewards_of_any_scale_are_learned_and_constant_ones_do_no_harm(tmp_path, gain, shift):
    def scaled():
        return gym.wrappers.TransformReward(Switchboard(), lambda reward: gain * reward + shift)

    words = ["controller.iterations=20", "controller.learning_rate=0.02"]
    result = train_tiny(scaled, tmp_path, *SWITCHBOARD, *words).result
    assert result.return_mean >= 2.5 * gain + shift
    assert result.dream_return == pytest.approx(result.return_mean, rel=0.1, abs=1e-15)


def test_a_dream_draws_choices_as_often_as_the_env_does_where_it_goes_on(tmp_path):
    run = train_tiny(toy("Fork"), tmp_path, *SWITCHBOARD, "collect.steps=800", "dynamics.batch=64", "env.batch=100")
    dreams = dreamray.make_dream_vec(run, 4000, observation="decoded", temperature=1)
    dreams.reset(seed=0)
    rooms, _, terminated, _, _ = dreams.step(dreams.action_space.sample())
    assert terminated.mean() == pytest.approx(0.5, abs=0.07)
    assert np.bincount(rooms[~terminated], minlength=4) / sum(~terminated) == pytest.approx(
        [0, 0.25, 0.75, 0], abs=0.07
    )


def test_a_float_image_with_loose_bounds_keeps_what_it_shows(tmp_path):
    def dim_beacon():
        beacon = Beacon()
        return gym.wrappers.TransformObservation(beacon, lambda obs: obs / np.float32(1000), Box(0, 255, (24, 32, 3)))

    agent = dreamray.load(train_tiny(dim_beacon, tmp_path, *BARELY, "codec.updates=120", "codec.channels=16"))
    env = dim_beacon()
    frames = {env.reset(seed=seed)[1]["side"]: env.reset(seed=seed)[0] for seed in range(6)}
    assert np.linalg.norm(agent.encode(frames[0]) - agent.encode(frames[1])) > 0.2


def test_an_env_is_learned_from_what_it_renders(tmp_path):
    run = train_tiny("CartPole-v1", tmp_path, *BARELY, "env.pixels=true")
    env = gym.make("CartPole-v1", render_mode="rgb_array")
    env.reset(seed=0)
    assert dreamray.load(run).act(env.render()) in (0, 1)
    assert dreamray.make_dream(run, observation="decoded").observation_space.shape == env.render().shape


@given(st.floats(-1e6, 1e6, width=32), st.floats(1, 1e3, width=32), st.floats(-1, 1, width=32))
def test_box_actions_stay_inside_and_convert_back(low, width, value):
    space = Box(np.float32(low), np.float32(low + width), (1,))
    actions = Actions(describe_spaces(VECTOR, space, EnvConfig()).action)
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
        observations = Observations(describe_spaces(space, Discrete(2), config))
        assert np.array_equal(observations.to_model(obs)["obs"][0], image[8:24, 16:])


@pytest.mark.parametrize(
    ("observation", "action", "keys", "message"),
    [
        (Dict({"x": VECTOR, "mission": Text(5)}), Discrete(2), ["x", "mission"], "'mission' is a Text.* env.keys=x$"),
        (Dict(a=Tuple([VECTOR, Sequence(VECTOR)])), Discrete(2), ["a"], "'a.1' is a Sequence.* env.keys=a.0$"),
        (Dict(x=VECTOR, near=Sequence(VECTOR)), Discrete(2), None, "'near' is a Sequence.* env.keys=x$"),
        (Text(5), Discrete(2), None, "env.pixels=true"),
        (Dict({"a.b": VECTOR, "a": Dict(b=VECTOR)}), Discrete(2), None, "must differ"),
        (functools.reduce(lambda inner, _: Tuple([inner]), range(17), VECTOR), Discrete(2), None, "nests deeper"),
        (Dict({"screen": VECTOR}), Discrete(2), ["scren"], "did you mean screen"),
        (VECTOR, Tuple([VECTOR, Text(3)]), None, "hold a Text"),
        (Discrete(10**6), Discrete(2), None, "limit"),
    ],
)
def test_other_spaces_are_refused_with_the_fix(observation, action, keys, message):
    with pytest.raises(dreamray.InputError, match=message):
        describe_spaces(observation, action, EnvConfig(keys=keys))
