import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dreamray import InputError
from dreamray.core.episode import Episode
from dreamray.data.store import EpisodeStore, shard_path
from dreamray.envs.config import EnvConfig
from dreamray.envs.spaces import describe_spaces

SPEC = describe_spaces(
    gym.spaces.Box(0, 255, (32, 32, 3), np.uint8), gym.spaces.Discrete(1), EnvConfig(image_size=(32, 32))
)


def film(length, seed=0):
    """A dot moves over a still background that does not compress by itself."""
    frames = np.random.default_rng(seed).integers(256, size=(1, 32, 32, 3), dtype=np.uint8).repeat(length + 1, axis=0)
    frames[np.arange(length + 1), np.arange(length + 1) % 32, 5] = 0
    return Episode({"obs": frames}, np.ones((length, 1), "f"), np.zeros(length, "f"), "truncated")


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4), st.slices(31), st.lists(st.integers(-2, 1), max_size=5))
def test_stored_frames_read_as_the_array_that_they_were(tmp_path_factory, lengths, part, places):
    made, folder = [film(length, seed) for seed, length in enumerate(lengths)], tmp_path_factory.mktemp("store")
    EpisodeStore(folder, SPEC).add(made)
    for episode, stored in zip(made, pickle.loads(pickle.dumps(EpisodeStore.open(folder).episodes)), strict=True):
        for index in (part, np.array(places, int), -1, slice(None)):
            np.testing.assert_array_equal(stored.obs["obs"][index], episode.obs["obs"][index], strict=True)


def test_frames_take_a_small_part_of_their_size_and_can_be_stored_again(tmp_path):
    first, second = (EpisodeStore(tmp_path / name, SPEC) for name in "ab")
    first.add([episode := film(200)])
    second.add(first.episodes)
    assert shard_path(second.folder, 0).stat().st_size < episode.obs["obs"].nbytes / 6
    np.testing.assert_array_equal(second.episodes[0].obs["obs"], episode.obs["obs"])


def test_damaged_frames_name_their_file(tmp_path):
    EpisodeStore(tmp_path, SPEC).add([film(20)])
    path = shard_path(tmp_path, 0)
    path.write_bytes(path.read_bytes().replace(b"\x28\xb5\x2f\xfd", b"oops"))
    with pytest.raises(InputError, match=r"00000000.safetensors is damaged.*cannot be unpacked"):
        EpisodeStore.open(tmp_path).episodes[0].obs["obs"][3]
