import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dreamray
from dreamray.agents.network import Population
from dreamray.agents.ppo import PpoNetwork, RolloutBuffer, advantages
from dreamray.agents.rollout import MIN_SURVIVAL, rollout
from dreamray.core.spaces import BoxSpec, DiscreteSpec, MultiBinarySpec, TupleSpec

from helpers import random_agent, toy, train_tiny, vector_spec

ACTIONS = [DiscreteSpec(n=2), DiscreteSpec(n=4), BoxSpec(shape=(2,), dtype="float32", low=(-1,), high=(1,))]
ACTIONS.append(TupleSpec(parts=(ACTIONS[2], MultiBinarySpec(shape=(2,)), ACTIONS[1])))
KIND = "controller.kind=ppo"


def agent_and_network(action):
    agent = random_agent(vector_spec(3, action), controller={"kind": "ppo", "layers": [6, 5]})
    agent.controller.weights.zero_()
    agent.controller.calibrate(3 * torch.randn(9, agent.dynamics.feature_size) + 1)
    agent.controller.weights.normal_()
    network = PpoNetwork(agent, agent.config.controller)
    for ours, stored in zip(network.actor_layers(), agent.controller.unflatten(), strict=True):
        torch._foreach_copy_(ours, stored)
    return agent, network


@given(st.integers(0, 1000), st.integers(1, 6), st.sampled_from([0.0, 0.9, 1.0]))
def test_advantages_equal_their_definition(seed, steps, decay):
    torch.manual_seed(seed)
    rewards, carries, values = torch.randn(steps, 3), torch.rand(steps, 3), torch.randn(steps + 1, 3)
    lengths = torch.randint(1, steps + 1, (3,))
    result = advantages(rewards, carries, values, torch.arange(steps)[:, None] < lengths, decay)
    for row, length in enumerate(lengths.tolist()):
        errors = (rewards + carries * values[1:] - values[:-1])[:, row]
        for t in range(length):
            plain = sum(errors[u] * (decay * carries[t:u, row]).prod() for u in range(t, length))
            assert float(result[t, row]) == pytest.approx(float(plain), abs=1e-4)


@pytest.mark.parametrize("action", ACTIONS)
def test_the_deployed_controller_is_the_actor_without_its_noise(action):
    agent, network = agent_and_network(action)
    torch.testing.assert_close(agent.controller.flatten(network.actor_layers()), agent.controller.weights)
    state = {key: torch.randn_like(value) for key, value in agent.dynamics.start(torch.zeros(50, 3)).items()}
    outputs = network.actor(agent.controller.standardise(agent.dynamics.features(state))).detach()
    policy = Population(agent.controller, agent.dynamics)
    deployed, _ = policy.act(state, policy.initial(50))
    torch.testing.assert_close(deployed, network.draw(outputs, 0).clamp(-1, 1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("action", ACTIONS)
def test_draws_follow_the_chances_that_updates_assume(action):
    _, network = agent_and_network(action)
    outputs = torch.randn(1, action.size).expand(20_000, -1).clone().requires_grad_()
    draws = network.draw(outputs, network.shape_noise(torch.rand(outputs.shape).clamp(min=1e-6))).detach()
    network.log_prob_and_entropy(outputs, draws)[0].mean().backward()
    # The expected score is zero only under the distribution that was drawn from.
    assert outputs.grad.sum(0).abs().max() < 0.05
    assert network.log_std.grad is None or network.log_std.grad.abs().max() < 0.05


def test_records_stay_with_their_rows_when_others_are_dropped():
    agent, network = agent_and_network(ACTIONS[1])
    with torch.no_grad():
        agent.dynamics.outcome_output.bias[1] = -1.0
        agent.dynamics.outcome_output.weight[1] *= 8

    def rehearsed(seeds):
        buffer = RolloutBuffer(agent, agent.dream(), network, len(seeds))
        return buffer, rollout(buffer, buffer, seeds).steps

    together, lengths = rehearsed(range(12))[0], set()
    for row in range(12):
        alone, length = rehearsed([row])
        lengths.add(length)
        assert length == 20 or (1 - alone.p_end[:length]).prod() < MIN_SURVIVAL
        for name, steps in {"inputs": length + 1, "draws": length, "rewards": length, "p_end": length}.items():
            ours, plain = getattr(together, name)[:steps, row], getattr(alone, name)[:steps, 0]
            torch.testing.assert_close(ours, plain, atol=1e-3, rtol=0)
    assert len(lengths) > 3


def test_it_learns_discrete_actions_that_pay_only_later(tmp_path):
    settings = ["dynamics.updates=500", "dynamics.head=32", "dynamics.batch=32", "dynamics.learning_rate=0.01"]
    settings += [
        "controller.iterations=30",
        "controller.rows=64",
        "controller.learning_rate=0.02",
        "collect.steps=1500",
    ]
    settings += ["dynamics.hidden=16"]
    assert (
        train_tiny(toy("Cue"), tmp_path, KIND, *settings, "rounds=1", "evaluation.episodes=30").result.return_mean == 1
    )


@pytest.mark.slow
def test_it_swings_a_pendulum_up_from_few_real_steps(tmp_path):
    settings = {"budget": {"real_steps": 1750}, "evaluation": {"episodes": 32}, "rounds": 4}
    result = dreamray.train("pendulum", out=tmp_path, quiet=True, workers=0, device="cpu", **settings).result
    assert result.return_mean > -300 and result.real_steps <= 1750


def test_it_refuses_the_real_arena(tmp_path):
    with pytest.raises(dreamray.InputError, match="has no real arena"):
        train_tiny(toy("Counting"), tmp_path / "b", KIND, "controller.arena=real")


def test_a_warm_start_keeps_what_the_controller_does():
    agent, _ = agent_and_network(ACTIONS[2])
    features = torch.randn(5, agent.dynamics.feature_size)
    before = agent.controller.standardise(features)
    agent.controller.calibrate(40 * features + 7)
    assert torch.equal(agent.controller.standardise(features), before)
