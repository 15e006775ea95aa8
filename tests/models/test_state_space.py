import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dreamray.core.episode import Episode
from dreamray.core.optimiser import AdamW
from dreamray.core.soap import Soap
from dreamray.data.prioritised import Prioritised
from dreamray.envs.config import EnvConfig
from dreamray.envs.observations import Observations
from dreamray.envs.spaces import describe_spaces
from dreamray.models.config import CodecConfig
from dreamray.models.encoders.keypoints import Keypoints
from dreamray.models.encoders.latent_codec import LatentCodec
from dreamray.models.encoders.patches import Patches
from dreamray.models.two_hot import BINS, spaced_bins, two_hot_loss
from dreamray.training.codes import replay_of
from dreamray.training.state_table import StateTable

from helpers import random_agent


@given(st.floats(-50, 50), st.floats(0, 100), st.floats(0, 1), st.floats(0.01, 10))
def test_the_two_hot_target_has_the_value_as_its_mean(low, width, share, unit):
    bounds = torch.tensor([low, low + width])
    bins, value = (
        spaced_bins(torch.tensor(low), torch.tensor(max(unit, width / 1000))).clamp(*bounds),
        bounds[:1].lerp(bounds[1:], share),
    )
    logits = torch.zeros(1, BINS, requires_grad=True)
    two_hot_loss(logits, value, bins).backward()
    target = 1 / BINS - logits.grad[0]
    assert target.min() > -1e-6 and float(target @ bins) == pytest.approx(float(value), abs=1e-3)


def random_episodes(lengths):
    rng = np.random.default_rng(0)
    return [
        Episode({"obs": rng.random((n + 1, 3), "f")}, np.eye(3, dtype="f")[rng.integers(3, size=n)], np.zeros(n), "cut")
        for n in lengths
    ]


def test_windows_from_the_table_remember_what_whole_episodes_do():
    agent, episodes = random_agent(dynamics={"kind": "rssm", "stem": 8}), random_episodes([40, 3, 16, 27, 8])
    dynamics, replay = agent.dynamics, replay_of(agent, episodes)
    table = StateTable(dynamics.guess_size, dynamics.guess_stride)
    assert table.cover(replay.lengths[:2]) == 0 and table.cover(replay.lengths) == 2
    table.follow(dynamics, replay_of(agent, episodes[:2]), 0)
    table.follow(dynamics, replay_of(agent, episodes[2:]), 2)
    followed, origin = table.guesses.clone(), np.array([[0, 16], [1, 0], [3, 8], [2, 0], [4, 0]])
    batch = replay.windows(origin, 20)
    guesses, codes = table.read(batch), batch.obs["mean"]
    memory = dynamics._remember_all(codes[:, :-1], codes, batch, guesses)[0]
    for row, (number, first) in enumerate(origin):
        whole = replay.windows(np.array([[number, 0]]), min(first + 20, len(episodes[number])))
        state = dynamics.start(whole.obs["mean"][:, 0])
        for step in range(whole.valid.shape[1]):
            state = dynamics.observe(state, whole.action[:, step], whole.obs["mean"][:, step + 1])
            if step >= first:
                torch.testing.assert_close(memory[row, step - first], state["h"][0], atol=0.02, rtol=0)
    table.write(batch, guesses)
    assert followed.abs().max() > 10 and (table.guesses - followed).abs().max() <= 2


@pytest.mark.parametrize(
    "space",
    [
        gym.spaces.Box(0, 255, (5, 5, 2), np.uint8),
        gym.spaces.Box(0, 1, (4, 4, 2), bool),
        gym.spaces.MultiDiscrete([3, 5] * 6),
    ],
    ids=["categories", "planes", "choices"],
)
def test_a_grid_is_decoded_exactly(space):
    spec, rng = describe_spaces(space, gym.spaces.Discrete(2), EnvConfig()), np.random.default_rng(0)
    raw = rng.integers(np.minimum(getattr(space, "nvec", 9), 2 if space.dtype == bool else 9), size=(6, *space.shape))
    obs = {"obs": torch.from_numpy(Observations(spec).to_model(raw.astype(space.dtype), 6)["obs"])}
    codec = fitted(spec, obs, 80)
    assert codec.code_size == 32 and torch.equal(codec.decode(codec.encode(obs).mean)["obs"], obs["obs"])


@pytest.mark.parametrize("scale", [1, 0.25], ids=["bytes", "floats"])
def test_a_small_thing_keeps_its_place_and_colour(scale):
    space = gym.spaces.Box(0, 255 * scale, (16, 32, 3), np.uint8 if scale == 1 else np.float32)
    spec = describe_spaces(space, gym.spaces.Discrete(2), EnvConfig(image_size=(16, 32)))
    frames = np.full((6, 16, 32, 3), 90 * scale, space.dtype)
    for number, frame in enumerate(frames):
        frame[2 * number : 2 * number + 2, 26 - 4 * number : 28 - 4 * number, number % 3] = 250 * scale
    obs = {"obs": torch.from_numpy(frames)}
    codec = fitted(spec, obs, 300)
    assert (codec.decode(codec.encode(obs).mean)["obs"].float() - obs["obs"]).abs().max() < 50 * scale


def fitted(spec, obs, updates):
    torch.manual_seed(0)
    codec = LatentCodec(spec, CodecConfig())
    codec.calibrate(obs)
    optimiser = AdamW(codec.parameters(), memory=0.99)
    for _ in range(updates):
        codec.loss(obs)["reconstruction"].backward()
        optimiser.step(5e-3)
    return codec.requires_grad_(False)


def test_a_rare_reward_is_replayed_often_and_anywhere_in_its_window():
    episodes = random_episodes([500] * 20)
    episodes[3].reward[301] = 1
    sampler, rng = Prioritised(episodes, stride=8), np.random.default_rng(0)
    batches = [sampler.sample(8, 64, rng) for _ in range(100)]
    places = torch.cat([batch.reward.nonzero()[:, 1] for batch in batches])
    assert 0.15 < len(places) / sum(len(batch.reward) for batch in batches) < 0.35
    assert len(places.unique()) >= 6 and all((batch.origin[:, 1] % 8 == 0).all() for batch in batches)
    assert all(512 <= batch.valid.sum() < 512 + 64 for batch in batches)


def test_keypoints_find_a_ball_and_a_paddle_with_no_labels():
    torch.manual_seed(0)
    rng, keypoints = np.random.default_rng(0), Keypoints(32, 32, 3)

    def draw(count):
        places, frames = rng.integers(2, 26, (count, 3)), torch.zeros(count, 32, 32, 3)
        for frame, (row, column, paddle) in zip(frames, places, strict=True):
            frame[row, column], frame[paddle : paddle + 5, 30, 1] = 0.7, 0.5
        return Patches(32, 32)(frames), (places + np.array([0, 0, 2]) - 15.5) / 8

    optimiser = Soap(keypoints.parameters(), 0.0)
    for _ in range(150):
        keypoints.loss(draw(16)[0], draw(16)[0]).backward()
        optimiser.step(1e-2)
    patches, truth = draw(50)
    pixels_off = 8 * abs(keypoints(patches).numpy()[:, None] - truth[..., None]).mean(0).min(1)
    assert (pixels_off < 0.5).all()
