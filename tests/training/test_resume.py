import errno
import itertools
import json
import os
import shutil

import pytest
import torch

import dreamray
from dreamray.core.files import locked
from dreamray.training import checkpoint, overlap
from dreamray.training.folder import RunFolder

from helpers import FREQUENT, GUARDED, ONLINE, agent_bytes, toy, train_tiny


def everything(run):
    """All that a run leaves, but for its timings."""
    files = [run.folder / "metrics.jsonl", run.folder / "agent.safetensors", *sorted(run.folder.glob("episodes/*"))]
    return [path.read_bytes() for path in files], run.result.model_dump(exclude={"seconds"})


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("cartpole", GUARDED),
        ("Pendulum-v1", [*FREQUENT, "budget.real_steps=400"]),
        pytest.param(
            toy("Puck"),
            [*FREQUENT, *GUARDED, "dream.penalty=1", "rounds=1", "collect.steps=40", "collect.later_steps=40"],
            marks=pytest.mark.slow,
        ),
        ("pendulum", GUARDED),
        (toy("Beacon"), []),
        pytest.param(toy("Beacon"), ONLINE, marks=pytest.mark.slow),
        ("cartpole", ["controller.arena=real", "budget.real_steps=2500"]),
        ("cartpole", ["dynamics.kind=world_machine"]),
        (toy("Puck"), ["env.max_steps=3", "finetune.steps=400", "dynamics.habit_weight=1", "rounds=1"]),
        ("plane", ["controller.horizon=2", "env.max_steps=5", "dynamics.window=2"]),
    ],
    ids=[
        "cma",
        "frequent",
        "frequent, curious and checked",
        "ppo",
        "pixels",
        "state-space model",
        "real arena",
        "world machine",
        "curious and fine-tuned",
        "joint and planning",
    ],
)
def test_a_disk_that_keeps_filling_up_changes_nothing(tmp_path, monkeypatch, source, settings):
    monkeypatch.setattr(overlap, "LEAST_STEPS", 250)
    monkeypatch.setattr(overlap, "SMALL_CYCLE", 1)
    unbroken = train_tiny(source, tmp_path / "unbroken", *settings)
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
    write_checkpoint, writes = RunFolder.write_checkpoint, itertools.count(1)

    def every_third_fails(*arguments):
        with monkeypatch.context() as patch:
            if next(writes) % 3 == 0:
                patch.setattr(os, "fsync", full_disk)
            write_checkpoint(*arguments)

    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(RunFolder, "write_checkpoint", every_third_fails)
    for failures in range(200):  # noqa: B007
        try:
            run = train_tiny(source, tmp_path / "broken", *settings)
            break
        except dreamray.RunError as error:
            assert "No space left" in str(error)
    assert failures > 10
    assert everything(run) == everything(unbroken)
    assert not list(run.folder.rglob("*.partial"))


def test_more_rounds_extend_a_run_to_what_an_unbroken_one_gives(tmp_path, cartpole_run):
    train_tiny("cartpole", tmp_path, rounds=1)
    assert everything(train_tiny("cartpole", tmp_path)) == everything(cartpole_run)


def test_a_larger_budget_extends_a_run(tmp_path):
    small = train_tiny("cartpole", tmp_path, "budget.real_steps=150", rounds=9).result
    large = train_tiny("cartpole", tmp_path, "budget.real_steps=600", rounds=9).result
    assert small.stopped_by == "budget.real_steps"
    assert small.real_steps <= 150 < large.real_steps <= 600
    assert large.rounds[: len(small.rounds)] == small.rounds


def test_a_finished_run_plays_nothing_more(tmp_path):
    tally = tmp_path / "tally"
    first = train_tiny(toy("Counting"), tmp_path / "run", f"env.kwargs.tally={tally}")
    played = tally.read_text()
    assert dreamray.train(first.folder / "config.toml", out=first, quiet=True).result.rounds == first.result.rounds
    assert tally.read_text() == played


@pytest.mark.parametrize("setting", ["seed=1", "dream.temperature=0.5", "rounds=1", "budget.real_steps=9999"])
def test_a_conflicting_setting_is_refused_by_name(tmp_path, cartpole_run, setting):
    folder = shutil.copytree(cartpole_run.folder, tmp_path / "run")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    with pytest.raises(dreamray.InputError, match=setting.replace("=", " is ")):
        train_tiny("cartpole", folder, setting)
    assert before == {path: path.read_bytes() for path in before}


def test_two_runs_cannot_write_one_folder(tmp_path):
    with locked(tmp_path), pytest.raises(dreamray.InputError, match="another run is writing"):
        train_tiny("cartpole", tmp_path)


def test_files_of_the_users_are_not_overwritten(tmp_path):
    (tmp_path / "config.toml").write_text("mine")
    with pytest.raises(dreamray.InputError, match=r"holds config\.toml"):
        train_tiny("cartpole", tmp_path)
    assert (tmp_path / "config.toml").read_text() == "mine"


def test_a_run_that_played_nothing_takes_new_settings(tmp_path):
    with pytest.raises(dreamray.RunError):
        train_tiny(toy("Faulty"), tmp_path, "env.kwargs.fault=raise")
    assert train_tiny(toy("Counting"), tmp_path).result.real_steps > 0


def test_a_nan_observation_leaves_the_good_agent(tmp_path):
    settings = ["env.kwargs.fault=nan_obs", f"env.kwargs.after={tmp_path / 'broken'}"]
    run = train_tiny(toy("Faulty"), tmp_path / "run", *settings, rounds=1)
    good = agent_bytes(run)
    (tmp_path / "broken").touch()
    with pytest.raises(dreamray.RunError, match="NaN"):
        train_tiny(toy("Faulty"), run, *settings)
    assert agent_bytes(run) == good


def test_a_nan_loss_leaves_the_good_agent(tmp_path, monkeypatch):
    run = train_tiny("cartpole", tmp_path, rounds=1)
    good = agent_bytes(run)
    monkeypatch.setattr(
        torch.nn.functional, "binary_cross_entropy_with_logits", lambda output, target: output.sum() * torch.nan
    )
    with pytest.raises(dreamray.RunError, match="dynamics: the end loss is nan"):
        train_tiny("cartpole", tmp_path)
    assert agent_bytes(run) == good
    assert json.loads((tmp_path / "result.json").read_text())["return_mean"] == run.result.return_mean
