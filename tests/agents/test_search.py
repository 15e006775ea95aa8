import numpy as np
import pytest

from dreamray import RunError
from dreamray.agents.cma import CmaConfig
from dreamray.agents.search import Search


def climb(search, generations):
    for _ in range(generations):
        np.random.random()  # the global generator must not matter
        search.tell(-np.square(search.ask() - 1).sum(1, dtype=np.float64))
    return search


# From 300 weights up, cma changes how it adapts its step.
@pytest.mark.parametrize(("size", "limit"), [(10, 300), (400, 300), (400, 500)])
def test_a_restored_search_continues_bit_for_bit(size, limit):
    config = CmaConfig(population=12, full_covariance_limit=limit)
    restored = Search(np.ones(size), config, seed=3)
    restored.load(climb(Search(np.zeros(size), config, seed=3), 5).save())
    assert np.array_equal(climb(restored, 4).mean, climb(Search(np.zeros(size), config, seed=3), 9).mean)


def test_a_history_that_does_not_replay_goes_on_from_its_mean():
    saved = climb(Search(np.zeros(10), CmaConfig(), seed=3), 5).save()
    other = Search(np.zeros(10), CmaConfig(), seed=4)
    other.load(saved)
    assert np.array_equal(other.mean, saved["mean"])


@pytest.mark.parametrize("limit", [0, 300])
def test_it_maximises(limit):
    search = climb(Search(np.zeros(8), CmaConfig(full_covariance_limit=limit), seed=0), 60)
    assert np.allclose(search.mean, 1, atol=0.01)


def test_nan_fitness_stops_it():
    search = Search(np.zeros(4), CmaConfig(population=4), seed=0)
    search.ask()
    with pytest.raises(RunError, match="NaN"):
        search.tell(np.array([1, 2, np.nan, 3]))
