import numpy as np
import pytest
import torch

from dreamray.agents import starts
from dreamray.core.episode import Episode
from dreamray.training.codes import replay_of

from helpers import random_agent


def coded(lengths):
    rng = np.random.default_rng(0)
    draw = lambda rows: rng.standard_normal((rows, 3), np.float32)  # noqa: E731
    return [Episode({"obs": draw(n + 1)}, draw(n), np.zeros(n, np.float32), "truncated") for n in lengths]


def test_a_replayed_state_is_that_of_following_the_episode(monkeypatch):
    monkeypatch.setattr(starts, "_ROWS_AT_ONCE", 3)
    dynamics, episodes = random_agent(dynamics={"window": 4}).dynamics, coded([1, 7, 19])
    positions = np.random.default_rng(0).permutation([(n, t) for n, e in enumerate(episodes) for t in range(len(e))])
    states = starts.replayed_states(dynamics, replay_of(random_agent(), episodes), positions)
    for row, (number, step) in enumerate(positions):
        codes, actions = (torch.from_numpy(a)[:, None] for a in (episodes[number].obs["obs"], episodes[number].action))
        first = max(0, step - 4 - step % 4)
        state = dynamics.start(codes[first])
        for t in range(first, step):
            state = dynamics.observe(state, actions[t], codes[t + 1])
        torch.testing.assert_close({key: value[row : row + 1] for key, value in states.items()}, state)


@pytest.mark.parametrize("most", [10, 40, 500])
def test_the_last_steps_of_an_episode_are_as_likely_as_any(most):
    episodes, counts = np.array([1, 9, 33, 50]), np.zeros((4, 50))
    for seed in range(600):
        np.add.at(counts, tuple(starts._positions(episodes, most, 8, np.random.default_rng(seed)).T), 1)
    exists = np.arange(50) < np.array([[1], [9], [33], [50]])
    assert not counts[~exists].any()
    assert counts[exists].min() / counts[exists].mean() > 0.5 and counts[exists].max() / counts[exists].mean() < 1.7
