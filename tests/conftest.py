import hypothesis
import pytest

import dreamray  # noqa: F401  It sets how torch's threads wait, so it comes before torch.

# isort: split
import torch

from helpers import BEACON, toy, train_tiny

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """The longest test and the files that start Ray go first, so that quick ones even out the processes."""
    items.sort(
        key=lambda item: (item.path.stem != "test_defaults", item.path.parent.name not in ("platform", "sweeps"))
    )


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    """Tiny and in process: what other ways of running must equal. Not to be written to."""
    return train_tiny("cartpole", tmp_path_factory.mktemp("cartpole"))


@pytest.fixture(scope="session")
def beacon_run(tmp_path_factory):
    return train_tiny(toy("Beacon"), tmp_path_factory.mktemp("beacon"), *BEACON)
