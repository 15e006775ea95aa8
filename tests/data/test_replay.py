import dataclasses

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from dreamray.core.episode import Episode
from dreamray.data.replay import Replay
from dreamray.data.sampler import Sampler

SHAPES = st.tuples(st.integers(1, 9), st.sampled_from(["terminated", "truncated", "cut"]), st.booleans())


@given(st.lists(SHAPES, min_size=2, max_size=6), st.integers(1, 5))
def test_the_flat_table_gives_the_windows_of_its_episodes(shapes, steps):
    rng, replay = np.random.default_rng(0), Replay()

    def draw(*shape):
        return rng.random(shape, np.float32)

    episodes = [
        Episode({"mean": draw(n + 1, 3), "std": draw(n + 1, 3)}, draw(n, 2), draw(n), *end) for n, *end in shapes
    ]
    for part in (episodes[:1], episodes[1:]):
        replay.add(part, [episode.obs for episode in part])
    origin = replay.evenly(100)
    assert origin.tolist() == [[number, step] for number, each in enumerate(episodes) for step in range(len(each))]
    ours, plain = (dataclasses.asdict(each.windows(origin, steps)) for each in (replay, Sampler(episodes)))
    torch.testing.assert_close(ours, plain, atol=0, rtol=0)
    assert replay.known().sum() == sum(episode.known_frames for episode in episodes)
