"""What the loop learns, seen from outside."""

import numpy as np
import pytest

import dreamray

from helpers import toy, train_tiny

WELL_FITTED = (
    "rounds=1",
    "dynamics.updates=600",
    "dynamics.head=48",
    "dynamics.batch=16",
    "dynamics.learning_rate=0.02",
)


def test_the_dream_of_a_counting_env_counts_in_step(tmp_path):
    # Episodes of 6 steps are shorter than the window.
    run = train_tiny(toy("Counting"), tmp_path, *WELL_FITTED, "dynamics.window=10")
    dream = dreamray.make_dream(run, observation="decoded", temperature=0.1)
    assert dream.reset(seed=0)[0] == pytest.approx([0, 0], abs=0.01)
    for t, action in enumerate([1, 0, 0, 1, 1, 0]):
        obs, reward, terminated, truncated, _ = dream.step(action)
        assert obs == pytest.approx([t + 1, action], abs=0.3)
        assert reward == pytest.approx(10 * t + action, abs=3)
        assert (terminated, truncated) == (t == 5, False)


@pytest.mark.parametrize(
    "time_limit",
    [["env.kwargs.ending=truncated"], ["env.kwargs.ending=both"], ["env.kwargs.length=99", "env.max_steps=6"]],
)
def test_a_time_limit_is_not_learned_as_a_death(tmp_path, time_limit):
    run = train_tiny(toy("Counting"), tmp_path, *WELL_FITTED, "dynamics.updates=300", *time_limit)
    envs = dreamray.make_dream_vec(run, num_envs=100)
    envs.reset(seed=0)
    flags = np.array([envs.step(np.zeros(100, int))[2:4] for _ in range(6)])
    assert flags[:, 0].sum() <= 2
    assert flags[5, 1].sum() >= 98


def test_an_agent_learns_from_pixels_in_its_dream(beacon_run):
    assert beacon_run.result.random_return < 6
    assert beacon_run.result.return_mean > 9.5


def test_the_real_arena_evolves_on_real_steps(tmp_path):
    settings = ["controller.arena=real", "controller.generations=12", "controller.population=12", "dynamics.features=z"]
    result = train_tiny("cartpole", tmp_path, *settings, "rounds=1", "env.max_steps=100", "env.batch=16").result
    assert result.dream_steps == 0 and result.real_steps > 12 * 12 * 3 * 8
    assert result.return_mean > 90
