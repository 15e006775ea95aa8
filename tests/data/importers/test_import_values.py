"""Logs whose order, totals, precision or endings could be misread without a word."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import dreamray
from dreamray.data.importers import arrays, sheets
from dreamray.data.importers.times import read_times
from dreamray.data.store import EpisodeStore
from dreamray.envs.actions import Actions


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported(lines, out="store", **options):
    Path("log.csv").write_text("".join(f"{line}\n" for line in lines))
    return dreamray.import_logs("log.csv", out, **options)


def seen(store):
    return [episode.obs["obs"][: episode.known_frames, -1].tolist() for episode in EpisodeStore.open(store)]


def timed(name, times, newest_first=False):
    """The observation counts the steps."""
    rows = [f"{time},{step},{step % 2},1" for step, time in enumerate(times)]
    return [f"{name},obs,action,reward", *(rows[::-1] if newest_first else rows)]


RISING = [
    ("timestamp", ["2023-12-31 23:59:58", "2023-12-31 23:59:59.5", "2024-01-01 00:00:01"]),
    ("t", ["2024-06-01T08:00:00", "2024-06-01T08:00:01", "2024-06-01T08:00:02"]),
    ("step", ["08:00:00", "08:00:01", "08:00:02"]),
    ("DateTime (UTC)", ["2024-10-27T02:59:00+02:00", "2024-10-27T02:00:00+01:00", "2024-10-27T01:01:00Z"]),
    ("Date", ["30.01.2024", "31.01.2024", "01.02.2024"]),
    ("date", ["11/01/24", "12/01/24", "01/02/24"]),
    ("date", ["12/30/2023", "12/31/2023", "1/1/2024"]),
    ("date", ['"Mon, 30 Dec 2024"', "31-Dec-2024", '"January 1st, 2025"']),
    ("date", [20231231, 20240101, 20240102]),
    ("Date,Time", ["13/01/2024,9:00", "13/01/2024,17:00", "14/01/2024,9:00"]),
    ("date,t", ["2024-01-13,9:00", "2024-01-13,17:00", "2024-01-14,9:00"]),
    ("time", ["11:59:00 AM", "12:00:00 PM", "1:00:00 PM"]),
    ("time", ["23:59:58", "23:59:59", "00:00:00", "00:00:01"]),
    ("time", [22, 23, 0, 1]),
    ("time", [f"2024-10-27 0{clock}" for clock in ("1:30", "2:00", "2:30", "2:00", "2:30", "3:00")]),
    ("time", ["10:00", "10:00", "10:01", "", "10:02"]),
    ("time", ["Dec 30 14:00:00", "Dec 31 09:00:00", "Jan 1 08:00:00", "Jan 2 07:00:00"]),
    ("date", ["Nov 2023", "Dec 2023", "Jan 2024"]),
    ("time", ["0.9 s", "1.0 s", "1.1 s"]),
    ("time_s", [0, 0.1, 0.2]),
    ("elapsed", [0, 0.1, 0.2]),
    ("created_at", [1_700_000_000, 1_700_000_005, 1_700_000_009]),
    ("step", [0, 1, 2]),
    ("t", [10.0, 10.5, 11.0]),
]


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize(("name", "times"), RISING)
def test_steps_arrive_oldest_first(name, times, newest_first):
    store = imported(timed(name, times, newest_first))
    assert seen(store) == [list(range(len(times)))]
    assert ("read from the bottom" in str(store)) == newest_first


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-05T14:07:09",
        "2024-03-05 15:07:09 +01:00",
        "2024/3/5 14:07:09 UTC",
        "20240305T140709",
        "2024-03-05_14-07-09",
        "05.03.2024, 14:07:09,0",
        "5 März 2024 14:07:09",
        "Tue Mar  5 14:07:09 2024",
        "March 5, 2024 2:07:09 p.m.",
    ],
)
def test_spellings_of_one_moment(text):
    assert read_times(pa.array([text]), "dmy").tolist() == [[1709647629, 1709647629]]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("time_left", [3, 2, 1]),
        ("duration", ["0:30", "0:20", "0:10"]),
        ("solve_time", [0.3, 0.2, 0.1]),
        ("time", ["noon", "dusk", "dawn"]),
        ("time", ["10:00", "10:00", "10:00"]),
        ("time", [0.031, 0.012, 0.034]),
        ("step,time", ["0,0.03", "1,0.01", "2,0.02"]),
        ("step,time", ["0,30", "1,20", "2,10"]),
        ("terminated,time", ["0,30", "0,20", "1,10"]),
    ],
)
def test_what_is_no_clock_turns_nothing_round(name, values):
    assert seen(imported(timed(name, values))) == [[0, 1, 2]]


@pytest.mark.parametrize("order", ["012345", "543210", "345012", "210543"])
@pytest.mark.parametrize("boundary", ["episode", "terminated"])
@pytest.mark.parametrize("clock", ["timestamp", "time", "step"])
@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_episodes_in_any_order_and_blocks(order, boundary, clock, suffix, monkeypatch):
    monkeypatch.setattr(arrays, "_BLOCK_BYTES", 200)
    monkeypatch.setattr(sheets, "MAX_ROW_BYTES", 70)
    steps = np.array(list(order), int)
    columns = {"obs": steps, "action": steps % 2, "reward": steps * 10}
    columns[clock] = steps.astype("datetime64[s]") if clock == "timestamp" else steps % 3
    columns[boundary] = steps // 3 if boundary == "episode" else (steps % 3 == 2) * 1
    np.savez("log.npz", **columns)
    rows = [columns, *zip(*columns.values(), strict=True)]
    Path("log.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    store = dreamray.import_logs(f"log.{suffix}", "store")
    assert sorted(seen(store)) == [[0, 1, 2], [3, 4, 5]]
    assert sorted(episode.reward.tolist() for episode in EpisodeStore.open(store)) == [[0, 10, 20], [30, 40, 50]]


@pytest.mark.parametrize(("name", "marks"), [("terminated", "0101"), ("step", "0101"), ("episode", "0011")])
def test_a_date_for_each_episode_may_fall(name, marks):
    rows = [f"{mark},2024-06-{day}" for mark, day in zip(marks, (22, 22, 21, 21), strict=True)]
    assert seen(imported(timed(f"{name},date", rows))) == [[0, 1], [2, 3]]


def test_a_time_that_starts_again_begins_an_episode():
    assert seen(imported(timed("time", [0, 0.5, 1, 0, 0.5]))) == [[0, 1, 2], [3, 4]]


def test_episodes_that_are_named_once_keep_their_rows_when_turned_round():
    rows = ["b,9:03", ",9:02", "a,9:01", ",9:00"]
    assert seen(imported(timed("episode,time", rows[::-1], newest_first=True))) == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("name", "times", "message", "options", "expected"),
    [
        (
            "time",
            ["9:00", "9:02", "9:01", "9:03"],
            "row 3: time goes back.*--time none",
            {"time": "none"},
            [0, 1, 2, 3],
        ),
        ("date", ["01/02/2024", "02/01/2024"], "row 2: date may have.*--date-order", {"date_order": "dmy"}, [1, 0]),
        ("date", ["01/02/2024", "02/01/2024"], "row 2: date may have.*--date-order", {"date_order": "mdy"}, [0, 1]),
        ("step,time", ["0,9:02", "1,9:01"], "row 3: time falls while the step rises", {"step": "none"}, [1, 0]),
    ],
)
def test_an_unclear_order_is_refused_until_an_option_settles_it(name, times, message, options, expected):
    with pytest.raises(dreamray.InputError, match=message):
        imported(timed(name, times))
    assert seen(imported(timed(name, times), **options)) == [expected]


def test_any_column_can_be_named_as_the_time_and_be_observed_too():
    lines = timed("moment", ["1970-01-02 00:00", "1970-01-02 00:01"], newest_first=True)
    [episode] = EpisodeStore.open(imported(lines, time="moment", obs="moment,obs"))
    assert episode.obs["obs"][:2].tolist() == [[86400, 0], [86460, 1]]


HEADER = "robot,episode,obs,action,reward"
FIRST, SECOND = ["ada,1,0.5,1,2", "ada,1,1.5,0,2"], ["bob,2,2.5,1,2", "bob,2,3.5,1,3"]


@pytest.mark.parametrize(
    "rows",
    [
        *([*FIRST, *SECOND, f"{label},6,8,3,9"] for label in ("Total", "SUM:", "Grand Total", "Summe", "Gesamt", "Σ")),
        [*FIRST, *SECOND, "Average,1.5,2,0.75,2.25"],
        [*FIRST, *SECOND, "Total,6,8,3,9", "Mean,1.5,2,0.75,2.25", "Max,2,3.5,1,3"],
        [*FIRST, *SECOND, ",,,Total,9"],
        [*FIRST, "Average,1,1,0.5,2", *SECOND, "Average,2,3,1,2.5"],
        [*FIRST, "robot no one Total,1,2,1,4", *SECOND],
        [*FIRST, *SECOND, "Total,9"],
        ["Total,,8,3,9", *FIRST, *SECOND],
        [*FIRST, ",1 Total,2,1,4", *SECOND, ",2 Total,6,2,5", ",Grand Total,8,3,9"],
        [*FIRST, "ada Average,,1,0.5,2", *SECOND, "bob Average,,3,1,2.5"],
        [*FIRST, "Subtotal,1,2,1,4", *SECOND, "Subtotal,2,6,2,5", ",,8,3,9"],
        [*FIRST, *SECOND, ",6,8,3,9"],
        [*FIRST, *SECOND, ",,,,9"],
    ],
)
def test_totals_are_dropped_and_counted(rows):
    store = imported([HEADER, *rows])
    assert seen(store) == [[0.5, 1.5], [2.5, 3.5]] and store.spec.action.n == 2
    assert f"{len(rows) - 4} row(s) of totals" in str(store)


def test_totals_in_a_table_of_spaces_and_below_times_that_fall():
    rows = ["time obs action reward", "9:02 2 0 1", "9:01 1 1 1", "9:00 0 1 1", "Grand Total 3 2 3"]
    assert seen(imported(rows)) == [[0, 1, 2]]


@pytest.mark.parametrize(
    "lines",
    [
        ["obs,action,reward", "1,0,0", "2,1,1", "3,1,1"],
        ["obs,action,reward", "0,0,0", "1,1,1", "2,0,2", "3,1,3"],
        ["episode,obs,action,reward", "7,1,1,2", "7,1,1,3", "7,1,1,4", "7,3,3,9"],
        timed("quality", ["good", "average", "poor", "average"]),
        timed("pooling", ["sum", "sum", "mean", "mean"]),
        timed("note", ["", "total loss of grip", ""]),
        timed("quality", ["good", "poor", "average"]),
        timed("driver", ["Ada", "Max", "Bob"]),
    ],
)
def test_steps_that_resemble_totals_are_kept(lines):
    store = imported(lines)
    assert (store.steps, store.total_rows) == (len(lines) - 1, 0)


@pytest.mark.parametrize(
    ("centre", "change", "dtype"),
    [(1.7e9, 30.5, "float64"), (101325, 0.04, "float64"), (48.858, 2e-5, "float64"), (0.1, 0.3, "float32")],
)
def test_small_changes_around_a_large_value_survive(centre, change, dtype):
    values = centre + change * np.array([0, 1, -1, 0.3, -0.7])
    store = EpisodeStore.open(imported(["obs,action,reward", *(f"{value},{value},1" for value in values)]))
    assert store.spec.observation.dtype == store.spec.action.dtype == dtype
    assert store.episodes[0].obs["obs"][:5, 0].tolist() == values.tolist()
    played = Actions(store.spec.action).to_raw_batch(store.episodes[0].action)
    np.testing.assert_allclose(played[:, 0], values, rtol=0, atol=change / 1000)


def test_a_column_that_only_moves_later_is_precise_too(monkeypatch):
    monkeypatch.setattr(arrays, "_BLOCK_BYTES", 300)
    np.savez("log.npz", obs=48.858 + 1e-5 * np.arange(-20, 9).clip(0), action=np.zeros(29), reward=np.zeros(29))
    assert dreamray.import_logs("log.npz", "store").spec.observation.dtype == "float64"


def test_a_narrow_box_far_from_zero_is_as_it_was_typed():
    lines = ["obs,action,reward", "0,1700000010.5,0", "1,1700000100,0"]
    with pytest.raises(dreamray.InputError, match="row 3: the action"):
        imported(lines, action_space="Box(1700000001, 1700000061)")


def test_rewards_that_float32_cannot_tell_apart_are_refused():
    with pytest.raises(dreamray.InputError, match="subtract a constant"):
        imported(["obs,action,reward", "0,0,1700000001", "1,1,1700000002"])


@pytest.mark.parametrize(
    ("lengths", "options", "truncated"),
    [([2, 4, 3], {}, []), ([2, 4, 3], {"time_limit": 4}, [4]), ([4, 2, 4, 4], {}, [4, 4, 4])],
)
def test_both_flags_are_a_failure_except_at_the_time_limit(lengths, options, truncated):
    rows = [f"0,0,1,{step == length - 1},{step == length - 1}" for length in lengths for step in range(length)]
    summary = imported(["obs,action,reward,terminated,truncated", *rows], **options)
    store = EpisodeStore.open(summary)
    assert [len(episode) for episode in store if episode.ending != "terminated"] == truncated
    assert dict(summary.endings) == Counter(episode.ending for episode in store)
