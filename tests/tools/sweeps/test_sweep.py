"""Sweeps on the real Tune."""

import csv
import json
import os
import shutil
import signal
import statistics

import pytest
import ray
from pyarrow import fs
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dreamray
from dreamray.data.storage import Storage
from dreamray.platform.session import ray_session

from helpers import (
    BARELY,
    TINY,
    TINY_ENCODER,
    TOYS,
    agent_bytes,
    run_ray_example,
    start_cli,
    toy,
    train_tiny,
    wait_until,
    write_own_env,
)


def records(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("trials/*.json"))]


def test_a_sweep_survives_an_interrupt_and_a_kill_and_equals_separate_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(write_own_env(tmp_path / "job"))
    (tmp_path / "job" / "heat.toml").write_text(
        "source = 'envs/robot.py:make'\nseeds = 2\n[grid]\ndream.temperature = [0.5, 2]"
    )
    words = [*TINY, "dynamics.kind=mdn_rnn", "controller.kind=cma", "controller.generations=15"]
    folder = tmp_path / "job" / "runs" / "heat-sweep"

    process = start_cli("sweep", "heat.toml", *words)
    wait_until(lambda: records(folder))
    os.killpg(process.pid, signal.SIGINT)
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and "cut short" in errors and "\nTraceback" not in errors, errors
    assert "unfinished" in (folder / "results.csv").read_text()

    process = start_cli("sweep", "heat.toml", *words)
    wait_until(lambda: len(records(folder)) > 2)
    process.kill()
    process.communicate()

    process = start_cli("sweep", "heat.toml", *words)
    table, errors = process.communicate(timeout=120)
    assert process.returncode == 0 and "resuming" in errors, errors
    assert table.split()[:3] == ["dream.temperature", "return_mean", "return_sem"]

    rows = list(csv.DictReader((folder / "results.csv").read_text().splitlines()))
    for row in rows:
        temperature, first = row["dream.temperature"], int(row["trials"][:4])
        alone = [
            train_tiny(
                "envs/robot.py:make",
                tmp_path / f"{first}-{seed}",
                *words,
                f"dream.temperature={temperature}",
                seed=seed,
            )
            for seed in (0, 1)
        ]
        assert list(map(agent_bytes, alone)) == [agent_bytes(folder / f"trials/{first + seed:04d}") for seed in (0, 1)]
        returns = [run.result.return_mean for run in alone]
        assert float(row["return_mean"]) == pytest.approx(statistics.mean(returns))
        assert float(row["return_sem"]) == pytest.approx(statistics.stdev(returns) / 2**0.5)
    assert len(rows) == 2 and float(rows[0]["return_mean"]) >= float(rows[1]["return_mean"])
    best = dreamray.train(folder / "best.toml", out=tmp_path / "best", workers=0, quiet=True)
    assert agent_bytes(best) == agent_bytes(folder / "trials" / rows[0]["trials"][:4])

    # Every event file opens, and between them each trial's hold the shared fit and Tune's the returns.
    tags = {path: EventAccumulator(str(path)).Reload().Tags()["scalars"] for path in folder.rglob("*tfevents*")}
    for name in ("0000", "0003"):
        found = {tag for path, scalars in tags.items() if name in path.parts for tag in scalars}
        assert {"dynamics/code", "round/real_return", "ray/tune/real_return"} <= found

    with pytest.raises(dreamray.InputError, match=r"dynamics\.hidden as 8, not 9"):
        dreamray.sweep("heat.toml", *words, "dynamics.hidden=9")


@pytest.fixture(scope="module")
def one_ray():
    with ray_session(cpus=2, address=None):
        yield


def sweep(folder, text, *words, source="cartpole", **options):
    (folder / "sweep.toml").write_text(f"source = '{source}'\n{text}")
    try:
        return dreamray.sweep(folder / "sweep.toml", *TINY, *words, **{"out": folder / "out", "quiet": True} | options)
    finally:
        wait_until(lambda: ray.available_resources().get("CPU") == 2, seconds=15)  # it has given all back


@pytest.mark.slow
def test_shared_stages_are_computed_once_even_without_a_disk(tmp_path, one_ray, monkeypatch):
    # Any filesystem but the local one is treated as a URI's is.
    (tmp_path / "bucket").mkdir()
    bucket = fs.SubTreeFileSystem(str(tmp_path / "bucket"), fs.LocalFileSystem())
    monkeypatch.setattr(Storage, "at", lambda place: Storage(bucket, "sweep"))
    grid, tally = "[grid]\ndynamics.hidden = [4, 8]\ndream.temperature = [0.5, 2]", tmp_path / "tally"
    sweep(
        tmp_path,
        grid,
        "dynamics.kind=mdn_rnn",
        f"env.kwargs.tally={tally}",
        source=toy("Counting"),
        out="s3://bucket/sweep",
    )
    results = [record["result"] for record in records(tmp_path / "bucket" / "sweep")]
    collected_first = results[0]["rounds"][0]["real_steps"] - 4 * 6
    assert len(tally.read_text()) == sum(result["real_steps"] + 4 * 6 for result in results) - 3 * collected_first
    assert sorted(path.name[:5] for path in tmp_path.glob("bucket/sweep/shared/*")) == ["codec", "dynam", "dynam"]
    alone = train_tiny(toy("Counting"), tmp_path / "alone", f"env.kwargs.tally={tally}", "dream.temperature=2")
    assert agent_bytes(tmp_path / "bucket/sweep/trials/0003") == agent_bytes(alone)


@pytest.mark.slow
def test_asha_stops_poor_trials_and_they_stay_stopped(tmp_path, one_ray):
    # The longer its episodes, the more the Counting env pays.
    text = "scheduler = 'asha'\n[grid]\nenv.kwargs.length = [9, 8, 3, 2]"
    for _ in range(2):
        result = sweep(tmp_path, text, "rounds=3", source=toy("Counting"))
        assert result.best.values == {"env.kwargs.length": 9}
        assert [len(record["rounds"]) for record in records(tmp_path / "out")][::3] == [3, 1]
        assert result.rows[-1].trials == {"0003": "stopped"}
    page = (tmp_path / "out" / "report.html").read_text()
    assert "env.kwargs.length=9" in page and page.count("<img") == 3 and page.count("1 stopped") >= 1


@pytest.mark.slow
def test_pbt_hands_the_better_run_to_the_worse_trial(tmp_path, one_ray):
    text = "scheduler = 'pbt'\nsamples = 3\n[random]\ndream.temperature = { uniform = [0.5, 2] }"
    result = sweep(tmp_path, text, "rounds=3", "env.max_steps=200")
    lineages = [record["rounds"] for record in records(tmp_path / "out")]
    assert {len(lineage) for lineage in lineages} == {3}
    # Trials that began apart have ended with a first round in common.
    assert len({str(lineage[0]) for lineage in lineages}) < 3
    assert all(0.5 <= row.values["dream.temperature"] <= 2 for row in result.rows)
    assert len(list(tmp_path.glob("out/tune/0000/checkpoint_*"))) <= 3


def test_pbt_still_hands_over_after_a_trial_has_failed(tmp_path, one_ray):
    text = "scheduler = 'pbt'\n[grid]\ndynamics.learning_rate = [0.004, 0.005, 1e30]"
    # The rate that a trial is handed may be the one that fails, so it is the first fit alone that uses it.
    with pytest.raises(dreamray.RunError, match=r"1 of 3 trials unfinished.*Trial 0002 failed"):
        sweep(tmp_path, text, "rounds=3", "dynamics.later_updates=0")
    first, second = (record["rounds"] for record in records(tmp_path / "out")[:2])
    assert len(first) == len(second) == 3 and first[0] == second[0]


@pytest.mark.slow
def test_a_trial_that_dies_goes_on_and_one_that_keeps_failing_is_named(tmp_path, one_ray):
    grid = f"[grid]\nenv.kwargs = [{{ fault = 'die', once = '{tmp_path / 'once'}' }}, {{ fault = 'nan_obs' }}]"
    with pytest.raises(dreamray.RunError, match=r"1 of 2 trials unfinished.*Trial 0001 failed.*NaN"):
        sweep(tmp_path, grid, "rounds=1", source=toy("Faulty"))
    assert (tmp_path / "once").exists() and (tmp_path / "out" / "best.toml").exists()


def test_a_sweep_of_format_1_is_reported_and_goes_on(tmp_path, one_ray):
    shutil.copytree(TOYS.with_name("fixtures") / "format-1" / "sweep", tmp_path / "out")
    before = records(tmp_path / "out")
    assert "dream.temperature" in dreamray.report(tmp_path / "out").verdict
    grid = "settings.dynamics.head = 8\n[grid]\ndream.temperature = [0.5, 1.0]"
    sweep(tmp_path, grid, *BARELY, *TINY_ENCODER, "codec.updates=2", "rounds=2", source="pendulum")
    assert [record["rounds"][:-1] for record in records(tmp_path / "out")] == [record["rounds"] for record in before]
    with pytest.raises(dreamray.InputError, match=r"dynamics\.batch as 8, not 9"):
        sweep(tmp_path, grid, *BARELY, *TINY_ENCODER, "codec.updates=2", "dynamics.batch=9", source="pendulum")


@pytest.mark.slow
def test_a_trial_whose_env_raises_is_not_driven_again(tmp_path, one_ray):
    grid = f"[grid]\nenv.kwargs = [{{ fault = 'raise', once = '{tmp_path / 'once'}' }}]"
    with pytest.raises(dreamray.RunError, match=r"Trial 0000 failed.*the gearbox jammed"):
        sweep(tmp_path, grid, "rounds=1", source=toy("Faulty"))
    assert sweep(tmp_path, grid, "rounds=1", "report=true", source=toy("Faulty")).rows[0].trials == {"0000": "finished"}
    assert 'href="trials/0000/report.html"' in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.slow
def test_the_documented_tuner_works_with_trials_that_have_actors(tmp_path, one_ray, monkeypatch):
    trainable = dreamray.trainable
    monkeypatch.setattr(dreamray, "trainable", lambda source, **_: trainable(source, *TINY, rounds=1, workers=1))
    monkeypatch.setattr("ray.train.constants.DEFAULT_STORAGE_PATH", str(tmp_path))
    best = run_ray_example("sweeps.md")["tuner"].get_results().get_best_result()
    alone = train_tiny("cartpole", tmp_path / "alone", rounds=1, **best.config)
    assert best.metrics["return_mean"] == alone.result.return_mean
    assert agent_bytes(best.metrics["run"]) == agent_bytes(alone)
