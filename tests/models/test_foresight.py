import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dreamray.core.episode import Episode
from dreamray.data.sampler import Sampler
from dreamray.models.foresight import Foresight


@given(st.lists(st.tuples(st.integers(1, 15), st.sampled_from(["terminated", "truncated"])), min_size=1, max_size=4))
def test_the_loss_equals_a_plain_loop(shapes):
    torch.manual_seed(0)
    rng, window, reach = np.random.default_rng(0), 12, 6
    episodes = [Episode({}, rng.random((n, 2), "f4"), np.zeros(n, "f4"), ending) for n, ending in shapes]
    batch = Sampler(episodes).windows(np.array([[row, 0] for row in range(len(shapes))]), window)
    head, memory, losses = Foresight(5, 2, reach, dropout=0), torch.randn(len(shapes), window, 5), []
    for row, episode in enumerate(episodes):
        for t in range(min(window - reach, len(episode) - 1)):
            steps_left = len(episode) - 1 - t
            if episode.ending == "terminated" or steps_left >= reach:
                plan = torch.tensor([*episode.action[t + 1 : t + 5].mean(0), 1])
                chances = (head.risks(memory[row, t]).view(2, 3) @ plan).sigmoid().detach()
                for horizon, chance in zip((3, 6), chances, strict=True):
                    ends = episode.ending == "terminated" and steps_left <= horizon
                    losses.append(-(chance if ends else 1 - chance).log().item())
    assert head.loss(memory, batch).item() == pytest.approx(np.mean(losses or 0), abs=1e-5)
