"""Every dynamics model with every controller in every arena trains and acts, or is refused before a real step."""

import itertools

import gymnasium as gym
import pytest

import dreamray
from dreamray.agents.config import CONTROLLERS
from dreamray.models.config import DYNAMICS
from dreamray.platform.session import ray_session

from helpers import BARELY, train_tiny

# With Box actions, and with discrete ones.
ENVS = ["Pendulum-v1", "CartPole-v1"]
QUICK = {
    "rllib": {"steps": 16, "envs": 2, "options": {"train_batch_size_per_learner": 16, "minibatch_size": 16}},
    "ilqr": {"horizon": 2, "plans": 1, "iterations": 1},
    "mppi": {"plans": 4},
}


@pytest.fixture(scope="module", autouse=True)
def _one_ray():
    """RLlib needs one even with no workers."""
    with ray_session(cpus=2, address=None):
        yield


def reason_to_refuse(env, dynamics, controller, arena):
    if arena == "real" and controller not in ("cma", "rllib"):
        return "has no real arena.*use cma or rllib"
    if (controller, env) == ("ilqr", "CartPole-v1"):
        return "follows slopes"
    if dynamics in ("linear", "narx"):
        return "is for logs of plain numbers"
    return "needs dynamics.kind=linear" if controller == "bptt" else None


def case(env, dynamics, controller, arena):
    """The quick tests try the dearest kinds on one env only."""
    is_dear = controller == "rllib" or dynamics.startswith("rssm")
    is_second = env == ENVS[dynamics in ("rssm", "mdn_rnn")]
    return pytest.param(env, dynamics, controller, arena, marks=[pytest.mark.slow] * (is_dear and is_second))


@pytest.mark.parametrize(
    ("env_id", "dynamics", "controller", "arena"),
    list(itertools.starmap(case, itertools.product(ENVS, DYNAMICS.names, CONTROLLERS.names, ["dream", "real"]))),
)
def test_a_combination_works_or_is_refused_at_once(tmp_path, env_id, dynamics, controller, arena):
    words = [*BARELY, "env.max_steps=8", f"dynamics.kind={dynamics}"]
    settings = {"controller": {"kind": controller, "arena": arena, **QUICK.get(controller, {})}}
    if reason := reason_to_refuse(env_id, dynamics, controller, arena):
        with pytest.raises(dreamray.InputError, match=reason):
            train_tiny(env_id, tmp_path / "run", *words, **settings)
        assert not (tmp_path / "run").exists()
        return
    run, env = train_tiny(env_id, tmp_path / "run", *words, **settings), gym.make(env_id)
    assert (run.result.dream_steps > 0) == (arena == "dream" and controller != "ilqr")
    agent, total = dreamray.load(run), 0.0
    for episode in range(run.result.episodes):
        agent.reset()
        obs = env.reset(seed=run.result.evaluation_seed + episode)[0]
        for _ in range(8):
            obs, reward, terminated, _, _ = env.step(agent.act(obs))
            total += reward
            if terminated:
                break
    assert total / run.result.episodes == pytest.approx(run.result.return_mean, rel=1e-3)
