"""Curiosity, habits, fine-tuning and expectation."""

import itertools
import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

import dreamray
from dreamray.agents.agent import Agent
from dreamray.agents.network import Population
from dreamray.agents.rollout import rollout
from dreamray.config.resolve import inspect_env
from dreamray.core.episode import Episode
from dreamray.core.layout import Layout
from dreamray.data.sampler import split_numbers
from dreamray.data.store import EpisodeStore
from dreamray.envs.config import EnvConfig
from dreamray.models.ensemble import Ensemble
from dreamray.training import checkpoint
from dreamray.training.curiosity import rarity
from dreamray.training.finetune import Finetuning
from dreamray.training.folder import RunFolder

from helpers import BARELY, SWITCHBOARD, TINY, play, random_agent, toy, train_tiny
from toy_envs import Counting, Puck


def test_the_ensemble_disagrees_on_what_is_new_and_not_on_noise():
    torch.manual_seed(0)
    steps, ensemble = torch.rand(4000, 2) * 2 - 1, Ensemble(2, 1)
    ensemble.fit(steps, torch.where(steps[:, :1] > 0, torch.randn(4000, 1), steps[:, 1:]))
    noisy, new = (ensemble.novelty(*rows.chunk(2, dim=1)).mean() for rows in (steps[steps[:, 0] > 0], steps + 5))
    assert noisy < 0.05 and new > 3 * noisy


def rewarded(rewards, ending="truncated", effort=0.0):
    action = np.linspace(-1, 1, len(rewards), dtype=np.float32)[:, None]
    return Episode({}, action, np.array(rewards, np.float32) - effort * action[:, 0] ** 2, ending)


@pytest.mark.parametrize(
    ("episodes", "share"),
    [
        ([rewarded([0] * 50)], 1),
        ([rewarded([-1] * 50)], 1),
        ([rewarded([0] * 50, effort=0.1)], 1),
        ([rewarded([0] * 50, "terminated")], 1),
        ([rewarded([0] * 475 + [1] * 25)], 0.75),
        ([rewarded([0] * 49 + [100], "terminated", effort=0.1)] * 3, 0.7),
        ([rewarded([1] * 50, "terminated")], 0),
        ([rewarded(range(50))], 0),
        ([rewarded([-1] * 35 + [-100] * 15)], 1),
        ([rewarded([-1] * 35 + [-10] * 15 + [20], "terminated")] * 4, 0.6),
        ([rewarded([0] * 35 + [-1] * 15)], 0),
    ],
)
def test_curiosity_fades_as_rewards_are_found(episodes, share):
    found = rarity(episodes, Layout(continuous=1))[0]
    # The report writes a comparison with it to JSON, which takes no numpy value.
    assert found == pytest.approx(share) and type(found) is float


def test_the_only_rewarded_episode_is_not_held_out():
    episodes = [rewarded([0, 0])] * 15 + [rewarded([0, 1])] * 17
    assert split_numbers(episodes)[1] == [31]


@pytest.mark.parametrize(("source", "curious"), [(toy("Puck"), True), ("cartpole", False), ("pendulum", False)])
def test_curiosity_turns_itself_on_where_rewards_say_nothing(tmp_path, capsys, source, curious):
    dreamray.train(source, *TINY, *BARELY, out=tmp_path)
    assert ("no reward signal" in capsys.readouterr().err) == curious


def test_with_no_reward_at_all_curiosity_goes_farther_than_random_play(tmp_path):
    learning = ["dynamics.updates=200", "controller.iterations=20", "controller.rows=64", "controller.horizon=12"]
    run = train_tiny(
        toy("Puck"),
        tmp_path,
        *learning,
        "dynamics.features=z",
        "rounds=1",
        "collect.steps=400",
        "controller.learning_rate=0.01",
    )
    reach = [np.abs(episode.obs["obs"]).max() for episode in EpisodeStore.open(run)]
    assert min(reach[-4:]) > max(reach[:-4])


def test_the_curious_controller_goes_on_once_there_is_a_reward(tmp_path):
    steps = itertools.count()

    def make():
        return gym.wrappers.TransformReward(Puck(), lambda _: float(next(steps) > 500))

    run = train_tiny(make, tmp_path, "collect.later_steps=400")
    progress = RunFolder(run.folder).read_checkpoint()[0]
    assert (progress.aimless_rounds, progress.counts["controller"]) == (1, 12 + 6)


def test_a_habit_plays_what_was_played_before_c_has_learned_anything(tmp_path):
    logs = play(toy("Switchboard"), range(300), batch=300).episodes
    good = [replace(episode, action=max(logs, key=lambda each: each.reward[0]).action) for episode in logs]
    EpisodeStore(tmp_path / "logs", inspect_env(EnvConfig(id=toy("Switchboard"))).spec).add(good)
    idle = [
        "controller.cma.sigma=1e-6",
        "controller.ppo.learning_rate=1e-9",
        "controller.actor_critic.learning_rate=1e-9",
        "dynamics.habit_weight=1",
    ]
    for kind in ("ppo", "actor_critic", "cma"):
        words = [
            *SWITCHBOARD,
            *idle,
            "collect.steps=0",
            f"collect.store={tmp_path / 'logs'}",
            f"controller.kind={kind}",
        ]
        assert train_tiny(toy("Switchboard"), tmp_path / kind, *words).result.return_mean > 2.8


def test_a_population_keeps_its_habits_when_rows_are_dropped():
    agent = random_agent(dynamics={"habit_weight": 1})
    agent.dynamics.outcome_output.bias.data[1] = -1.0
    agent.dynamics.outcome_output.weight.data[1] *= 20
    weights, seeds = 0.1 * torch.randn(3, len(agent.controller.weights)), list(range(8))
    together = rollout(agent.dream(), Population(agent.controller, agent.dynamics, weights), seeds * 3).returns
    alone = [
        rollout(agent.dream(), Population(agent.controller, agent.dynamics, each[None]), seeds).returns
        for each in weights
    ]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-4, rtol=0)


def test_fine_tuning_mends_a_poor_controller_within_the_budget(tmp_path):
    words = [*BARELY, "env.max_steps=1", "budget.real_steps=700", "finetune.steps=600", "finetune.sigma=30"]
    result = train_tiny(toy("Switchboard"), tmp_path, *words, "finetune.episodes=1").result
    assert result.finetuned and result.return_mean > 2.5 and 580 < result.real_steps <= 700
    assert (
        train_tiny(toy("Switchboard"), tmp_path, *words, "finetune.episodes=1").result.real_steps == result.real_steps
    )


def test_a_run_stopped_while_fine_tuning_can_be_given_more_rounds(tmp_path, monkeypatch):
    words, step = [*BARELY, "env.max_steps=2", "finetune.steps=300"], Finetuning.update

    def stop_after_one(tuning):
        if tuning.done:
            raise KeyboardInterrupt
        return step(tuning)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Finetuning, "update", stop_after_one)
        train_tiny(toy("Puck"), tmp_path, *words)
    assert len(train_tiny(toy("Puck"), tmp_path, *words, "rounds=2").result.rounds) == 2


def test_fine_tuning_that_does_not_help_is_not_kept(tmp_path):
    plain = train_tiny(toy("Puck"), tmp_path / "plain", *BARELY, "env.max_steps=2")
    tuned = train_tiny(toy("Puck"), tmp_path / "tuned", *BARELY, "env.max_steps=2", "finetune.steps=200")
    assert not json.loads((tuned.folder / "result.json").read_text())["finetuned"]
    assert torch.equal(*(Agent.load(run).controller.weights for run in (plain, tuned)))
    with pytest.raises(dreamray.InputError, match="112 or more"):
        train_tiny(toy("Puck"), tmp_path / "short", "env.max_steps=2", "finetune.steps=100")


@torch.inference_mode()
def test_the_forecast_is_mixed_into_a_code_and_stands_in_for_a_lost_one():
    agent, action = random_agent(dynamics={"expectation": 0.25}), torch.eye(3)[:1]
    before = agent.world_model().initial({"obs": torch.ones(1, 3)})
    forecast = agent.dynamics.expect(before, action)["z"]
    assert torch.equal(agent.world_model().observe(before, action, {})["z"], forecast)
    torch.testing.assert_close(
        agent.world_model().observe(before, action, {"obs": torch.zeros(1, 3)})["z"], forecast / 4
    )


def test_an_agent_acts_on_with_no_frame(tmp_path):
    run = train_tiny(toy("Counting"), tmp_path, *BARELY, "codec.frames=2")
    agent = dreamray.load(run, expectation=0.5)
    with pytest.raises(dreamray.InputError, match="first observation"):
        agent.act(None)
    assert all(agent.act(obs) in Counting.action_space for obs in ([0, 0], None, None, [3, 1]))


def test_random_play_leaves_a_pedal_alone_half_of_the_time():
    actions = np.concatenate(
        [episode.action for episode in play(toy("Switchboard"), range(300), batch=300, pedals=True).episodes]
    )
    assert 0.4 < (actions[:, -1] == -1).mean() < 0.6 and actions[:, -1].max() > 0.9


def test_a_restart_gives_m_and_c_new_weights_and_a_first_rounds_training(tmp_path):
    def weights(name, *words):
        run = train_tiny("CartPole-v1", tmp_path / name, "dynamics.updates=0", "dynamics.later_updates=0", *words)
        progress, tensors = RunFolder(run.folder).read_checkpoint()
        return tensors["weights.dynamics.head.weight"], progress.counts["controller"]

    first, kept = weights("first", "rounds=1"), weights("kept", "dynamics.restart_every=3")
    restarted = weights("restarted", "dynamics.restart_every=2")
    assert torch.equal(first[0], kept[0]) and not torch.equal(first[0], restarted[0])
    assert (first[1], kept[1], restarted[1]) == (12, 18, 24)


def test_idle_episodes_are_cut_and_only_training_dreams_are_capped(tmp_path):
    run = train_tiny(toy("Puck"), tmp_path / "idle", *BARELY, "collect.idle_steps=7")
    assert {(len(episode), episode.ending) for episode in EpisodeStore.open(run)} == {(7, "cut"), (40, "truncated")}
    agent = random_agent(dream={"reward_cap": -0.9})
    scored, trained = (
        rollout(dream, Population(agent.controller, agent.dynamics), [0]).returns
        for dream in (agent.dream(), agent.training_dream())
    )
    assert trained < scored - 5


def test_a_region_of_no_weight_is_hidden_from_v(beacon_run):
    regions = [{"box": [0, 1, 0, 1], "weight": 3}, {"box": [0.5, 1, 0, 1], "weight": 0}]
    plain, codec = (random_agent(EpisodeStore.open(beacon_run).spec, codec={"regions": r}).codec for r in ([], regions))
    frames = torch.randint(256, (2, 16, 16, 3), dtype=torch.uint8)
    frames[1, :8] = frames[0, :8]
    assert torch.allclose(*codec.encode({"obs": frames}).mean) and not torch.allclose(
        *plain.encode({"obs": frames}).mean
    )
    errors = [codec.error(torch.zeros(1, 32), *[{"obs": frame[None]}] * 2) for frame in frames]
    assert errors[0] == errors[1] > plain.error(torch.zeros(1, 32), *[{"obs": frames[:1]}] * 2)
