import hypothesis
import pytest
import torch

from helpers import toy, train_tiny

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    """Tiny and in process: what other ways of running must equal. Not to be written to."""
    return train_tiny("cartpole", tmp_path_factory.mktemp("cartpole"))


@pytest.fixture(scope="session")
def beacon_run(tmp_path_factory):
    settings = ["rounds=1", "collect.steps=1000", "codec.updates=200", "codec.channels=8", "dynamics.updates=400"]
    settings += ["dynamics.head=32", "dynamics.learning_rate=0.01", "dynamics.features=z", "dynamics.batch=32"]
    settings += ["controller.generations=20", "controller.episodes=8", "controller.task_rows=256"]
    return train_tiny(toy("Beacon"), tmp_path_factory.mktemp("beacon"), *settings, "evaluation.episodes=20")
