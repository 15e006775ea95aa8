"""The guard, with a learner whose weights are its step count and with made-up returns."""

import numpy as np
import pytest
import torch

from dreamray.agents.tasks import Played
from dreamray.training.validation import Validation

from helpers import random_agent

LUCK = np.array([-30.0, 10.0, 20.0, 0.0])


class Counter:
    total, done = 8, 0
    finished = property(lambda self: self.done >= self.total)

    def __init__(self, agent):
        self.agent = agent
        agent.network.weights = torch.zeros(1)

    def update(self):
        self.done += 1
        self.agent.network.weights.fill_(self.done)
        return {}

    def refresh(self):
        pass


@pytest.fixture
def guarded(monkeypatch):
    def run(real, dream, checks=4, temperature="auto"):
        """`real` maps a step to its returns, and `dream` a step and a temperature to one."""
        agent = random_agent(dream={"temperature": temperature})

        def dreamed(self, weights, temperature=None):
            return np.full(8, dream(int(weights), temperature or agent.temperature))

        monkeypatch.setattr(Validation, "_dream", dreamed)
        validation = Validation(Counter(agent), lambda weights: Played(real[int(weights)] + LUCK, 7), checks)
        while not validation.finished:
            validation.update()
        return validation, agent.temperature

    return run


def test_training_stops_at_the_best_checkpoint_when_only_the_dream_improves(guarded):
    validation, _ = guarded({2: 100, 4: 200, 6: 120}, lambda step, _: 50 * step)
    assert (validation.drifted, validation.done, int(validation.weights), validation.real_steps) == (True, 6, 4, 21)


def test_training_goes_on_through_a_dip_that_the_dream_shares(guarded):
    returns = {2: 100, 4: 50, 6: 300, 8: 200}
    validation, _ = guarded(returns, lambda step, _: returns[step])
    assert (validation.drifted, validation.done, int(validation.weights)) == (False, 8, 6)


def test_the_newest_checkpoint_wins_within_noise(guarded):
    validation, _ = guarded({4: np.array([140, 60, 150, 70]), 8: 100}, lambda step, _: 100, checks=2)
    assert int(validation.weights) == 8


@pytest.mark.parametrize("checks", [0, 1])
def test_no_real_step_is_spent_when_there_is_nothing_to_choose(guarded, checks):
    validation, _ = guarded({}, None, checks)
    assert (int(validation.weights), validation.real_steps) == (8, 0)


@pytest.mark.parametrize(
    ("asked", "truthful", "slope", "chosen"),
    [
        ("auto", 1.1, 1000, 1.1),
        ("auto", 0.9, 1000, 0.9),
        ("auto", 1.0, 1000, 1.0),
        ("auto", 2, 0, 1.0),
        (0.5, 1, 1000, 0.5),
    ],
)
def test_the_temperature_moves_to_where_the_dream_tells_the_truth(guarded, asked, truthful, slope, chosen):
    real = {step: 100 * step for step in range(9)}
    bias = 0 if slope else 500
    _, temperature = guarded(real, lambda step, heat: real[step] + bias + slope * (truthful - heat), temperature=asked)
    assert temperature == chosen
