"""The default model and controller on vectors, and the planner that shares them."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import dreamray
from dreamray.agents.agent import Agent
from dreamray.core.episode import Batch
from dreamray.core.spaces import BoxSpec
from dreamray.training.folder import RunFolder

from helpers import BARELY, FREQUENT, SWITCHBOARD, random_agent, toy, train_tiny, vector_spec

BOX = BoxSpec(shape=(2,), dtype="float32", low=(-1,), high=(1,))
ALONE = {"quiet": True, "workers": 0, "device": "cpu", "report": False}


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    return dreamray.train("Pendulum-v1", "budget.real_steps=3000", out=tmp_path_factory.mktemp("pendulum"), **ALONE)


def test_a_pendulum_is_swung_up_by_its_id_alone(pendulum):
    assert dreamray.evaluate(pendulum, 32, quiet=True).return_mean > -220 and pendulum.result.real_steps <= 3000
    assert Agent.load(pendulum).config.codec.frames == 1


def test_a_trained_agent_can_plan(pendulum, cartpole_run):
    planned, plain = (dreamray.evaluate(pendulum, 8, plan=plan, quiet=True).return_mean for plan in (True, False))
    assert planned != plain and planned > plain - 30
    with pytest.raises(dreamray.InputError, match="needs a critic"):
        dreamray.load(cartpole_run, plan=True)


def test_planning_mends_a_poor_actor(pendulum, tmp_path):
    agent = Agent.load(pendulum)
    agent.network.weights.zero_()
    agent.save(tmp_path / "idle.safetensors")
    planned, idle = (dreamray.evaluate(tmp_path / "idle.safetensors", 8, plan=p, quiet=True) for p in (True, False))
    assert planned.return_mean > idle.return_mean + 200


@pytest.mark.slow
def test_a_cart_whose_speeds_are_hidden_is_balanced_from_several_frames(tmp_path):
    def positions_only():
        space = gym.spaces.Box(-5, 5, (2,))
        return gym.wrappers.TransformObservation(
            gym.make("CartPole-v1", max_episode_steps=150), lambda obs: obs[::2], space
        )

    run = dreamray.train(positions_only, "budget.real_steps=3000", out=tmp_path, **ALONE)
    assert Agent.load(run).config.codec.frames == 4
    assert dreamray.evaluate(run, 10, env=positions_only, quiet=True).return_mean > 130


def test_actions_of_several_parts_are_learned(tmp_path):
    words = ["rounds=1", "dynamics.updates=100", "controller.updates=300", "controller.learning_rate=0.01"]
    run = train_tiny(toy("Switchboard"), tmp_path, "controller.kind=actor_critic", *SWITCHBOARD, *words)
    assert run.result.return_mean > 2.7


@torch.no_grad()
def test_a_dream_that_takes_the_real_action_is_the_real_step():
    dynamics = random_agent(vector_spec(3, BOX), dynamics={"kind": "mlp"}).dynamics
    dynamics.can_terminate.zero_()
    z, following, action, reward = torch.randn(9, 3) / 2, torch.randn(9, 3) / 2, torch.rand(9, 2), torch.rand(9) - 0.5
    yes = torch.ones(9, 1, dtype=torch.bool)
    real = Batch({"mean": torch.stack([z, following], 1)}, action[:, None], reward[:, None], ~yes, yes, yes, None)
    error = dynamics.errors(real)[:, 0]
    (same, step), (other, _) = (
        dynamics.imagine_beside({"z": z}, a, dynamics.forecast({"z": z}, a), error, 1.0) for a in (action, -action)
    )
    dreamed_reward = dynamics.outcomes_beside({"z": z}, action, step, error, 1.0)[0]
    torch.testing.assert_close((same["z"], dreamed_reward), (following, reward))
    assert not torch.allclose(other["z"], following, atol=1e-3)


@torch.no_grad()
def test_the_deployed_controller_is_the_actor_without_its_noise():
    agent = random_agent(vector_spec(3, BOX), dynamics={"kind": "mlp"}, controller={"kind": "actor_critic"})
    trainer, state = agent.controller.trainer(agent, None), {"z": 2 * torch.randn(50, 3) + 1}
    agent.controller.critic.standardise.calibrate(state["z"])
    trainer._actor.weights[-1] *= 100
    trainer._deploy()
    policy = agent.controller.policy(agent.dynamics)
    deployed = policy.act(state, policy.initial(50))[0]
    torch.testing.assert_close(deployed, trainer._outputs(state)[:, :2].tanh(), atol=1e-4, rtol=0)


@torch.no_grad()
def test_rescaling_the_critic_keeps_its_values():
    agent = random_agent(vector_spec(3, BOX), dynamics={"kind": "mlp"}, controller={"kind": "actor_critic"})
    critic, state, action, values = agent.controller.critic, {"z": torch.randn(5, 3)}, torch.rand(5, 2), []
    for returns in (torch.randn(99), 100 + 30 * torch.randn(99)):
        critic.rescale(returns, 0.1)
        values.append(critic(agent.dynamics, state, action))
    torch.testing.assert_close(*values, atol=1e-4, rtol=0)


def test_a_round_updates_several_times_and_its_scoring_episodes_train_too(tmp_path):
    run = train_tiny("Pendulum-v1", tmp_path, *BARELY, *FREQUENT, "rounds=2", "collect.later_steps=120")
    progress = RunFolder(run.folder).read_checkpoint()[0]
    # Each round plays three episodes of 40 steps, one at a time, and the first also has the random ones.
    assert (
        progress.cycles == 7
        and progress.learned_steps == run.result.real_steps - 40 * run.result.rounds[-1].selection.episodes
    )
    assert np.isfinite(run.result.dream_return)
