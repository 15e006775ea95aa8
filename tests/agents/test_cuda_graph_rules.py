"""What a CUDA graph needs of a dream's step, checked with no GPU. `test_cuda.py` runs the real thing."""

import pytest
import torch

from dreamray.agents import rollout as rollouts
from dreamray.agents.policies import Population
from dreamray.core.seeds import first_luck, uniform
from dreamray.envs.dream import Dream

from helpers import random_bundle

KINDS = ["mdn_rnn", "world_machine"]


def test_torch_draws_the_noise_that_numpy_does():
    luck = first_luck(range(100))
    assert torch.equal(uniform(torch.from_numpy(luck), 37), torch.from_numpy(uniform(luck, 37)))


@pytest.mark.parametrize("kind", KINDS)
@torch.inference_mode()
def test_stepping_in_place_keeps_every_address_and_gives_the_same_returns(kind, monkeypatch):
    bundle = random_bundle(dynamics={"kind": kind})
    bundle.dynamics.outcome_output.bias[1] = -1.5
    weights, seeds = torch.randn(3, len(bundle.controller.weights)), [1, 2, 3, 4] * 3
    expected = rollouts.rollout(bundle.dream(), Population(bundle, weights), seeds)
    rows = rollouts._Rows(bundle.dream(), Population(bundle, weights), seeds)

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
    bundle = random_bundle(dynamics={"kind": kind, "features": "zhc", "stray_ending": 0.1}).to("meta")
    bundle.first_codes = bundle.first_codes.to("meta")
    dream = Dream(bundle.dynamics, bundle.dynamics.start(bundle.first_codes), horizon=9, temperature=1.0)
    rows = rollouts._Rows(dream, Population(bundle, torch.randn(2, len(bundle.controller.weights))), range(4))
    rows.advance()
    assert all(value.is_meta for value in (*rows.state.values(), rows.returns))
