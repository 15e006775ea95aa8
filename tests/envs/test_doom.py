import contextlib
import os
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import dreamray
from dreamray.config.resolve import resolve
from dreamray.config.sources import read_source
from dreamray.envs.observations import Observations

from helpers import TINY, TINY_ENCODER, is_alive, play, start_cli, train_tiny, wait_until

pytest.importorskip("vizdoom")
TAKE_COVER = "vizdoom.gymnasium_wrapper:VizdoomTakeCover-v1"


@pytest.mark.parametrize("limit", [50, 2100])
def test_held_actions_equal_the_unmodified_env(tmp_path, monkeypatch, limit):
    monkeypatch.chdir(tmp_path)
    config, spec = resolve(read_source("take-cover")[1])
    settings = config.env.model_dump(exclude={"id"}) | {"max_steps": limit}
    played = play(config.env.id, range(4), **settings)
    assert not list(tmp_path.iterdir())
    observations = Observations(spec)
    with contextlib.closing(gym.make(TAKE_COVER, episode_timeout=limit, **config.env.kwargs)) as env:
        for seed, (episode, outcome) in enumerate(zip(played.episodes, played.outcomes, strict=True)):
            obs, total, tics, over = env.reset(seed=seed)[0], 0.0, 0, False
            while not over:
                if tics % 4 == 0:
                    assert np.array_equal(observations.to_model(obs)["screen"][0], episode.obs["screen"][tics // 4])
                obs, reward, over, truncated, _ = env.step(episode.action[tics // 4].argmax())
                total, tics = total + reward, tics + 1
            assert (outcome.total_reward, outcome.real_steps) == (total, tics)
            assert episode.ending == ("truncated" if truncated else "terminated")
            assert episode.has_last_obs == episode.obs["screen"][-1].any() == truncated


def test_steps_are_counted_where_winning_ends_the_map():
    played = play("VizdoomBasic-v1", range(6), kwargs={"screen_resolution": "RES_160X120"}, image_size=(16, 16))
    assert "terminated" in {outcome.ending for outcome in played.outcomes}
    assert [outcome.real_steps for outcome in played.outcomes] == list(map(len, played.episodes))


def test_take_cover_runs_from_pixels_and_ignores_health(tmp_path):
    run = train_tiny("take-cover", tmp_path, "rounds=1")
    agent, space = dreamray.load(run), dreamray.make_dream(run, observation="decoded").observation_space
    assert agent.act(space.sample() | {"gamevariables": np.float32([np.nan])}) in (0, 1, 2)


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_stopped_run_leaves_no_engine_and_no_shared_memory(tmp_path, stop, code):
    before = set(Path("/dev/shm").glob("ViZDoom*"))
    process = start_cli("train", "take-cover", *TINY, *TINY_ENCODER, "collect.steps=100000", "--out", tmp_path)
    wait_until((tmp_path / "episodes" / "00000001.safetensors").exists)
    children = process.children(recursive=True)
    assert any("vizdoom" in child.name() for child in children)
    if stop == signal.SIGINT:
        os.killpg(process.pid, stop)  # as a terminal does
    else:
        process.kill()
    process.communicate(timeout=20)
    assert process.returncode == code
    wait_until(lambda: not any(map(is_alive, children)), seconds=10)
    assert set(Path("/dev/shm").glob("ViZDoom*")) <= before


def test_the_scenarios_time_limit_and_its_blank_last_frame_are_known_with_pixels_too():
    assert resolve({"env": {"id": "VizdoomBasic-v1"}})[0].env.max_steps == 300
    ended, cut = (play(TAKE_COVER, allowance=steps, pixels=True, action_repeat=4).episodes[0] for steps in (None, 8))
    assert not ended.has_last_obs and cut.has_last_obs and cut.obs["obs"][-1].any()
