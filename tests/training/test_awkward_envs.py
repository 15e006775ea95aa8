"""Envs that keep gymnasium's API in ways that once gave a wrong result without a word."""

import math
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import torch

import dreamray
from dreamray.agents.agent import Agent
from dreamray.agents.tasks import dream_returns
from dreamray.config.resolve import resolve
from dreamray.config.sources import read_settings
from dreamray.core.episode import Episode
from dreamray.data.store import EpisodeStore
from dreamray.envs import long_dream

from helpers import BARELY, BEACON, SWITCHBOARD, play, random_agent, registered, toy, train_tiny, vector_spec
from toy_envs import Beacon, Counting, Noise

LEARNING = ["rounds=1", "collect.steps=1500", "dynamics.updates=300", "dynamics.head=32", "dynamics.batch=32"]
LEARNING += ["dynamics.learning_rate=0.01", "controller.ppo.iterations=30", "controller.ppo.rows=128"]
LEARNING += ["controller.ppo.learning_rate=0.01", "evaluation.episodes=20"]


class Gauge(gym.Env):
    """Pays 1, and a wage, for saying whether a reading is above its centre. Of 10 points, chance gets 5."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, centre=0.0, swing=1.0, wage=0.0, declared="float64", terminates=False):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.dtype(declared).type)
        self.centre, self.swing, self.wage, self.terminates = centre, swing, wage, terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._read(), {}

    def step(self, action):
        reward, self.t = self.wage + (action == self.is_above), self.t + 1
        return self._read(), reward, self.t == 10 and self.terminates, self.t == 10 and not self.terminates, {}

    def _read(self):
        self.is_above = self.np_random.integers(2)
        return np.array([self.centre + self.swing * (self.is_above - 0.5) * self.np_random.uniform(1, 2)])


@pytest.mark.parametrize(
    "kwargs",
    [
        {"centre": 1.7e9, "swing": 20},
        {"centre": 48.858, "swing": 1e-6, "declared": "float32"},
        {"wage": 1000},
        {"wage": -1000, "terminates": True},
    ],
    ids=str,
)
def test_a_large_constant_in_observations_or_rewards_does_not_hinder_learning(tmp_path, kwargs):
    run = train_tiny(Gauge, tmp_path, *LEARNING, env={"kwargs": kwargs})
    assert run.result.return_mean - 10 * kwargs.get("wage", 0) > 9.5
    dream = dreamray.make_dream(run, observation="decoded")
    dream.reset(seed=0)
    assert 0 <= dream.step(0)[1] - kwargs.get("wage", 0) <= 1


def test_rewards_too_close_for_their_size_are_refused(tmp_path):
    with pytest.raises(dreamray.InputError, match=r"between 1000000000 and 1000000001.* subtract a constant"):
        train_tiny(Gauge, tmp_path, "env.kwargs.wage=1e9")


def test_a_reward_for_surviving_is_not_taken_for_a_constant(cartpole_run):
    dynamics = Agent.load(cartpole_run).dynamics
    assert (dynamics.reward_offset, dynamics.can_terminate) == (0, 1)


class OneDone(gym.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated or truncated, terminated or truncated, info


def test_failing_with_both_flags_trains_the_agent_that_one_flag_does(tmp_path):
    plain = train_tiny(lambda: gym.make("CartPole-v1"), tmp_path / "plain")
    ported = train_tiny(lambda: OneDone(gym.make("CartPole-v1")), tmp_path / "ported")
    endings = [[episode.ending for episode in EpisodeStore.open(run)] for run in (plain, ported)]
    assert endings[0] == endings[1] and "terminated" in endings[0]
    assert torch.equal(*(Agent.load(run).controller.weights for run in (plain, ported)))


def test_both_flags_at_a_length_that_recurs_are_an_undeclared_time_limit(tmp_path):
    def episode(steps):
        arrays = {"obs": np.zeros((steps + 1, 3), "f")}, np.zeros((steps, 3), "f"), np.zeros(steps, "f")
        return Episode(*arrays, "terminated", both_flags=True)

    def truncated(store):
        return [len(episode) for episode in store if episode.ending == "truncated"]

    store = EpisodeStore(tmp_path, vector_spec())
    store.add(list(map(episode, [4, 4, 4, 9, 9])))
    assert truncated(store) == []
    store.add([episode(9), episode(2)])
    assert truncated(store) == truncated(EpisodeStore.open(tmp_path)) == [9, 9, 9]
    store.add([episode(12)])
    assert truncated(store) == []


class Mislabelled(gym.ObservationWrapper):
    """Beacon, whose frames are not in the units of its Box. If `late`, but for each episode's first."""

    def __init__(self, high, dtype, gain, late=False):
        super().__init__(Beacon())
        self.observation_space = gym.spaces.Box(0, high, (24, 32, 3), np.dtype(dtype).type)
        self.gain, self.late = gain, late

    def observation(self, obs):
        return obs * np.float32(self.gain if self.env.t or not self.late else 0)


MISFITS = [{"high": 1, "dtype": "float32", "gain": 1}, {"high": 255, "dtype": "uint8", "gain": 1 / 600}]


@pytest.mark.parametrize("kwargs", MISFITS, ids=str)
def test_frames_outside_their_box_are_learned_from(tmp_path, kwargs):
    run = train_tiny(Mislabelled, tmp_path, *BEACON, env={"kwargs": kwargs})
    assert dreamray.evaluate(run, episodes=10, env=Mislabelled, quiet=True).return_mean > 9


@pytest.mark.parametrize("kwargs", MISFITS, ids=str)
def test_frames_that_leave_their_box_later_are_refused_with_its_bounds(tmp_path, kwargs):
    for call in (
        lambda **more: train_tiny(Mislabelled, tmp_path, **more),
        lambda **more: dreamray.check(Mislabelled, "workers=0", **more),
    ):
        with pytest.raises(dreamray.InputError, match=f"Box holds {kwargs['dtype']} from 0 to {kwargs['high']};"):
            call(env={"kwargs": kwargs | {"late": True}})


def test_an_env_may_change_its_action_and_its_arguments_in_place():
    got = []

    class Geared(Noise):
        def __init__(self, gears):
            super().__init__(Counting.observation_space, gym.spaces.Dict(torque=gym.spaces.Box(-1, 1, (1,))))
            self.gear = gears.pop()

        def step(self, action):
            got.append(action["torque"].item())
            action["torque"] *= self.gear
            return np.zeros(2), 0.0, False, False, {}

    with registered(Geared) as name:
        [episode] = play(name, kwargs={"gears": [0.5]}, action_repeat=3, max_steps=3).episodes
    assert got == pytest.approx([episode.action.item()] * 3)


def test_a_long_episode_takes_little_more_memory_than_its_numbers():
    play(toy("Counting"))
    tracemalloc.start()
    [episode] = play(toy("Counting"), kwargs={"length": 4000}, max_steps=4000).episodes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(episode) == 4000 and peak < 4000 * 150


def test_a_dream_lasts_as_long_as_its_log_and_is_scored_for_that_long(tmp_path, monkeypatch):
    monkeypatch.setattr(long_dream, "MOST_DREAMED_STEPS", 50)
    actions = np.random.default_rng(0).integers(2, size=30_000)
    np.savez(tmp_path / "log.npz", observations=np.r_[0.0, actions][:, None], actions=actions, rewards=actions * 1.0)
    store = dreamray.import_logs(tmp_path / "log.npz", tmp_path / "store")
    run = train_tiny(store, tmp_path / "run", *LEARNING, "collect.steps=0", "env.max_steps=none")
    assert Agent.load(run).episode_steps == 30_000 and 27_000 < run.result.return_mean <= 30_000


def test_the_rest_of_a_long_dream_is_estimated_as_it_would_be_dreamed(monkeypatch):
    agent = random_agent()
    agent.episode_steps.fill_(600)
    with torch.no_grad():
        agent.dynamics.outcome_output.weight.mul_(0.1)
        agent.dynamics.outcome_output.bias.copy_(torch.tensor([0.7, -6.0, 0.0]))
    whole = dream_returns(agent, range(32)).mean()
    monkeypatch.setattr(long_dream, "MOST_DREAMED_STEPS", 100)
    assert dream_returns(agent, range(32)).mean() == pytest.approx(whole, rel=0.03) and whole > 150


class Cliff(Counting):
    """Each step pays 1, or with chance 1/2 ends the episode and costs 10."""

    def step(self, action):
        fell = self.np_random.random() < 0.5
        return self.buffer, -10.0 if fell else 1.0, fell, False, {}


def test_a_dream_pays_for_the_ending_that_it_drew(tmp_path):
    dreams = dreamray.make_dream_vec(train_tiny(Cliff, tmp_path, *SWITCHBOARD), 200)
    dreams.reset(seed=0)
    _, rewards, terminated, _, _ = dreams.step(np.zeros(200, int))
    assert 50 < terminated.sum() < 150 and rewards.tolist() == np.where(terminated, -10, 1).tolist()


def scaled_cartpole():
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: 100 * reward)


def short_mountain_car():
    return gym.make("MountainCar-v0", max_episode_steps=100)


@pytest.mark.parametrize(
    ("words", "target"),
    [
        ("MountainCar-v0", -110),
        ("MountainCar-v0 env.max_steps=200 env.action_repeat=2", -110),
        ("MountainCar-v0 env.max_steps=100", math.inf),
        ("MountainCar-v0 env.max_steps=100 target_return=-90", -90),
        ("CartPole-v1 env.kwargs.sutton_barto_reward=true", math.inf),
        ("pendulum", -200),
        ("pendulum env.max_steps=20", math.inf),
        (f"{__file__}:scaled_cartpole", math.inf),
        (f"{__file__}:short_mountain_car", math.inf),
        (toy("chatty_cartpole"), 475),
    ],
    ids=lambda value: str(value).rpartition("/")[2],
)
def test_a_target_holds_only_for_the_task_that_it_was_set_for(words, target):
    source, *overrides = words.split()
    assert resolve(read_settings(source, overrides, {})[1])[0].target_return == target


def test_text_is_left_out_with_a_line(tmp_path, capsys):
    space = gym.spaces.Dict(place=Counting.observation_space, mission=gym.spaces.Text(5))
    words = ["workers=0", "report=false", "controller.updates=20", "controller.later_updates=1", *BARELY]
    words += ["collect.later_steps=10"]
    assert dreamray.train(lambda: Noise(space, Counting.action_space), *words, out=tmp_path).result.episodes == 2
    assert "left out, as no model can use it: observation 'mission'" in capsys.readouterr().err


def test_an_env_s_exception_stops_the_run_which_then_resumes(tmp_path):
    words = ["env.kwargs.fault=raise", f"env.kwargs.once={tmp_path / 'once'}", *BARELY]
    with pytest.raises(dreamray.RunError, match="failed: ValueError: the gearbox jammed"):
        train_tiny(toy("Faulty"), tmp_path / "run", *words)
    assert train_tiny(toy("Faulty"), tmp_path / "run", *words).result.return_mean >= 150
