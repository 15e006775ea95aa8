import importlib
import json
import subprocess
from pathlib import Path

import pytest

import dreamray
from dreamray.config.run import RunConfig
from dreamray.config.sources import read_settings

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
PAGE = "before\n<!-- table bodies -->\nstale\n<!-- end -->\nafter\n"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


@pytest.fixture
def commit(tmp_path, monkeypatch):
    """Commits one file to a new repository, in which the package then seems to lie."""

    def write(name, text):
        (tmp_path / name).write_text(text)
        for words in (["init"], ["add", name], ["commit", "--no-gpg-sign", "-m", text]):
            git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *words]
            subprocess.run(git, cwd=tmp_path, check=True, capture_output=True)

    (tmp_path / "src").mkdir()
    monkeypatch.setattr(dreamray, "__file__", str(tmp_path / "src" / "code"))
    write("src/code", "first")
    return write


def run(task, seed, score, **others):
    row = {"task": task, "seed": seed, "overrides": [], "return": score, "sem": 2, "real_steps": 1000, "curve": []}
    return row | {"core_minutes": 3.0, "commit": "aaa", "cpu": "Slow"} | others


def test_measuring_resumes_and_only_a_change_to_the_source_outdates_it(load, commit, tmp_path):
    measure, calls, broken = load("measure"), tmp_path / "calls", tmp_path / "broken"
    (script := tmp_path / "script.py").write_text(
        f"import os, sys\nprint(sys.argv[1], file=open({str(calls)!r}, 'a'))\nprint('{{\"score\": 7}}')\n"
        f"sys.exit(sys.argv[1] == '2' and os.path.exists({str(broken)!r}))"
    )
    jobs = load("measurements").script(f"{script} {{seed}}", [1, 2, 3])

    def seeds_run(failing=()):
        calls.write_text("")
        assert measure.measure({"toy": jobs}, tmp_path) == list(failing)
        return calls.read_text().split()

    broken.touch()
    assert seeds_run(failing=[jobs[1]]) == ["1", "2", "3"]
    broken.unlink()
    assert seeds_run() == ["2"]
    commit("README.md", "words")
    assert seeds_run() == []
    commit("src/code", "second")
    assert seeds_run() == ["1", "2", "3"]
    rows = [json.loads(line) for line in (tmp_path / "toy.jsonl").read_text().splitlines()]
    assert [row["seed"] for row in rows] == [1, 3, 2, 1, 2, 3] and len({row["commit"] for row in rows}) == 2
    assert all(row["score"] == 7 and row["cpu"] for row in rows)
    (tmp_path / "src" / "code").write_text("not committed")
    with pytest.raises(SystemExit, match="no edits"):
        seeds_run()


def test_a_table_shows_the_newest_result_of_each_task_and_seed(load, tmp_path):
    stored, filled = load("stored"), load("tables").filled
    stored.add(tmp_path / "b.jsonl", [run("Ant-v5", 1, 111), run("Ant-v5", 2, 222)])
    page = filled(PAGE, stored.read(tmp_path))
    assert page.startswith("before\n") and page.endswith("Commit aaa, on Slow.\n\n<!-- end -->\nafter\n")
    assert "| Ant-v5 | 1, 2 | 111 ± 2; 222 ± 2 | 1,000 | 3.0 | 3,942 |" in page and "stale" not in page
    later = {"commit": "bbb", "cpu": "Fast", "date": "2027"}
    other_method = run("Ant-v5", 1, 444, overrides=["controller.kind=cma"], **later)
    stored.add(tmp_path / "a.jsonl", [run("Ant-v5", 2, 333, **later), other_method])
    page = filled(page, stored.read(tmp_path))
    assert "| 1 | 111 ± 2 | 1,000 | 3.0 | 3,942 | aaa, on Slow |" in page
    assert "| 2 | 333 ± 2 | 1,000 | 3.0 | 3,942 | bbb, on Fast |" in page
    assert "222" not in page and "444" not in page
    assert "444" in filled(PAGE.replace("bodies", "other_runs"), stored.read(tmp_path))


def test_a_mean_needs_every_task_and_weighs_them_alike(load):
    mean_lines, rows = load("tables").mean_lines, [run("a", 1, 100), run("a", 2, 300)]
    assert mean_lines(rows, "both", ["a", "b"]) == []
    assert mean_lines([*rows, run("b", 1, 600)], "both", ["a", "b"])[0][0]["Return"] == "400"


def test_the_manual_shows_the_stored_results(load):
    stored, tables = load("stored"), load("tables")
    for page in tables.PAGES:
        text = page.read_text()
        assert "<!-- table " in text
        assert text == tables.filled(text, stored.read(stored.RESULTS)), "run python benchmarks/measure.py --write-only"


def test_every_declared_task_has_valid_settings(load):
    control, tasks = load("control"), load("measurements").TASKS

    def config(task):
        source, *words = control.protocol(task)
        return RunConfig.parse(read_settings(source, [*words, *control.ONE_CORE], {})[1])

    configs = {task: config(task) for names in tasks.values() for task in names}
    assert configs["pixels/walker-walk"].env.kwargs == {"render_kwargs": {"camera_id": 0, "height": 64, "width": 64}}
    assert configs["pixels/walker-walk"].env.pixels and not configs["walker-walk"].env.pixels
    assert (configs["Taxi-v3"].budget.real_steps, configs["Taxi-v3"].evaluation.episodes) == (50_000, 100)
    assert (configs["take-cover"].budget.real_steps, configs["take-cover"].env.action_repeat) == (None, 4)
