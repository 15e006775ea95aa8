import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import dreamray.envs.builtin  # noqa: F401


def play(env, act, seed=0):
    (obs, info), rewards, over = env.reset(seed=seed), [], False
    goal = info["goal"]
    while not over:
        obs, reward, terminated, over, info = env.step(act(info["position"], len(rewards)))
        assert not terminated
        rewards.append(reward)
    return rewards, info["is_success"], np.abs(obs.astype(int) - goal).mean()


@pytest.mark.filterwarnings("ignore:.*normalized space")
@pytest.mark.parametrize(("name", "steps"), [("Plane", 40), ("PixelPendulum", 100)])
def test_they_pass_gymnasium_s_checker_and_doing_nothing_never_pays(name, steps):
    env = gym.make(f"dreamray/{name}-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    assert play(env, lambda *_: np.zeros(env.action_space.shape))[:2] == ([0] * steps, False)
    starts = np.array([env.reset(seed=seed, options={"anywhere": True})[1]["position"] for seed in range(200)])
    assert (np.ptp(starts, axis=0) > (34 if name == "Plane" else 6)).all()


def test_the_plane_s_goal_must_be_stayed_in():
    env = gym.make("dreamray/Plane-v0")
    rewards, success, unlike_goal = play(env, lambda position, _: env.unwrapped.goal - position)
    assert 29 <= sum(rewards) <= 32 and success and not unlike_goal
    rewards, success, _ = play(env, lambda position, step: env.unwrapped.goal - position - 3 * (step == 20))
    assert rewards[-1] == 1 and not success


def test_a_move_into_an_obstacle_is_refused():
    env = gym.make("dreamray/Plane-v0").unwrapped
    env.reset(seed=0)
    env.state = np.array([17.5, 5.5])
    assert env.step(np.array([2, 0]))[-1]["position"].tolist() == [17.5, 5.5]
    assert env.step(np.array([1, 0]))[-1]["position"].tolist() == [18.5, 5.5]


def test_the_pendulum_keeps_its_energy_and_can_be_lifted():
    env = gym.make("dreamray/PixelPendulum-v0")
    states = [env.reset(seed=0)[1]["position"]] + [env.step(np.zeros(1))[-1]["position"] for _ in range(100)]
    angle, speed = np.array(states).T
    assert np.ptp(speed) > 1 and np.ptp(0.1 * 0.5**2 / 6 * speed**2 + 0.1 * 9.81 * 0.5 * np.cos(angle)) < 1e-5
    rewards, success, unlike_goal = play(env, lambda state, _: np.array([3 * state[0] + 0.25 * state[1]]))
    assert sum(rewards) > 80 and success and unlike_goal < 1
