import subprocess
import sys

import gymnasium as gym
import pytest
import safetensors.torch

import dreamray
from dreamray.agents.agent import Agent

from helpers import agent_bytes, random_agent, train_tiny


@pytest.mark.parametrize(("env_id", "repeat"), [("CartPole-v1", 1), ("Pendulum-v1", 3)])
def test_the_loaded_agent_earns_what_evaluation_reports(tmp_path, env_id, repeat):
    run = train_tiny(env_id, tmp_path, "rounds=1", f"env.action_repeat={repeat}")
    agent, env, total = dreamray.load(run), gym.make(env_id, max_episode_steps=40), 0.0
    for number in range(run.result.episodes):
        obs, _ = env.reset(seed=run.result.evaluation_seed + number)
        agent.reset()
        over = False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(agent.act(obs))
            total, over = total + reward, terminated or truncated
    assert total / run.result.episodes == pytest.approx(run.result.return_mean, rel=1e-4)


def test_loading_and_acting_import_no_ray(cartpole_run):
    script = "import sys, dreamray; dreamray.load(sys.argv[1]).act([0, 0, 0, 0]); assert 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, cartpole_run.folder], check=True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-10],
        lambda content: content[:-3] + bytes([content[-3] ^ 1]) + content[-2:],
        lambda content: content.replace(b"CartPole", b"CartPale"),
        lambda content: b"not an agent at all",
        lambda content: safetensors.torch.save({}),
    ],
)
def test_a_damaged_file_is_refused_by_name(cartpole_run, tmp_path, damage):
    path = tmp_path / "broken.safetensors"
    path.write_bytes(damage(agent_bytes(cartpole_run)))
    with pytest.raises(dreamray.InputError, match=r"broken\.safetensors is damaged"):
        dreamray.load(path)


def test_a_header_that_claims_other_sizes_is_refused(tmp_path):
    agent = random_agent()
    larger = agent.config.dynamics.model_copy(update={"hidden": 4096})
    agent.config = agent.config.model_copy(update={"dynamics": larger})
    agent.save(tmp_path / "agent.safetensors")
    with pytest.raises(dreamray.InputError, match="do not fit its header"):
        Agent.load(tmp_path)


def test_an_observation_of_the_wrong_shape_is_named(cartpole_run):
    with pytest.raises(dreamray.InputError, match="does not fit"):
        dreamray.load(cartpole_run).act([1.0, 2.0])
