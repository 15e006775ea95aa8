"""What a CUDA graph needs of a step, checked with no GPU. `test_cuda.py` runs the real thing."""

from functools import partial

import numpy as np
import pytest
import torch

from dreamray.agents import rollout as rollouts
from dreamray.agents.agent import Agent
from dreamray.agents.base import Cycle
from dreamray.agents.network import Population
from dreamray.agents.workers import Payload
from dreamray.core import devices
from dreamray.core.episode import Episode
from dreamray.core.seeds import first_rng_key, uniform
from dreamray.core.spaces import BoxSpec, DiscreteSpec
from dreamray.data.replay import Replay
from dreamray.envs.dream import Dream

from helpers import random_agent, vector_spec

KINDS = ["mdn_rnn", "world_machine"]


def test_torch_draws_the_noise_that_numpy_does():
    rng_key = first_rng_key(range(100))
    assert torch.equal(uniform(torch.from_numpy(rng_key), 37), torch.from_numpy(uniform(rng_key, 37)))


@pytest.mark.parametrize("kind", KINDS)
@torch.inference_mode()
def test_stepping_in_place_keeps_every_address_and_gives_the_same_returns(kind, monkeypatch):
    agent = random_agent(dynamics={"kind": kind})
    agent.dynamics.outcome_output.bias[1] = -1.5
    weights, seeds = torch.randn(3, len(agent.controller.weights)), [1, 2, 3, 4] * 3
    expected = rollouts.rollout(agent.dream(), Population(agent.controller, agent.dynamics, weights), seeds)
    rows = rollouts._Rows(agent.dream(), Population(agent.controller, agent.dynamics, weights), seeds)

    def addresses():
        return [each.data_ptr() for each in (*rows.state.values(), *rows.memory.values(), rows.returns, rows.survival)]

    before = addresses()
    monkeypatch.setattr(rollouts, "run_and_record", lambda work: work() or work)
    assert rollouts._replay(rows) == expected.steps and addresses() == before
    torch.testing.assert_close(rows.returns, expected.returns, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
@torch.inference_mode()
def test_a_step_reads_no_value_and_makes_no_tensor_on_the_cpu(kind):
    # Tensors of the meta device have no values, and do not mix with the CPU's.
    agent = random_agent(dynamics={"kind": kind, "features": "zhc"}).to("meta")
    agent.first_codes = agent.first_codes.to("meta")
    dream = Dream(agent.dynamics, agent.dynamics.start(agent.first_codes), horizon=9, temperature=1.0)
    rows = rollouts._Rows(
        dream, Population(agent.controller, agent.dynamics, torch.randn(2, len(agent.controller.weights))), range(4)
    )
    rows.advance()
    assert all(value.is_meta for value in (*rows.state.values(), rows.returns))


def actor_critic(action):
    """A trainer within a cycle on made-up steps."""
    agent = random_agent(vector_spec(3, action), dynamics={"kind": "mlp"}, controller={"kind": "actor_critic"})
    rng, replay = np.random.default_rng(0), Replay()
    actions = rng.random((50, action.size), np.float32)
    replay.add([Episode({}, actions, actions[:, 0], "truncated")], [{"mean": rng.random((51, 3), np.float32)}])
    trainer = agent.controller.trainer(agent, None)
    trainer.begin(Cycle(Payload(agent), replay, 0))
    return trainer


ACTIONS = [DiscreteSpec(n=3), BoxSpec(shape=(2,), dtype="float32", low=(-1,), high=(1,))]


@pytest.mark.parametrize("action", ACTIONS, ids=["choice", "numbers"])
def test_the_actor_critics_replayed_steps_equal_its_plain_ones(action, monkeypatch):
    plain = actor_critic(action)
    plain.update()
    monkeypatch.setattr(devices, "has_graphs", lambda tensor: True)
    monkeypatch.setattr(devices, "run_and_record", lambda work: work() or work)
    replayed = actor_critic(action)
    replayed.update()
    torch.testing.assert_close(replayed.agent.controller.state_dict(), plain.agent.controller.state_dict())


@pytest.mark.parametrize("action", ACTIONS, ids=["choice", "numbers"])
@torch.no_grad()
def test_the_actor_critics_steps_read_no_value_and_make_no_tensor_on_the_cpu(action):
    on_the_cpu = actor_critic(action)
    agent = Agent.restore(on_the_cpu.agent.config, on_the_cpu.agent.tensors()).to("meta")
    agent.first_codes = agent.first_codes.to("meta")
    trainer = agent.controller.trainer(agent, None)
    trainer._cycle, trainer._dream = on_the_cpu._cycle, Dream(agent.dynamics, {}, horizon=9, temperature=1.0)
    trainer._keys, trainer._rng = ["z"], None
    blank = partial(torch.empty, device="meta")
    _, *experience = trainer._actor_gradients(blank(()), blank(8, 5, 4), blank(8, 3))
    real = trainer._real(8, np.random.default_rng(0))
    assert all(value.is_meta for value in (*experience, *real, *trainer._critic_gradients(*experience[:3])))
