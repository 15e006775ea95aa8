"""What a CUDA graph needs of a dream's step, checked with no GPU. `test_cuda.py` runs the real thing."""

import pytest
import torch

from dreamray.agents import rollout as rollouts
from dreamray.agents.network import Population
from dreamray.core.seeds import first_rng_key, uniform
from dreamray.envs.dream import Dream

from helpers import random_agent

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
