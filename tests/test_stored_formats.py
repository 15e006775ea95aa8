"""What a released version has stored must go on opening, and what cannot be opened is refused by name."""

import json
import re
import shutil
import zlib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import safetensors.torch
import torch

import dreamray
from dreamray.agents.agent import Agent
from dreamray.core.tensor_file import checksum
from dreamray.data.storage import Storage
from dreamray.data.store import EpisodeStore
from dreamray.tools.sweeps.table import TrialRecord

from helpers import BARELY, behaviour, random_rows, train_tiny

FIXTURES = Path(__file__).with_name("fixtures")
OPENERS = {
    "run/agent.safetensors": behaviour,
    "planner.safetensors": dreamray.load,
    "images.safetensors": dreamray.load,
    "world-machine.safetensors": dreamray.load,
    "forecaster.safetensors": dreamray.load_forecaster,
    "store/00000000.safetensors": lambda path: EpisodeStore.open(path.parent),
    "run/checkpoint.safetensors": lambda path: dreamray.report(path.parent),
}


@pytest.fixture(params=sorted(FIXTURES.glob("format-*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_agents_act_and_dream_as_when_they_were_stored(stored):
    for name, expected in json.loads((stored / "expected.json").read_text())["agents"].items():
        assert behaviour(stored / name) == pytest.approx(expected, abs=2e-3), name
        dream = dreamray.make_dream(stored / name, observation="decoded")
        assert dream.reset(seed=0)[0] in dream.observation_space


def test_the_forecaster_forecasts_as_it_did(stored):
    forecast = dreamray.load_forecaster(stored / "forecaster.safetensors").forecast(
        np.sin(np.arange(40).reshape(2, 20)), 2
    )
    np.testing.assert_allclose(forecast, json.loads((stored / "expected.json").read_text())["forecast"], atol=1e-4)


def test_the_store_holds_its_log_and_trains_an_agent(stored):
    steps = [
        np.column_stack([e.obs["obs"][:-1], e.action.argmax(1), e.reward]) for e in EpisodeStore.open(stored / "store")
    ]
    np.testing.assert_allclose(np.concatenate(steps), [row[1:7] for row in random_rows(gym.make("CartPole-v1"), 3)[1:]])
    assert train_tiny(str(stored / "store"), stored / "new", *BARELY).result.scored_in == "dream"


def test_the_run_is_reported_and_goes_on(stored):
    before = json.loads((stored / "run" / "result.json").read_text())
    assert f"{before['return_mean']:.4g}" in dreamray.report(stored / "run").verdict
    run = dreamray.train(str(stored / "run" / "config.toml"), rounds=2, out=stored / "run", quiet=True)
    assert [record.model_dump() for record in run.result.rounds[:-1]] == before["rounds"]


def test_a_run_that_was_interrupted_in_a_stage_goes_on_with_its_episodes(stored):
    before = len(EpisodeStore.open(folder := stored / "interrupted"))
    result = dreamray.train(str(folder / "config.toml"), out=folder, quiet=True).result
    episodes = EpisodeStore.open(folder).episodes
    assert len(episodes) == before + 4 and result.real_steps == sum(map(len, episodes))


def test_an_agent_from_logs_keeps_its_penalty_outside_the_data(stored):
    agent = Agent.load(stored / "offline.safetensors")
    codes = torch.cat([agent.first_codes[:1], torch.tensor([[6.0, -6, 6, 6]])])
    assert agent.training_dream().penalty(codes, torch.eye(2)).tolist() == pytest.approx([0, 1])


def rewrite(path, change):
    """As a program would that knows the format."""
    with safetensors.safe_open(path, "pt") as file:
        envelope = json.loads(file.metadata()["dreamray"])
    tensors = safetensors.torch.load(path.read_bytes())
    envelope |= change(envelope)
    summed = 0 if envelope["format"] == "episode shard" else checksum(tensors)
    envelope["checksum"] = zlib.crc32(envelope["header"].encode(), summed)
    path.write_bytes(safetensors.torch.save(tensors, {"dreamray": json.dumps(envelope)}))


@pytest.fixture
def newest(tmp_path):
    return shutil.copytree(max(FIXTURES.glob("format-*")), tmp_path / "stored")


@pytest.mark.parametrize("name", OPENERS)
def test_a_newer_or_cut_off_file_is_refused_by_name(newest, name):
    path, whole = newest / name, (newest / name).read_bytes()
    rewrite(path, lambda envelope: {"version": 99})
    with pytest.raises(dreamray.InputError, match=f"{name} has format 99 .* upgrade dreamray"):
        OPENERS[name](path)
    for content in (whole[:-1], whole[: len(whole) // 2], whole[:20], b"", b"\xff" * 8 + whole[8:]):
        path.write_bytes(content)
        with pytest.raises(dreamray.InputError, match=f"{name} is damaged"):
            OPENERS[name](path)


@pytest.mark.parametrize("name", OPENERS)
def test_an_absurd_size_is_refused_by_name(newest, name):
    path, whole = newest / name, (newest / name).read_bytes()
    sizes = r'(?:"(?:shape|obs|steps|layers)":\[|"(?:n|hidden|code_size|channels|values)":)(\d+)'
    headers = []
    rewrite(path, lambda envelope: headers.append(envelope["header"]) or {})
    [header] = headers
    found = list(re.finditer(sizes, header))
    assert found
    for size in found:
        path.write_bytes(whole)
        rewrite(path, lambda _, at=size: {"header": f"{header[: at.start(1)]}{10**12}{header[at.end(1) :]}"})
        with pytest.raises(dreamray.InputError, match=f"{name} is damaged"):
            OPENERS[name](path)


def test_a_shard_from_another_store_is_refused(newest, beacon_run):
    shutil.copy(beacon_run.folder / "episodes" / "00000000.safetensors", newest / "store" / "00000001.safetensors")
    with pytest.raises(dreamray.InputError, match=r"00000001\.safetensors .* not those of its store"):
        EpisodeStore.open(newest / "store")


def test_newer_configs_and_sweep_records_are_refused_by_name(tmp_path):
    (tmp_path / "new.toml").write_text("version = 3\nnovelty = 1")
    for call in (dreamray.train, dreamray.sweep):
        with pytest.raises(dreamray.InputError, match=r"new\.toml has format 3"):
            call(str(tmp_path / "new.toml"))
    storage = Storage.at(str(tmp_path))
    for content, message in {b'{"version": 2}': "has format 2", b'{"version": 1, "val': "is damaged"}.items():
        storage.write("trials/0000.json", content)
        with pytest.raises(dreamray.InputError, match=rf"0000\.json {message}"):
            TrialRecord.read(storage, "0000")


def test_an_observation_may_have_the_keys_of_a_code(tmp_path):
    def make():
        env = gym.make("CartPole-v1")
        space = gym.spaces.Dict(std=env.observation_space, other=env.observation_space)
        return gym.wrappers.TransformObservation(env, lambda obs: {"std": obs, "other": obs}, space)

    assert train_tiny(make, tmp_path, *BARELY).result.return_mean > 0
