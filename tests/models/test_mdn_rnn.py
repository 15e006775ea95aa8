import numpy as np
import torch

from dreamray.core.episode import Episode
from dreamray.data.sampler import Sampler

from helpers import random_agent


def windows(steps, has_last_obs=True):
    rng = np.random.default_rng(0)
    episodes = [
        Episode(
            {"z": rng.random((n + 1, 3), "f4")},
            rng.random((n, 3), "f4"),
            rng.random(n, "f4"),
            "terminated",
            has_last_obs,
        )
        for n in (1, 4)
    ]
    return Sampler(episodes).windows(np.array([[0, 0], [1, 0]]), steps)


def test_padding_counts_for_nothing():
    dynamics = random_agent().dynamics
    tight, padded = windows(4), windows(9)
    padded.obs["z"][:, 5:] = 50
    padded.reward[~padded.valid] = 50
    torch.testing.assert_close(dynamics.loss(padded.obs["z"], padded), dynamics.loss(tight.obs["z"], tight))


def test_a_missing_last_observation_is_no_target():
    dynamics, batch = random_agent().dynamics, windows(4, has_last_obs=False)
    before = dynamics.loss(batch.obs["z"], batch)
    batch.obs["z"][0, 1] = batch.obs["z"][1, 4] = 50
    torch.testing.assert_close(dynamics.loss(batch.obs["z"], batch), before)


@torch.no_grad()
def test_single_steps_follow_new_weights():
    dynamics, other = random_agent(seed=0).dynamics, random_agent(seed=1).dynamics
    code, action = torch.randn(2, 3), torch.rand(2, 3)
    dynamics.observe(dynamics.start(code), action, code)
    dynamics.load_state_dict(other.state_dict())
    expected = other.lstm(torch.cat([code, action], dim=1).unsqueeze(1))[0][:, 0]
    torch.testing.assert_close(dynamics.observe(dynamics.start(code), action, code)["h"], expected)


def test_rare_blips_in_a_constant_reward_do_not_swamp_the_loss():
    dynamics, batch = random_agent().dynamics, windows(4)
    batch.reward[:] = 4
    batch.reward[1, 3] = 3.9
    dynamics.calibrate(batch.obs["z"], batch)
    assert (0.1 / dynamics.reward_scale < 2.1).all()  # the blip, in the units of the loss
