import json

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple

import dreamray
from dreamray.data.store import EpisodeStore

from helpers import BARELY, random_rows, train_tiny, write_table
from toy_envs import Counting, Noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def _own_datasets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


def test_a_dataset_that_minari_wrote_keeps_every_step_in_its_place(tmp_path):
    steps = {"actions": [1, 0, 1], "rewards": [1, 10, 21], "terminations": [0, 0, 1], "truncations": [0, 0, 0]}
    buffer = minari.data_collector.EpisodeBuffer(observations=np.float32([[0, 0], [1, 1], [2, 0], [3, 1]]), **steps)
    spaces = {"observation_space": Counting.observation_space, "action_space": Counting.action_space}
    minari.create_dataset_from_buffers("mine/counting-v0", [buffer, buffer], **spaces)
    episode = EpisodeStore.open(dreamray.import_logs("mine/counting-v0", tmp_path / "store")).episodes[1]
    assert episode.obs["obs"].tolist() == [[0, 0], [1, 1], [2, 0], [3, 1]] and episode.reward.tolist() == [1, 10, 21]
    assert (episode.action.argmax(1).tolist(), episode.ending, episode.has_last_obs) == ([1, 0, 1], "terminated", True)

    metadata = tmp_path / "datasets" / "mine" / "counting-v0" / "data" / "metadata.json"
    metadata.write_text(json.dumps({k: v for k, v in json.loads(metadata.read_text()).items() if k != "action_space"}))
    with pytest.raises(dreamray.InputError, match="lacks the spaces"):
        dreamray.import_logs("mine/counting-v0", tmp_path / "other")


@pytest.mark.parametrize("source", ["table", "nested", "image"])
def test_a_store_comes_back_from_minari_as_it_went(tmp_path, source):
    if source == "table":
        log = write_table(tmp_path / "log.csv", random_rows(gym.make("CartPole-v1"), 3))
        store = dreamray.import_logs(log, tmp_path / "store", labels="obs_2")
    else:
        nested = Dict(a=Tuple([Discrete(3), Box(-1, 1, (2,))]), b=MultiBinary(2))
        observation = nested if source == "nested" else Box(0, 255, (40, 40, 3), np.uint8)
        size = [] if source == "nested" else ["env.image_size=[32,32]"]
        store = train_tiny(lambda: Noise(observation, nested), tmp_path / "run", *BARELY, *size)
    folder, ours = dreamray.export_minari(store, "datasets/out-v0"), EpisodeStore.open(store)
    dataset = minari.load_dataset("out-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (len(ours), sum(map(len, ours)))
    labels = list(ours.episodes[0].labels) or None
    back = EpisodeStore.open(dreamray.import_logs(folder, tmp_path / "back", "env.image_size=[32,32]", labels=labels))
    for went, came in zip(ours, back, strict=True):
        np.testing.assert_equal(*((e.obs, e.reward, e.labels, e.has_last_obs, e.ending) for e in (went, came)))
        np.testing.assert_allclose(went.action, came.action, atol=1e-6)


def test_nothing_is_clipped_on_the_way_in_or_out(tmp_path):
    steps = {"actions": np.float32([[0.5], [-20]]), "rewards": [0, 0], "terminations": [0, 1], "truncations": [0, 0]}
    buffer = minari.data_collector.EpisodeBuffer(observations=np.float32([[0], [3], [0]]), **steps)
    spaces = {"observation_space": Box(-1, 1), "action_space": Box(-np.inf, np.inf)}
    minari.create_dataset_from_buffers("open-v0", [buffer], **spaces)
    with pytest.raises(dreamray.InputError, match="--action-space, with finite bounds"):
        dreamray.import_logs("open-v0", "store")
    dreamray.export_minari(dreamray.import_logs("open-v0", "store", action_space="Box(-20, 20)"), "back")
    [episode] = minari.MinariDataset(tmp_path / "back" / "data")
    assert episode.observations.ravel().tolist() == [0, 3, 0]
    assert episode.actions.ravel().tolist() == pytest.approx([0.5, -20])


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize("key", ["arm/angle", "arm.angle"])
def test_namespaces_and_keys_with_separators_survive(tmp_path, data_format, key):
    angles, torques = np.float32([[0.25], [0.5], [0.75]]), np.float32([[-1], [0.5]])
    space = Dict({key: Box(-1, 1), "hand": Dict({key: Box(-1, 1)})})
    buffer = minari.data_collector.EpisodeBuffer(
        observations={key: angles, "hand": {key: -angles}},
        actions={key: torques, "hand": {key: -torques}},
        **{"rewards": [1, 2], "terminations": [0, 1], "truncations": [0, 0], "infos": {key: angles * 2}},
    )
    spaces = {"observation_space": space, "action_space": space}
    minari.create_dataset_from_buffers("lab/raw/run-v0", [buffer], data_format=data_format, **spaces)
    store = dreamray.import_logs("lab/raw/run-v0", "store", labels=key)
    dreamray.export_minari(store, tmp_path / "datasets" / "lab" / "arm" / "run-v0")
    assert minari.list_local_datasets()["lab/arm/run-v0"]["dataset_id"] == "lab/arm/run-v0"
    assert "lab/arm" in minari.namespace.list_local_namespaces()
    [episode] = minari.load_dataset("lab/arm/run-v0")
    for part in ("observations", "actions", "infos"):
        np.testing.assert_equal(getattr(episode, part), getattr(buffer, part))
    [back] = EpisodeStore.open(dreamray.import_logs("lab/arm/run-v0", "back", labels=key))
    np.testing.assert_equal((back.obs, back.labels), ({key: angles, f"hand.{key}": -angles}, buffer.infos))
    with pytest.raises(dreamray.InputError, match="name its folder like"):
        dreamray.export_minari(store, "datasets/lab/no version")


@pytest.mark.parametrize(
    ("own_limit", "options", "last"),
    [(None, {}, "terminated"), (3, {}, "truncated"), (None, {"time_limit": 3}, "truncated")],
)
def test_both_flags_are_a_failure_except_at_the_time_limit(tmp_path, own_limit, options, last):
    def buffer(steps):
        ends = np.arange(steps) == steps - 1
        columns = {"actions": [0] * steps, "rewards": [1] * steps, "terminations": ends, "truncations": ends}
        return minari.data_collector.EpisodeBuffer(observations=np.zeros((steps + 1, 1), np.float32), **columns)

    spaces = {"observation_space": Box(-1, 1), "action_space": Discrete(2)}
    minari.create_dataset_from_buffers("both-v0", [buffer(2), buffer(3)], **spaces)
    metadata = tmp_path / "datasets" / "both-v0" / "data" / "metadata.json"
    env_spec = gym.envs.registration.EnvSpec("Absent-v0", "absent:Env", max_episode_steps=own_limit)
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"env_spec": env_spec.to_json()}))
    store = EpisodeStore.open(dreamray.import_logs("both-v0", "store", **options))
    assert [episode.ending for episode in store] == ["terminated", last]
