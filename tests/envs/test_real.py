import contextlib
import signal
import time

import gymnasium as gym
import numpy as np
import pytest

from dreamray import RunError
from dreamray.config.resolve import inspect_env
from dreamray.data.store import write_shard
from dreamray.envs import api
from dreamray.envs.config import EnvConfig
from dreamray.envs.drawn import Drawn
from dreamray.envs.gym_world import WorldVectorEnv, WorldView
from dreamray.envs.making import EnvMaker, time_limit
from dreamray.envs.observations import Observations
from dreamray.envs.pool import EnvPool
from dreamray.envs.real import RealWorld
from dreamray.envs.spaces import describe_spaces

from helpers import play, registered, toy
from toy_envs import Counting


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
        ({"kwargs": {"ending": "both"}}, "terminated", 6),
        ({"kwargs": {"ending": "both"}, "max_steps": 6}, "truncated", 6),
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
    played = play(
        toy("Faulty"), range(3), kwargs={"fault": fault, "once": str(tmp_path / "once")}, timeout=0.3, retries=1
    )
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


def test_a_vector_env_keeps_each_row_on_its_own_env():
    config = EnvConfig(id="CartPole-v1")
    spec, games = inspect_env(config).spec, []
    view = WorldView(gym.spaces.Discrete(8), lambda state: state["game"].tolist())
    with contextlib.closing(EnvPool(EnvMaker.find(config))) as pool:
        env, rng, endings = WorldVectorEnv(RealWorld(pool, spec), view, spec.action, 8), np.random.default_rng(0), 0
        env.reset(seed=0)
        for _ in range(100):
            games, _, terminated, _, _ = env.step(rng.integers(2, size=8))
            endings += terminated.sum()
            assert games == list(range(8))
    assert endings > 20


def test_our_own_slow_work_is_not_taken_for_a_hung_env():
    with contextlib.closing(EnvPool(EnvMaker.find(EnvConfig(id="CartPole-v1", timeout=0.1)))) as pool:
        pool.envs(1)
        assert pool.once(lambda: (pool.call(int), time.sleep(0.3), pool.call(int, "7"))[2]) == 7


def test_a_state_that_changes_its_size_between_episodes_can_be_stored(tmp_path):
    class Growing(Counting):
        def reset(self, *, seed=None, options=None):
            self.state = [0.0] * (1 + seed % 3)
            return super().reset(seed=seed)

    with registered(Growing) as name:
        write_shard(tmp_path / "shard", inspect_env(EnvConfig(id=name)).spec, episodes := play(name, range(4)).episodes)
    assert [bool(episode.labels) for episode in episodes] == [True, False, False, True]


def test_the_time_limit_of_an_unregistered_env_is_found():
    assert time_limit(gym.wrappers.ClipReward(gym.wrappers.TimeLimit(Counting(), 20_000), 0, 1)) == 20_000
    assert time_limit(Counting()) is None


def test_a_huge_part_that_is_left_out_costs_nothing():
    space = gym.spaces.Dict(serial=gym.spaces.Discrete(2**40, start=3), place=Counting.observation_space)
    observations = Observations(describe_spaces(space, Counting.action_space, EnvConfig(keys="place")))
    assert observations.to_raw(observations.to_model({"serial": 9, "place": [1, 1]}))["serial"].tolist() == [3]


def test_only_the_last_of_an_actions_repeats_is_drawn():
    class Counting(gym.Env):
        metadata, render_mode, steps, drawn = {"render_modes": ["rgb_array"]}, "rgb_array", 0, 0
        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            self.steps += 1
            return 0, 1.0, False, False, {}

        def render(self):
            self.drawn += 1
            return np.full((16, 16, 3), self.steps, np.uint8)

    env = Drawn(counting := Counting())
    before, held = counting.drawn, api.hold(env, 0, 4)
    assert (counting.drawn - before, held.obs.max(), held.reward) == (1, 4, 4)
