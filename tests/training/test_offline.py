import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch

import dreamray
from dreamray.agents.agent import Agent
from dreamray.cli import main
from dreamray.data.sampler import split_numbers
from dreamray.data.store import EpisodeStore
from dreamray.envs.actions import Actions

from helpers import BARELY, TINY, random_rows, toy, train_tiny, write_table
from toy_envs import Counting

OFFLINE = [word for word in TINY + BARELY if not word.startswith(("collect.", "evaluation.selection"))]


def imported(folder, env, episodes, **options):
    return dreamray.import_logs(
        write_table(folder / "log.csv", random_rows(env, episodes)), folder / "store", **options
    )


@pytest.fixture(scope="module")
def cartpole_logs(tmp_path_factory):
    return imported(tmp_path_factory.mktemp("logs"), gym.make("CartPole-v1"), 100)


def test_logs_alone_give_an_agent_that_works_in_the_real_env(tmp_path, cartpole_logs):
    words = ["workers=0", "device=cpu", "dynamics.updates=500", "controller.iterations=40", "evaluation.episodes=4"]
    run = dreamray.train(
        cartpole_logs, *words, "dynamics.kind=mdn_rnn", "dynamics.optimizer=adamw", out=tmp_path, quiet=True
    )
    assert (run.result.scored_in, run.result.real_steps) == ("dream", 0)
    # Random play has 22. So short a training gives 180 to 500, by the seed and the CPU.
    assert dreamray.evaluate(run, 10, env="CartPole-v1", quiet=True).return_mean > 100
    dream = dreamray.make_dream(run, observation="decoded")
    assert (dream.observation_space.shape, dream.action_space) == ((4,), gym.spaces.Discrete(2))

    agent = Agent.load(run)
    starts = agent.dynamics.start(torch.tensor([[0.0, 0, 0, 0], [30, 0, 0, 0]]))
    rewards = []
    for world in (agent.dream(starts), agent.training_dream(starts)):
        state = world.reset([0, 0]) | {key: value.clone() for key, value in starts.items()}
        rewards.append(world.step(state, torch.eye(2)).reward)
    assert (rewards[0] - rewards[1]).tolist() == pytest.approx([0, 1])


def test_the_commands_call_the_score_a_dreams_and_ask_for_an_env(tmp_path, capfd, cartpole_logs):
    assert main(["check", str(cartpole_logs.folder), *OFFLINE]) == 0 and "a dream's" in capfd.readouterr().out
    assert main(["train", str(cartpole_logs.folder), *OFFLINE, "--out", str(tmp_path)]) == 0
    assert capfd.readouterr().out.startswith("dream return")
    assert main(["eval", str(tmp_path)]) == 2 and "--env" in capfd.readouterr().err
    assert main(["eval", str(tmp_path), "--env", "Acrobot-v1"]) == 2 and "spaces" in capfd.readouterr().err


def test_an_ending_without_its_observation_still_teaches_the_prize(tmp_path):
    logs = imported(tmp_path, Counting(length=3, prize=100), 40)
    words = ["rounds=1", "dynamics.updates=300", "dynamics.head=32", "dynamics.learning_rate=0.02"]
    assert train_tiny(logs, tmp_path / "run", *words).result.return_mean == pytest.approx(132, abs=6)


def test_a_log_that_stops_midway_sets_no_time_limit(tmp_path):
    rows = random_rows(gym.make("CartPole-v1"), 5)[:-9]
    rows[-1][-1] = True
    logs = dreamray.import_logs(write_table(tmp_path / "log.csv", rows), tmp_path / "store")
    run = dreamray.train(logs, *(word for word in OFFLINE if "max_steps" not in word), out=tmp_path / "run")
    assert Agent.load(run).episode_steps == 1000


def test_logs_seed_an_online_run_in_its_own_units_at_no_real_cost(tmp_path):
    rows = random_rows(gym.make("Pendulum-v1", max_episode_steps=5), 2)
    logs = dreamray.import_logs(write_table(tmp_path / "log.csv", rows), tmp_path / "store")
    run = train_tiny("Pendulum-v1", tmp_path / "run", *BARELY, f"collect.store={logs.folder}", "collect.steps=0")
    store = EpisodeStore.open(run)
    played = np.ravel([Actions(store.spec.action).to_raw(episode.action) for episode in store.episodes[:2]])
    assert played == pytest.approx([row[4] for row in rows[1:]], abs=1e-5)
    assert (len(store), run.result.real_steps, run.result.scored_in) == (4, 2 * 40, "real")


@pytest.mark.parametrize(
    ("source", "word", "message"),
    [
        (toy("Counting"), "seed=0", "observation 'obs' is"),
        ("CartPole-v1", "env.action_repeat=2", "env.action_repeat is 1"),
        (None, "controller.arena=real", "needs an env"),
    ],
)
def test_logs_that_do_not_fit_are_refused(tmp_path, cartpole_logs, source, word, message):
    with pytest.raises(dreamray.InputError, match=message):
        train_tiny(source or cartpole_logs, tmp_path, word, f"collect.store={cartpole_logs.folder}")


def test_a_run_does_not_resume_on_other_logs_of_the_same_name(tmp_path):
    train_tiny(imported(tmp_path, Counting(), 3), tmp_path / "run", *BARELY)
    shutil.rmtree(tmp_path / "store")
    with pytest.raises(dreamray.InputError, match="other episodes"):
        train_tiny(imported(tmp_path, Counting(prize=1), 3), tmp_path / "run", *BARELY)


def test_one_long_episode_has_stretches_that_are_held_out(tmp_path):
    rows = [["obs", "action", "reward"], *np.random.default_rng(0).random((2000, 3)).tolist()]
    store = dreamray.import_logs(write_table(tmp_path / "log.csv", rows), tmp_path / "logs")
    episodes = EpisodeStore.open(train_tiny(store, tmp_path / "run", "rounds=1")).episodes
    assert split_numbers(episodes)[1] and sum(map(len, episodes)) == 2000
