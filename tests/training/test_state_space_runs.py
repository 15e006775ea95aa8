"""The default on grids and choices, through the commands that users run."""

import json

import gymnasium as gym
import numpy as np
import pytest

import dreamray
from dreamray.agents.agent import Agent
from dreamray.config.resolve import resolve
from dreamray.data.sampler import HELD_OUT_EVERY
from dreamray.data.store import EpisodeStore
from dreamray.tools.play.game import Game
from dreamray.tools.report.report import report

from helpers import ONLINE, agent_bytes, toy, train_tiny
from toy_envs import Recall


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = ["budget.real_steps=2000", "rounds=2", "evaluation.episodes=50", "workers=0", "device=cpu"]
    return dreamray.train(toy("Recall"), *settings, out=tmp_path_factory.mktemp("recall"), report=False, quiet=True)


def test_a_category_is_remembered_with_no_settings_of_the_method(run):
    assert run.result.random_return < 0.65 and run.result.return_mean > 0.95


def test_the_agent_is_paid_in_its_decoded_dream(run):
    dream, agent, returns = dreamray.make_dream(run, observation="decoded"), dreamray.load(run), []
    for seed in range(10):
        agent.reset()
        obs, total, ended = dream.reset(seed=seed)[0], 0, False
        while not ended:
            assert Recall.observation_space.contains(obs)
            obs, reward, *flags, _ = dream.step(agent.act(obs))
            total, ended = total + reward, any(flags)
        returns.append(total)
    assert np.mean(returns) > 0.7


def test_its_dream_can_be_played(run):
    game = Game(Agent.load(run), None, lambda obs: None)
    while not game.is_over:
        game.step(None)
    assert 4 <= game.view()["step"] <= 8 and set(game.view()["dream"]["values"][:-1]) <= {0, 1, 2, 3}


def test_it_has_a_report(run):
    assert "The agent" in report(run).page.read_text()


@pytest.mark.parametrize(
    ("env_id", "kinds"),
    [
        ("Taxi-v3", "rssm a2c"),
        (toy("Recall"), "rssm a2c"),
        ("CartPole-v1", "mlp actor_critic"),
        (toy("Beacon"), "mdn_rnn ppo"),
    ],
)
def test_the_default_follows_the_observation_space(env_id, kinds):
    config, _ = resolve({"env": {"id": env_id}})
    assert f"{config.dynamics.kind} {config.controller.kind}" == kinds


def test_an_episode_that_drags_on_does_not_eat_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr("dreamray.training.budget._LEAST_CUT_STEPS", 100)

    class Endless(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return int(action), -1.0, False, False, {}

    words = ["env.max_steps=600", "collect.steps=90", "budget.real_steps=1200", "evaluation.episodes=1", "rounds=3"]
    run = train_tiny(Endless, tmp_path, *ONLINE, *words)
    assert [len(episode) for episode in EpisodeStore.open(run.folder).episodes[:2]] == [100, 100]


def test_the_model_learns_from_each_action_with_each_choice_before_from_any_twice(tmp_path):
    class Ring(gym.Env):
        observation_space, action_space, place = gym.spaces.Discrete(6), gym.spaces.Discrete(17), 0

        def reset(self, *, seed=None, options=None):
            return self.place, {}

        def step(self, action):
            self.place = (self.place + 1) % 6
            return self.place, -10.0 * (action > 0), False, False, {}

    words = ["env.max_steps=6", "collect.steps=6", "collect.later_steps=102", "env.batch=1", "rounds=1"]
    episodes = EpisodeStore.open(train_tiny(Ring, tmp_path, *ONLINE, *words, "collect.every=6")).episodes[:18]
    del episodes[HELD_OUT_EVERY - 1]
    assert (sum(np.asarray(episode.obs["obs"])[:-1].T @ episode.action for episode in episodes) == 1).all()


def test_an_image_run_on_stored_codes_resumes_to_the_same_weights(tmp_path):
    words = [*ONLINE, "dynamics.joint_growth=0.5"]
    train_tiny(toy("Beacon"), tmp_path / "paused", *words, "rounds=1")
    paused, whole = (train_tiny(toy("Beacon"), tmp_path / name, *words) for name in ("paused", "whole"))
    assert agent_bytes(paused) == agent_bytes(whole) and whole.result.best_round == 2
    fits = [json.loads(line) for line in (whole.folder / "metrics.jsonl").read_text().splitlines()]
    assert {"reconstruction" in fit for fit in fits if fit["stage"] == "dynamics"} == {True, False}
