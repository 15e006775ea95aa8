import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dreamray import InputError
from dreamray.core.episode import Episode
from dreamray.core.spaces import DiscreteSpec
from dreamray.data.sampler import Sampler
from dreamray.data.store import EpisodeStore

from helpers import vector_spec

SPEC = vector_spec(1, DiscreteSpec(n=1))
shapes = st.tuples(st.integers(1, 12), st.sampled_from(["terminated", "truncated", "cut"]), st.booleans())


def numbered(number, length, ending="terminated", has_last_obs=True):
    """Every value is 100 * the episode's number + the step."""
    values = 100 * number + np.arange(length + 1, dtype=np.float32)
    return Episode({"obs": values[:, None]}, values[:-1, None], values[:-1], ending, has_last_obs)


@given(st.lists(shapes, min_size=1, max_size=6), st.integers(1, 9))
def test_windows_of_a_reopened_store_are_aligned_and_stay_in_one_episode(tmp_path_factory, episodes, steps):
    folder = tmp_path_factory.mktemp("store")
    store = EpisodeStore(folder, SPEC)
    made = [numbered(number, *shape) for number, shape in enumerate(episodes)]
    for first in range(0, len(made), 4):
        store.add(made[first : first + 4])
    batch = Sampler(EpisodeStore(folder, SPEC).episodes).sample(16, steps, np.random.default_rng(0))
    for row, (number, first) in enumerate(batch.origin.tolist()):
        length, ending, has_last_obs = episodes[number]
        for index in range(steps):
            t = first + index
            assert batch.valid[row, index] == (t < length)
            assert batch.terminated[row, index] == (t == length - 1 and ending == "terminated")
            assert batch.has_next[row, index] == (t < length - (not has_last_obs))
            if t < length:
                assert batch.reward[row, index] == batch.action[row, index, 0] == 100 * number + t
                assert batch.obs["obs"][row, index : index + 2, 0].tolist() == [100 * number + t + d for d in (0, 1)]


def test_the_place_in_a_window_says_nothing_about_an_ending():
    rng = np.random.default_rng(0)
    episodes = [numbered(0, length) for length in rng.geometric(0.1, size=5000)]
    batch = Sampler(episodes).sample(20_000, 8, rng)
    hazard = batch.terminated.sum(0) / batch.valid.sum(0)
    assert np.allclose(hazard, 0.1, atol=0.012)


def test_frames_leave_out_last_observations():
    frames = Sampler([numbered(0, 3)]).frames(100, np.random.default_rng(0))
    assert set(frames["obs"].flatten().tolist()) == {0, 1, 2}


def test_held_out_episodes_are_never_trained_on():
    training, held_out = Sampler([numbered(number, 2) for number in range(40)]).split()
    rng = np.random.default_rng(0)
    trained, tested = (set(sampler.positions(2000, rng)[:, 0]) for sampler in (training, held_out))
    assert tested and not trained & tested and len(trained | tested) == 40


def test_a_missing_shard_is_named_and_nothing_is_deleted(tmp_path):
    store = EpisodeStore(tmp_path, SPEC)
    for number in range(4):
        store.add([numbered(number, 2)])
    (tmp_path / "00000001.safetensors").unlink()
    with pytest.raises(InputError, match="00000001"):
        EpisodeStore(tmp_path, SPEC, keep_shards=2)
    assert len(list(tmp_path.iterdir())) == 3
