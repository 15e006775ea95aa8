import csv
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dreamray import InputError
from dreamray.tools.sweeps.plan import read_plan
from dreamray.tools.sweeps.table import Row, Sweep

EXAMPLES = sorted((Path(__file__).parents[3] / "experiments" / "sweeps").glob("*.toml"))


def plan_of(folder, text, *overrides, source="source = 'cartpole'\n"):
    (folder / "sweep.toml").write_text(source + text)
    return read_plan(folder / "sweep.toml", overrides, {})


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_example_makes_several_trials(path):
    assert len(read_plan(path, (), {}).trials) > 1


@pytest.mark.parametrize(
    "grid",
    [
        "[grid]\ndream.temperature = [1, 2]",
        "[grid]\n'dream.temperature' = [1, 2]",
        "[grid.dream]\ntemperature = [1, 2, 1]",
    ],
)
def test_every_point_gets_every_seed(tmp_path, grid):
    trials = plan_of(tmp_path, f"seeds = 2\n{grid}", "seed=7").trials
    assert [tuple(values.values()) for values in trials.values()] == [(1, 7), (1, 8), (2, 7), (2, 8)]


@given(st.floats(1e-6, 1), st.floats(1, 99), st.sampled_from(["uniform", "log_uniform", "LogUniform"]))
def test_draws_stay_in_their_range_and_repeat(tmp_path_factory, low, high, name):
    text = f"samples = 6\n[random]\ndream.temperature = {{ {name} = [{low}, {high}] }}\nrounds.integer = [2, 900]"
    points, again = (plan_of(tmp_path_factory.mktemp("plan"), text).points for _ in range(2))
    assert points == again and len(points) == 6
    assert all(low <= point["dream.temperature"] <= high and isinstance(point["rounds"], int) for point in points)


def test_a_path_is_from_the_current_folder_or_else_from_the_file(tmp_path, monkeypatch):
    (tmp_path / "sweeps").mkdir()
    monkeypatch.chdir(tmp_path)
    for folder in (tmp_path / "sweeps", tmp_path):
        (folder / "robot.py").touch()
        plan = plan_of(tmp_path / "sweeps", "", source="source = 'robot.py:make'")
        assert plan.base["env"]["id"] == f"{folder / 'robot.py'}:make"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[grid]\ndream.temprature = [1]", "did you mean dream.temperature"),
        ("[grid]\ndream.temperature = 1", "grid.dream.temperature cannot be 1; give a list"),
        ("[grid]\ndream.temperature = []", "give a list"),
        ("[grid]\ndream.temperature = [1, -1]", "dream.temperature cannot be -1"),
        ("[random]\ndream.temperature = { uniform = [-1, 99] }", "dream.temperature cannot be -1"),
        ("[random]\ndream.temperature = { uniform = [2, 1] }", "lowest value first"),
        ("[random]\ndream.temperature = { uniform = 2 }", "or a range"),
        ("[grid]\nrounds = [1]\n[random]\nrounds = [1]", "both"),
        ("rounds = 3", r"go under \[settings\]"),
        ("seed = 3", "did you mean seeds"),
        ("seeds = 0", "a count from 1"),
        ("samples = 3", r"needs a \[random\]"),
        ("scheduler = 'hyperband'", "'asha' or 'pbt'"),
        ("scheduler = 'PBT'\n[grid]\ndynamics.hidden = [8, 16]", "pbt cannot vary dynamics.hidden"),
        ("samples = 1_000_000_000\n[random]\nrounds = [1, 2]", "limit is 10,000"),
    ],
)
def test_a_bad_sweep_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        plan_of(tmp_path, text)


def test_a_value_stays_text_in_a_spreadsheet():
    row = Row(values={"env.kwargs.name": "=1+1", "env.kwargs.tilt": -2.0}, trials={"0000": "finished"})
    assert list(csv.reader(io.StringIO(Sweep("here", [row]).to_csv())))[1][:2] == ["'=1+1", "-2.0"]
