import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dreamray
from dreamray.agents.agent import Agent
from dreamray.data.sampler import Sampler
from dreamray.data.stacking import stacked
from dreamray.data.store import EpisodeStore
from dreamray.training.stuck import stuck_share

from helpers import BARELY, TINY, random_agent, toy, train_tiny
from toy_envs import Puck

PLANNING = ["dynamics.kind=e2c", "controller.kind=ilqr", "rounds=1", "controller.horizon=8", "codec.frames=2"]
MANY_STARTS = ["collect.steps=1500", "collect.episode_steps=12", "collect.reset_options.anywhere=true", "env.batch=32"]


@pytest.fixture(scope="module")
def puck_run(tmp_path_factory):
    fitting = ["dynamics.updates=300", "dynamics.learning_rate=0.01", "env.kwargs.goal=[2.0]", "codec.differences=true"]
    return train_tiny(toy("Puck"), tmp_path_factory.mktemp("puck"), *PLANNING, *MANY_STARTS, *fitting)


def test_it_reaches_the_env_s_goal_with_no_reward(puck_run):
    assert json.loads((puck_run.folder / "result.json").read_text())["success_rate"] == 1
    assert dreamray.evaluate(puck_run, 2, quiet=True).success_rate == 1


@pytest.mark.parametrize(("goal", "end"), [(None, 2), ([-3.0], -3)])
def test_the_saved_agent_plans_to_its_own_goal_or_a_new_one(puck_run, goal, end):
    agent, env = dreamray.load(puck_run), Puck()
    agent.reset(goal=[1.0])
    agent.reset(goal=goal)
    obs, _ = env.reset(seed=0)
    for _ in range(80):
        obs = env.step(agent.act(obs))[0]
    assert obs[0] == pytest.approx(end, abs=0.2)


def test_only_collecting_starts_anywhere_and_is_cut(puck_run):
    *collected, last = EpisodeStore.open(puck_run.folder).episodes[:-3]
    assert {len(episode) for episode in collected} == {12} and len({e.obs["obs"][0, 0] for e in collected}) > 100
    assert len(last) == 40 and last.obs["obs"][0, 0] == 0 and puck_run.result.random_return is None
    dream = dreamray.make_dream(puck_run, observation="decoded")
    assert dream.reset(seed=0)[0] == pytest.approx(0, abs=1e-5)


def test_what_cannot_work_is_refused_with_the_reason(puck_run, cartpole_run, tmp_path):
    for source, settings, reason in [
        ("cartpole", ["controller.kind=ilqr"], "discrete actions"),
        (toy("Switchboard"), ["dynamics.kind=e2c"], "'obs' is discrete"),
        ("pendulum", ["dynamics.kind=e2c", "dynamics.loss=published"], "encoder of images"),
        (toy("Puck"), [*PLANNING, "env.kwargs.goal=[1,2,3]"], r"info\['goal'\]"),
    ]:
        with pytest.raises(dreamray.InputError, match=reason):
            train_tiny(source, tmp_path / "run", *settings)
        assert not list(tmp_path.glob("run/episodes/*"))
    with pytest.raises(dreamray.InputError, match="takes no goal"):
        dreamray.load(cartpole_run).reset(goal=np.zeros(4))
    with pytest.raises(dreamray.InputError, match="ONNX graph cannot"):
        dreamray.export_onnx(puck_run, tmp_path / "agent.onnx")


def test_with_no_goal_it_aims_for_the_best_rewarded_observation(tmp_path):
    run = train_tiny("pendulum", tmp_path, *BARELY, "controller.kind=ilqr", "controller.horizon=2", "collect.steps=400")
    agent, episodes = Agent.load(run), EpisodeStore.open(run.folder).episodes[:-2]
    best = max(episodes, key=lambda episode: episode.reward.max())
    expected = best.obs["obs"][best.reward.argmax() + 1]
    assert agent.codec.decode(agent.controller.goal[None])["obs"][0].numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("glued", [True, False])
def test_stuck_data_is_named(tmp_path, capsys, glued):
    dreamray.train(toy("Puck"), *TINY, *BARELY, env={"kwargs": {"glued": glued}}, out=tmp_path)
    assert ("100% of the data is stuck" in capsys.readouterr().err) == glued


def test_steps_whose_actions_change_only_the_reward_are_not_stuck(cartpole_run):
    store = EpisodeStore.open(cartpole_run)
    still = [replace(episode, obs={"obs": 0 * episode.obs["obs"]}) for episode in store]
    paid = [replace(episode, reward=episode.action[:, 0]) for episode in still]
    assert (stuck_share(store.view([still])), stuck_share(store.view([paid]))) == (1, 0)


@pytest.mark.slow
def test_the_pendulum_is_swung_up_from_pixels(tmp_path):
    quick = ["workers=0", "threads=1", "dynamics.updates=500", "collect.steps=6000", "evaluation.episodes=4"]
    assert dreamray.train("pixel-pendulum", *quick, out=tmp_path, quiet=True).result.return_mean > 30
    tags = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()["images"]
    assert {"latent_position/position", "real_and_dreamed/obs", "planned_path/latent"} <= set(tags)


@pytest.mark.parametrize(
    "settings",
    [
        ["dynamics.kind=e2c"],
        ["dynamics.kind=e2c", "dynamics.loss=published"],
        ["dynamics.kind=e2c", "dynamics.loss=published", "dynamics.system_noise=learned"],
        ["dynamics.joint=true", "codec.frames=3", "codec.losses.side.kind=classification"],
        ["dynamics.joint=true", "dynamics.kind=world_machine"],
    ],
    ids=" ".join,
)
def test_a_joint_fit_trains_v_and_gives_a_dream(tmp_path, settings):
    run = train_tiny(toy("Beacon"), tmp_path, *BARELY, "codec.updates=0", "dynamics.updates=100", *settings)
    fits = [line for line in map(json.loads, (tmp_path / "metrics.jsonl").open()) if line["stage"] == "dynamics"]
    assert fits[1]["reconstruction"] < fits[0]["reconstruction"]
    assert ("label_side" in fits[0]) == ("codec.frames=3" in settings)
    dream = dreamray.make_dream(run, observation="decoded")
    dream.reset(seed=0)
    assert dream.step(0)[0] in gym.spaces.Box(0, 255, (24, 32, 3), np.uint8)


@pytest.mark.parametrize("differences", [False, True])
@torch.inference_mode()
def test_acting_sees_the_stacks_that_training_does(beacon_run, differences):
    store = EpisodeStore.open(beacon_run.folder)
    agent = random_agent(store.spec, codec={"frames": 3, "differences": differences, "channels": 4})
    batch = Sampler(stacked(store, agent.codec.frames).episodes).windows(np.array([[0, 0]]), 6)
    belief, action, model = {}, None, agent.world_model()
    for step, code in enumerate(agent.codec.encode({"obs": batch.obs["obs"][0]}).mean):
        obs = {"obs": torch.tensor(store.episodes[0].obs["obs"][step : step + 1])}
        belief = model.observe(belief, action, obs) if step else model.initial(obs)
        torch.testing.assert_close(belief["z"][0], code)
        action = batch.action[:, 0]
