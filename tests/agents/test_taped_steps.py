"""Acting, collecting and dreaming give the same numbers from a tape as without one."""

import pickle

import numpy as np
import pytest
import torch

import dreamray
from dreamray.agents.deployed import DeployedAgent
from dreamray.agents.policies import Exploring, Perceiving, taped
from dreamray.core import tape
from dreamray.core.spaces import BoxSpec, DiscreteSpec, EnvSpec
from dreamray.envs.spaces import to_space

from helpers import random_agent, vector_spec

NUMBERS = BoxSpec(shape=(2,), dtype="float32", low=(-1,), high=(1,))
SCREEN = BoxSpec(shape=(32, 32, 3), dtype="uint8", low=(0,), high=(255,))
IMAGES = EnvSpec(observation=SCREEN, action=DiscreteSpec(n=3), shapes={"obs": (32, 32, 3)})
AGENTS = {
    "lstm": {"spec": vector_spec(), "dynamics": {"expectation": 0.5, "features": "zhc"}},
    "vae": {"spec": IMAGES, "codec": {"frames": 2}, "dynamics": {"hidden": 128}},
    "keypoints": {"spec": IMAGES, "dynamics": {"kind": "rssm"}, "controller": {"kind": "a2c"}},
    "mlp": {"spec": vector_spec(action=NUMBERS), "dynamics": {"kind": "mlp"}, "controller": {"kind": "a2c"}},
    "machine": {"spec": vector_spec(action=NUMBERS), "dynamics": {"kind": "world_machine"}},
}


@pytest.fixture(params=AGENTS)
def agent(request):
    return random_agent(**AGENTS[request.param])


@pytest.fixture
def check(monkeypatch):
    def check(play):
        tapes, record = [], tape.record
        monkeypatch.setattr(tape, "record", lambda *given: tapes.append(record(*given)) or tapes[-1])
        expected = play()
        assert not tapes
        monkeypatch.setattr(tape, "CALLS_BEFORE_RECORDING", 2)
        np.testing.assert_equal(play(), expected)
        assert tapes and all(tapes)

    return check


def draws(spec, count):
    space = to_space(spec)
    space.seed(0)
    return [space.sample() for _ in range(count)]


def test_acting_over_resets_and_lost_frames(agent, check):
    def play():
        deployed, found = DeployedAgent(agent), []
        for step, obs in enumerate(draws(agent.config.spec.observation, 24)):
            if step % 6 == 0:
                deployed.reset()
            action = deployed.act(None if step % 6 == 4 else obs)
            found.append([action, {key: value.numpy().copy() for key, value in deployed._memory.items()}])
        return found

    check(play)


def test_exploring(agent, check):
    @torch.inference_mode()
    def play():
        own = Perceiving(agent, agent.controller.policy(agent.dynamics, explore=True))
        policy, found = taped(Exploring(agent.config, own, 0.3, 0.5), agent), []
        memory = policy.initial(3)
        for step, obs in enumerate(torch.tensor(np.array(draws(agent.config.spec.observation, 30))).split(3)):
            action, memory = policy.act({"obs.obs": obs, "rng_key": torch.tensor([0, 100, 200]) + step}, memory)
            found.append(action.numpy())
        return found

    check(play)


def test_dreaming(agent, check, tmp_path):
    agent.save(tmp_path / "agent.safetensors")

    def play():
        env, found = dreamray.make_dream(tmp_path), []
        env.reset(seed=0)
        for action in draws(agent.config.spec.action, 30):
            found.append(step := env.step(action))
            if step[2] or step[3]:
                env.reset()
        return found

    check(play)


def test_a_pickled_agent_goes_on_as_the_original_does(monkeypatch):
    monkeypatch.setattr(tape, "CALLS_BEFORE_RECORDING", 2)
    agent = random_agent(**AGENTS["mlp"])
    original, observations = DeployedAgent(agent), draws(agent.config.spec.observation, 12)
    for obs in observations[:6]:
        original.act(obs)
    copy = pickle.loads(pickle.dumps(original))
    np.testing.assert_equal(list(map(copy.act, observations[6:])), list(map(original.act, observations[6:])))
