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
        store = train_tiny(lambda: Noise(observation, nested), tmp_path / "run", *BARELY, "env.image_size=[32,32]")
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
