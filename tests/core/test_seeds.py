import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dreamray.core.seeds import FIRST_TRAINING_SEED, first_rng_key, training_seed, uniform


@given(st.lists(st.integers(0, 2**62), min_size=1, max_size=8), st.integers(1, 9))
def test_a_row_of_noise_depends_on_its_own_seed_alone(seeds, count):
    together = uniform(first_rng_key(seeds), count)
    apart = np.concatenate([uniform(first_rng_key([seed]), count) for seed in seeds])
    assert np.array_equal(together, apart)


def test_noise_is_uniform_and_unrelated_between_steps_and_columns():
    draws = uniform(first_rng_key([5])[0] + np.arange(20_000), 6)
    assert draws.min() > 0 and draws.max() < 1
    assert np.allclose(np.histogram(draws, 10, (0, 1))[0] / draws.size, 0.1, atol=0.005)
    correlation = np.corrcoef(np.hstack([draws[:-1], draws[1:]]).T)
    assert np.abs(correlation - np.eye(12)).max() < 0.03


@given(st.integers(0, 2**62), st.text())
def test_training_seeds_stay_above_scoring_seeds_and_fit_31_bits(seed, label):
    assert FIRST_TRAINING_SEED <= training_seed(seed, label.encode(errors="replace").decode()) < 2**31
