"""What the loop learns, seen from outside."""

import numpy as np
import pytest
import torch

import dreamray
from dreamray.training.folder import RunFolder

from helpers import toy, train_tiny

WELL_FITTED = (
    "rounds=1",
    "dynamics.updates=600",
    "dynamics.head=48",
    "dynamics.batch=16",
    "dynamics.learning_rate=0.02",
)


@pytest.mark.parametrize("kind", ["mdn_rnn", "world_machine"])
def test_the_dream_of_a_counting_env_counts_in_step(tmp_path, kind):
    # Episodes of 6 steps are shorter than the window.
    run = train_tiny(
        toy("Counting"), tmp_path, *WELL_FITTED, "dynamics.window=10", f"dynamics.kind={kind}", "dynamics.updates=900"
    )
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


def test_world_machine_remembers_what_the_observation_no_longer_shows(tmp_path):
    settings = ["dynamics.kind=world_machine", "dynamics.hidden=16", "dynamics.attention=2", "dynamics.window=8"]
    settings += ["dynamics.learning_rate=0.005", "collect.steps=1500"]
    settings += ["dynamics.recall_past=3", "dynamics.recall_stride=1"]
    settings += [
        "controller.kind=cma",
        "controller.generations=20",
        "controller.population=16",
        "controller.episodes=16",
    ]
    run = train_tiny(
        toy("Cue"), tmp_path, *WELL_FITTED, *settings, "controller.task_rows=256", "evaluation.episodes=30"
    )
    assert run.result.return_mean == 1
    agent = dreamray.load(run)
    for cue in (0, 1):
        agent.reset()
        assert [agent.act(np.array([2 * cue - 1 if t == 0 else 0, t])) for t in range(4)][-1] == cue


def test_the_table_of_states_grows_with_the_store_and_keeps_what_was_found(tmp_path):
    tables = []
    for rounds in (1, 2):
        train_tiny("cartpole", tmp_path, "dynamics.kind=world_machine", "dynamics.later_updates=0", rounds=rounds)
        tables.append(RunFolder(tmp_path).read_checkpoint()[1]["trainers.dynamics.table"].clone())
    first, second = tables
    assert first.any(1).float().mean() > 0.8 and not first[0].any()
    assert torch.equal(second[: len(first)], first) and len(second) > len(first)


def test_a_large_last_reward_is_dreamed_beside_small_ordinary_ones(tmp_path):
    run = train_tiny(toy("Counting"), tmp_path, *WELL_FITTED, "env.kwargs.prize=-1000")
    dream = dreamray.make_dream(run, temperature=0.1)
    dream.reset(seed=0)
    rewards = [dream.step(0)[1] for _ in range(6)]
    # The fifth step's holds the prize times a small chance of ending there.
    assert rewards[:4] == pytest.approx([0, 10, 20, 30], abs=4) and rewards[5] == pytest.approx(-950, rel=0.05)
