import signal

import numpy as np
import pytest

from dreamray import RunError

from helpers import play, toy


@pytest.mark.parametrize("random_share", [0.0, 0.5, 1.0])
def test_observations_actions_and_rewards_line_up(random_share):
    for episode in play(toy("Counting"), range(5), random_share=random_share).episodes:
        actions = episode.action.argmax(1)
        assert episode.obs["obs"][:, 0].tolist() == list(range(7))
        assert np.array_equal(episode.obs["obs"][1:, 1], actions)
        assert np.array_equal(episode.reward, 10 * np.arange(6) + actions)


def test_a_repeated_action_sums_its_rewards_and_counts_raw_steps():
    played = play(toy("Counting"), action_repeat=4)
    [episode] = played.episodes
    assert episode.obs["obs"][:, 0].tolist() == [0, 4, 6]
    assert np.array_equal(episode.reward, [60, 90] + episode.action.argmax(1) * [4, 2])
    assert played.steps == 6


@pytest.mark.parametrize(
    ("settings", "ending", "steps"),
    [
        ({"kwargs": {"ending": "terminated"}}, "terminated", 6),
        ({"kwargs": {"ending": "truncated"}}, "truncated", 6),
        ({"kwargs": {"ending": "both"}}, "truncated", 6),
        ({"max_steps": 5, "action_repeat": 3}, "truncated", 5),
        ({"allowance": 4, "action_repeat": 3}, "cut", 4),
    ],
)
def test_only_a_true_ending_is_a_termination(settings, ending, steps):
    played = play(toy("Counting"), **settings)
    assert (played.episodes[0].ending, played.steps) == (ending, steps)


def test_an_episode_does_not_depend_on_its_neighbours():
    together = play("CartPole-v1", range(8)).episodes
    for seed in (0, 5):
        assert np.array_equal(play("CartPole-v1", [seed]).episodes[0].obs["obs"], together[seed].obs["obs"])


@pytest.mark.parametrize("fault", ["raise", "hang"])
def test_a_passing_fault_is_retried_to_the_same_episodes(tmp_path, fault):
    played = play(toy("Faulty"), range(3), kwargs={"fault": fault, "once": str(tmp_path / "once")}, timeout=0.3)
    assert (tmp_path / "once").exists()
    assert np.array_equal(played.returns, play(toy("Counting"), range(3)).returns)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"ValueError: the gearbox jammed \(at .*toy_envs.py"),
        ("hang", r"no answer in 0.2 s .*toy_envs.py"),
        ("nan_obs", "observation 'obs' holds NaN"),
        ("nan_reward", "reward is nan at step 3"),
    ],
)
def test_a_lasting_fault_ends_with_its_cause(fault, message):
    with pytest.raises(RunError, match=message):
        play(toy("Faulty"), kwargs={"fault": fault}, timeout=0.2)


def test_the_callers_alarm_survives():
    signal.setitimer(signal.ITIMER_REAL, 500)
    play(toy("Counting"))
    assert signal.setitimer(signal.ITIMER_REAL, 0)[0] > 400
