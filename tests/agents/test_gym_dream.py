import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import dreamray

from helpers import train_tiny


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("observation", ["features", "decoded"])
@pytest.mark.parametrize("run", ["cartpole_run", "beacon_run"])
def test_the_dream_passes_gymnasiums_checker(request, run, observation):
    check_env(dreamray.make_dream(request.getfixturevalue(run), observation=observation))


def test_a_decoded_dream_has_the_real_spaces(cartpole_run):
    dream, real = dreamray.make_dream(cartpole_run, observation="decoded"), gym.make("CartPole-v1")
    assert (dream.observation_space, dream.action_space) == (real.observation_space, real.action_space)


def test_a_decoded_dream_shows_what_its_rewards_depend_on(beacon_run):
    dream, total = dreamray.make_dream(beacon_run, observation="decoded"), 0.0
    for seed in range(20):
        image, _ = dream.reset(seed=seed)
        total += dream.step(int(image[:, 16:].sum() > image[:, :16].sum()))[1]
    assert total > 18


def test_a_finished_row_resets_on_its_next_step(tmp_path):
    envs = dreamray.make_dream_vec(train_tiny("cartpole", tmp_path, "env.max_steps=15"), num_envs=32)
    first, _ = envs.reset(seed=0)
    kept, finished, ages, endings = first.copy(), np.zeros(32, bool), np.zeros(32), np.zeros(2)
    envs.action_space.seed(0)
    for _ in range(100):
        obs, reward, terminated, truncated, _ = envs.step(envs.action_space.sample())
        assert envs.observation_space.contains(obs)
        assert not (reward[finished].any() or terminated[finished].any() or truncated[finished].any())
        # The features after the code are the memory, which is empty only at a start.
        assert np.array_equal(~obs[:, 4:].any(1), finished)
        ages = np.where(finished, 0, ages + 1)
        assert np.array_equal(truncated, (ages == 15) & ~terminated)
        finished = terminated | truncated
        endings += terminated.sum(), truncated.sum()
    assert endings.all() and np.array_equal(first, kept)


def test_bad_arguments_are_named(cartpole_run):
    with pytest.raises(dreamray.InputError, match="'decoded'"):
        dreamray.make_dream(cartpole_run, observation="pixels")
    dream = dreamray.make_dream(cartpole_run)
    dream.reset(seed=0)
    with pytest.raises(dreamray.InputError, match="outside the space"):
        dream.step(2)
