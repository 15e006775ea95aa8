"""On a real GPU, and with no Ray."""

import errno
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import dreamray
from dreamray.agents.network import Population
from dreamray.agents.rollout import rollout
from dreamray.core.seeds import first_rng_key, uniform
from dreamray.core.spaces import BoxSpec, DiscreteSpec
from dreamray.training import checkpoint
from dreamray.training.folder import RunFolder

from helpers import BEACON, TINY, TINY_ENCODER, agent_bytes, random_agent, toy, train_tiny, vector_spec

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no CUDA GPU")

PEDALS = BoxSpec(shape=(2,), dtype="float32", low=(-1,), high=(1,))


def dream(agent, weights, seeds, sample_endings=False, **options):
    return rollout(
        agent.dream(sample_endings=sample_endings),
        Population(agent.controller, agent.dynamics, weights),
        seeds,
        **options,
    )


def stop_at_checkpoints(monkeypatch, stops):
    write, writes = RunFolder.write_checkpoint, itertools.count(1)

    def write_then_stop(folder, progress, tensors):
        write(folder, progress, tensors)
        if stops(next(writes), tensors):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(RunFolder, "write_checkpoint", write_then_stop)


def test_noise_is_the_same_as_on_the_cpu():
    rng_key = first_rng_key(range(1000))
    assert np.array_equal(uniform(torch.from_numpy(rng_key).cuda(), 37).cpu(), uniform(rng_key, 37))


@pytest.mark.parametrize("action", [DiscreteSpec(n=2), DiscreteSpec(n=4), PEDALS], ids=["2", "4", "box"])
@pytest.mark.parametrize("sample_endings", [False, True])
@pytest.mark.parametrize(
    "dynamics",
    [{"head": 0, "features": "z"}, {"joint_mixture": True, "features": "zhc"}, {"kind": "world_machine"}],
    ids=str,
)
def test_the_replayed_dream_equals_the_cpus(action, sample_endings, dynamics):
    agent = random_agent(vector_spec(3, action), dynamics=dynamics, controller={"hidden": 5})
    with torch.no_grad():
        agent.dynamics.outcome_output.bias[1] = -1.5  # rows end at different times
        agent.dynamics.change_scale.fill_(0.3)
    on_gpu = agent.on("cuda")
    for candidates in (3, 5):  # the second graph reuses the first one's memory
        workload = torch.randn(candidates, len(agent.controller.weights)), [1, 2, 3, 4] * candidates, sample_endings
        expected = dream(agent, *workload)
        for graph in (True, False):
            returns, steps = dream(on_gpu, *workload, cuda_graph=graph)
            np.testing.assert_allclose(returns, expected.returns, atol=2e-3)
            assert steps == expected.steps


def test_bf16_keeps_returns_and_the_ranking():
    agent = random_agent(vector_spec(16, PEDALS), dynamics={"hidden": 128, "head": 0})
    agent.dynamics.change_scale.fill_(0.3)
    with torch.no_grad():
        agent.dynamics.lstm.weight_ih_l0[:, 16:] *= 8
    on_gpu, weights, fitness = agent.on("cuda"), 0.5 * torch.randn(12, len(agent.controller.weights)), {}
    for on_gpu.dynamics.precision in ("fp32", "bf16"):
        fitness[on_gpu.dynamics.precision] = dream(on_gpu, weights, [0, 1] * 12).returns.view(12, 2).mean(1)
    assert 0 < (fitness["bf16"] - fitness["fp32"]).abs().max() < 0.1 * fitness["fp32"].std()


def test_dreaming_again_and_again_takes_no_more_memory():
    agent, reserved = random_agent().on("cuda"), []
    for _ in range(40):
        dream(agent, torch.randn(8, len(agent.controller.weights)), range(4096))
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] == reserved[9]


def test_auto_solves_cartpole_on_the_gpu(tmp_path):
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    assert dreamray.train("cartpole", out=tmp_path, workers=0, quiet=True).result.return_mean >= 475
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > before


@pytest.mark.parametrize("kind", ["mdn_rnn", "world_machine"])
def test_pixels_are_learned_in_mixed_precision(tmp_path, kind):
    mixed = ["codec.mixed_precision=true", "dynamics.mixed_precision=true", f"dynamics.kind={kind}"]
    assert train_tiny(toy("Beacon"), tmp_path, *BEACON, *mixed, device="cuda").result.return_mean > 9.5


@pytest.mark.parametrize("kind", ["rssm", "rssm_machine"])
def test_a_state_space_model_is_fitted_on_the_gpu(tmp_path, kind):
    words = [f"dynamics.kind={kind}", "budget.real_steps=3000", "rounds=2", "evaluation.episodes=20", "report=false"]
    assert dreamray.train(toy("Beacon"), *words, out=tmp_path, workers=0, device="cuda").result.return_mean > 9.5


def test_the_default_on_vectors_learns_on_the_gpu(tmp_path):
    run = dreamray.train("Pendulum-v1", "budget.real_steps=4000", out=tmp_path, workers=0, device="cuda", quiet=True)
    assert dreamray.evaluate(run, 32, quiet=True).return_mean > -250


def test_ppo_learns_on_the_gpu(tmp_path):
    run = dreamray.train("pendulum", out=tmp_path, workers=0, device="cuda", quiet=True, rounds=3)
    assert run.result.return_mean > -250


def test_a_run_that_keeps_being_stopped_ends_with_the_same_agent(tmp_path, monkeypatch):
    unbroken = train_tiny(toy("Beacon"), tmp_path / "unbroken", device="cuda")
    stop_at_checkpoints(monkeypatch, lambda count, tensors: count % 3 == 0)
    for stops in range(100):  # noqa: B007
        try:
            broken = train_tiny(toy("Beacon"), tmp_path / "broken", device="cuda")
            break
        except dreamray.RunError as error:
            assert "No space left" in str(error)
    assert stops > 5 and agent_bytes(broken) == agent_bytes(unbroken)


def test_a_run_stopped_in_a_fit_resumes_and_plays_with_no_gpu(tmp_path, monkeypatch):
    stop_at_checkpoints(monkeypatch, lambda count, tensors: "trainers.codec.optimiser.0.mean" in tensors)
    with pytest.raises(dreamray.RunError, match="No space left"):
        train_tiny(toy("Beacon"), tmp_path, *BEACON, device="cuda")
    script = f"""
import dreamray, torch
assert not torch.cuda.is_available()
run = dreamray.train({toy("Beacon")!r}, *{TINY + TINY_ENCODER + BEACON}, out={str(tmp_path)!r})
assert dreamray.evaluate(run, 20).return_mean > 9.5
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)


def test_the_cpu_device_leaves_the_gpu_untouched(tmp_path):
    script = f"""
import dreamray, torch
dreamray.train({toy("Beacon")!r}, *{TINY + TINY_ENCODER}, out={str(tmp_path)!r}, device="cpu")
assert not torch.cuda.is_initialized()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
