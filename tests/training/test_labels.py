import errno
import json
import runpy

import numpy as np
import pytest

import dreamray
from dreamray.agents.agent import Agent
from dreamray.data.store import EpisodeStore
from dreamray.training import checkpoint
from dreamray.training.folder import RunFolder

from helpers import BARELY, TOYS, agent_bytes, play, toy, train_tiny


def store_of(folder, name, obs, **labels):
    np.savez(folder / f"{name}.npz", obs=obs, episode=np.arange(len(obs)) // 10, **labels)
    return dreamray.import_logs(folder / f"{name}.npz", folder / name, action="none", reward="none")


def test_labels_from_info_stay_with_their_frames():
    [episode] = play(toy("Beacon"), labels=["side", "absent"], image_size=(16, 16)).episodes
    is_right = episode.obs["obs"][:, 8, 12, 0] > 100
    shown = (np.arange(11) % 2 == 1) | (np.arange(11) == 0)
    np.testing.assert_equal(episode.labels, {"side": np.where(shown, is_right, np.nan)[:, None]})


@pytest.mark.parametrize("kind", ["regression", "classification"])
def test_a_few_labels_of_another_data_set_decide_what_a_narrow_code_keeps(tmp_path, kind):
    rng = np.random.default_rng(0)
    # Four numbers move together and the last one alone, so an autoencoder with one number drops the last.
    plenty, few, fresh = (rng.normal(size=(count, 2))[:, [0, 0, 0, 0, 1]] for count in (900, 100, 200))
    few[:, 0] += 2
    label = few[:, 4] * 50 if kind == "regression" else few[:, 4] > 0
    logs, labelled = store_of(tmp_path, "plenty", plenty), store_of(tmp_path, "few", few, label_last=label)
    kept = []
    for weight in (0, 50):
        losses = {"last": {"kind": kind, "store": labelled, "weight": weight}}
        codec = {"code_size": 1, "layers": [8], "updates": 150, "learning_rate": 0.02, "batch": 64, "losses": losses}
        run = train_tiny(logs, tmp_path / str(weight), *BARELY, codec=codec)
        kept.append(abs(np.corrcoef(dreamray.load(run).encode(fresh, 200)[:, 0], fresh[:, 4])[0, 1]))
    assert kept[0] < 0.5 and kept[1] > 0.85
    assert float(Agent.load(run).codec.parts[0].centre[0]) == pytest.approx(np.r_[plenty, few][:, 0].mean(), abs=0.08)


def test_heads_survive_a_stop_and_a_new_round(tmp_path, monkeypatch):
    words = ["codec.losses.side.kind=classification", "codec.updates=100", "dynamics.updates=2", "collect.steps=170"]
    words += ["dynamics.later_updates=2", "codec.learning_rate=0.01"]
    unbroken = train_tiny(toy("Beacon"), tmp_path / "unbroken", *words)
    lines = map(json.loads, (unbroken.folder / "metrics.jsonl").read_text().splitlines())
    *_, next_round = (line for line in lines if line["stage"] == "codec")
    assert next_round["label_side"] < 0.3 and next_round["held_out_label_side"] < 0.3
    write = RunFolder.write_checkpoint

    def write_and_stop(folder, progress, tensors):
        write(folder, progress, tensors)
        if "trainers.codec.heads.0" in tensors:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(dreamray.RunError):
        patch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
        patch.setattr(RunFolder, "write_checkpoint", write_and_stop)
        train_tiny(toy("Beacon"), tmp_path / "stopped", *words)
    assert agent_bytes(train_tiny(toy("Beacon"), tmp_path / "stopped", *words)) == agent_bytes(unbroken)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ({"label": "colour"}, "no frame .* has the label 'colour'"),
        ({"kind": "classification"}, "below 2.*codec.losses.kind_of.classes"),
        ({"kind": "tda", "centres": [[0] * 9] * 3, "widths": [[1] * 9] * 3}, "needs 9 learned"),
    ],
)
def test_labels_that_do_not_fit_are_refused_before_anything_is_made(tmp_path, loss, message):
    logs = store_of(tmp_path, "logs", np.zeros((30, 2)), label_kind_of=np.arange(30) % 3)
    assert list(EpisodeStore.open(logs).episodes[0].labels) == ["kind_of"]
    with pytest.raises(dreamray.InputError, match=message):
        train_tiny(logs, tmp_path / "run", codec={"losses": {"kind_of": loss}})
    assert not (tmp_path / "run").exists()


def test_the_muller_brown_experiment_separates_the_basins(tmp_path):
    experiment = runpy.run_path(str(TOYS.parents[1] / "experiments" / "muller_brown.py"))
    figures = experiment["run_experiment"](tmp_path, seed=0, updates=400, batch=256)
    assert figures["centres"] == pytest.approx([-10, 10], abs=0.5)
    assert figures["widths"] == pytest.approx([0.2, 0.2], abs=0.1)
    assert (tmp_path / "muller-brown.png").exists()
