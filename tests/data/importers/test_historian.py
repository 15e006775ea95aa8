from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import dreamray
from dreamray import InputError, cli
from dreamray.data.store import EpisodeStore

from helpers import write_table

OPTIONS = {"time": "when", "obs": "temp,sun", "action": "valve", "action_space": "Box(0, 100)", "reward": "none"}
HEADER = ["when", "temp", "sun", "valve"]


def rows_from(start="2026-01-05", count=200, minutes=15):
    """Row n has a temperature of n, so a splice shows as a step other than 1."""
    first = datetime.fromisoformat(start)
    return [[first + timedelta(minutes=minutes * n), float(n), n % 7 / 2, n % 50 + 0.5] for n in range(count)]


def imported(folder, rows, header=HEADER, separator=",", **options):
    file = write_table(folder / f"{len(list(folder.iterdir()))}.csv", [header, *rows], separator)
    return dreamray.import_logs(file, options.pop("out", file.with_suffix("")), **OPTIONS | options)


def steps(store):
    """Each step's observation, its action, and the next temperature or NaN."""
    tables = []
    for episode in EpisodeStore.open(store):
        obs = np.asarray(episode.obs["obs"])
        following = np.append(obs[1:-1, 0], obs[-1, 0] if episode.has_last_obs else np.nan)
        tables.append(np.column_stack([obs[:-1], (episode.action + 1) * 50, following]))
    return np.concatenate(tables)


def expected(numbers):
    numbers = np.array(numbers)
    following = np.where(np.isin(numbers + 1, numbers), numbers + 1, np.nan)
    return np.column_stack([numbers, numbers % 7 / 2, numbers % 50 + 0.5, following])


def spelled(spelling):
    return lambda rows: [[spelling(row[0]), *row[1:]] for row in rows]


def jittered(rows):
    lags = np.random.default_rng(0).integers(0, 20, len(rows)).tolist()
    return [[row[0] + timedelta(seconds=lag), *row[1:]] for row, lag in zip(rows, lags, strict=True)]


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows[::-1],
        lambda rows: [rows[n] for n in np.random.default_rng(0).permutation(len(rows))],
        lambda rows: rows[:120] + rows[100:],
        lambda rows: [*rows[:9], ["", "", "", ""], *rows[9:], ["Total", 1, 2, 3]],
        jittered,
        spelled(lambda time: f"{time:%d.%m.%Y %H:%M}"),
        spelled(lambda time: f"{time:%m/%d/%y %I:%M:%S %p}"),
        spelled(lambda time: f"{time:%d-%b-%Y %H:%M:%S}"),
        spelled(lambda time: f"{time + timedelta(hours=1):%Y-%m-%dT%H:%M:%S}+01:00"),
        spelled(lambda time: (time - datetime(1970, 1, 1)) // timedelta(milliseconds=1)),
        spelled(lambda time: round((time - datetime(1899, 12, 30)) / timedelta(days=1), 6)),
    ],
)
def test_a_log_as_people_export_it_gives_the_clean_ones_steps(tmp_path, change):
    log = imported(tmp_path, change(rows_from()))
    np.testing.assert_allclose(steps(log), expected(range(200)), atol=1e-4)
    notes = dict(log.notes)
    assert (notes["period"], notes["outages"], notes["time"][:19]) == ("15 min", "0", "2026-01-05 00:00:00")


def test_an_outage_is_not_spliced_and_a_blank_costs_only_its_row(tmp_path):
    rows = rows_from()
    rows[20][1], rows[30][2], rows[40][3] = "", "Bad Input", ""
    log = imported(tmp_path, rows[:60] + rows[61:100] + rows[112:])
    wanted = expected([n for n in range(200) if n not in (20, 30, 40, 60, *range(100, 112))])
    wanted[wanted[:, 0] == 39, 3] = 40  # Row 40 still shows where step 39 led.
    np.testing.assert_allclose(steps(log), wanted, atol=1e-4)
    assert "outages          2, 3.25 h in all\nblank cells      3\n" in str(log)


@pytest.mark.parametrize("order", [list, reversed, lambda rows: sorted(rows, key=lambda row: row[0])])
@pytest.mark.parametrize(("start", "first_changed", "hours"), [("2026-03-28", 104, 1), ("2026-10-24", 108, -1)])
def test_a_change_of_summer_time_is_no_gap_and_no_repeat(tmp_path, start, first_changed, hours, order):
    rows = rows_from(start)
    for row in rows[first_changed:]:
        row[0] += timedelta(hours=hours)
    log = imported(tmp_path, order(rows))
    np.testing.assert_allclose(steps(log), expected(range(200)), atol=1e-4)
    assert dict(log.notes)["time"].endswith(str(rows[-1][0]))


def test_a_missing_hour_on_another_day_is_an_outage(tmp_path):
    rows = rows_from("2026-03-21")
    assert dict(imported(tmp_path, rows[:104] + rows[108:]).notes)["outages"] == "1, 1 h in all"


def test_a_row_for_each_tag_gives_the_same_steps(tmp_path):
    rows = [
        [row[0], tag, value, "Good", "kW"]
        for row in rows_from()
        for tag, value in zip(HEADER[1:], row[1:], strict=True)
    ]
    rows[3 * 50][3] = "Bad"
    log = imported(tmp_path, sorted(rows, key=lambda row: row[1]), ["When", "TagName", "Value", "Quality", "Unit"], ";")
    np.testing.assert_allclose(steps(log), expected([n for n in range(200) if n != 50]), atol=1e-4)


def test_a_tag_that_is_stored_on_change_lasts_until_the_next(tmp_path):
    rows, changes = rows_from(), {0: 1.5, 3: 2.5, 40: 0.5, 45: 7.5, 170: 3.5}
    for n, row in enumerate(rows):
        row[2] = changes.get(n, "")
    wanted = [changes[max(first for first in changes if first <= n)] for n in range(200)]
    assert steps(imported(tmp_path, rows))[:, 1].tolist() == wanted


def test_uneven_samples_are_resampled(tmp_path):
    minutes = np.random.default_rng(0).uniform(6, 14, 300).cumsum()
    rows = [[datetime(2026, 1, 5) + timedelta(minutes=m), m, 0, 50.5] for m in minutes.tolist()]
    log = imported(tmp_path, rows)
    assert dict(log.notes)["period"] == "10 min, resampled from uneven times"
    np.testing.assert_allclose(np.diff(steps(log)[:, 0]), 10, atol=1e-2)


def test_a_longer_period_has_the_mean_of_its_actions(tmp_path):
    found = steps(imported(tmp_path, rows_from(count=48), period="1 hour"))
    np.testing.assert_allclose(found[:, [0, 2]], [[n, n + 2] for n in range(0, 48, 4)], atol=1e-4)


def test_parquet_gives_the_same_steps(tmp_path):
    parquet.write_table(
        pa.table(dict(zip(HEADER, map(list, zip(*rows_from(), strict=True)), strict=True))), tmp_path / "a.parquet"
    )
    log = dreamray.import_logs(tmp_path / "a.parquet", tmp_path / "logs", **OPTIONS)
    np.testing.assert_allclose(steps(log), expected(range(200)), atol=1e-4)
    (tmp_path / "b.parquet").write_text("when,temp\n1,2\n")
    with pytest.raises(InputError, match=r"b\.parquet: it cannot be read as Parquet"):
        dreamray.import_logs(tmp_path / "b.parquet", tmp_path / "other", **OPTIONS)


def test_appending_adds_what_is_new_and_nothing_else(tmp_path, capsys):
    rows = rows_from()
    store = imported(tmp_path, rows[:120], exogenous="SUN").folder
    file = write_table(tmp_path / "next.csv", [HEADER, *rows[100:]])
    assert cli.main(["import", str(file), "--out", str(store), "--append", "--time", "when", "--reward", "none"]) == 0
    assert "20 row(s) left out" in capsys.readouterr().out
    np.testing.assert_allclose(steps(store)[:, :3], expected(range(200))[:, :3], atol=1e-4)
    assert EpisodeStore.open(store).spec.names.exogenous == (1,)
    mark = EpisodeStore.open(store).mark
    for changes, cause in [({}, "has all of these steps already"), ({"obs": "sun,temp"}, "obs is .* in the store")]:
        with pytest.raises(InputError, match=cause):
            imported(tmp_path, rows, out=store, append=True, **changes)
    assert EpisodeStore.open(store).mark == mark


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (list, {"exogenous": "moon"}, "--exogenous: nothing is named 'moon'"),
        (list, {"exogenous": "*"}, "leaves nothing to control"),
        (list, {"period": "soon"}, "--period cannot be 'soon'"),
        (list, {"period": "1ms"}, "the limit; give a longer --period"),
        (list, {"action_space": "Box(0, 1)"}, "2026-01-05T00:15:00: the action"),
        (lambda rows: [[*row[:2], "(0.5)", row[3]] for row in rows], {}, "which is not a number"),
        (lambda rows: rows[:1], {}, "only one time"),
        (lambda rows: [[row[0], "", *row[2:]] for row in rows], {}, "temp holds no number"),
        (lambda rows: rows[:100] + spelled(lambda _: "noon")(rows[100:]), {}, r"100 row\(s\) have no date"),
    ],
)
def test_a_bad_log_gets_one_line_and_no_store(tmp_path, change, options, cause):
    with pytest.raises(InputError, match=cause):
        imported(tmp_path, change(rows_from()), out=tmp_path / "logs", **options)
    assert not (tmp_path / "logs").exists()
