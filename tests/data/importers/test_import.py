import csv
import gzip
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

import dreamray
from dreamray.cli import main
from dreamray.data.importers import arrays, sheets, splitting
from dreamray.data.store import EpisodeStore
from dreamray.envs.actions import Actions
from dreamray.envs.spaces import to_space

from helpers import random_rows, write_table

HEADER = ["episode", "obs_0", "obs_1", "action", "reward", "terminated", "truncated"]
ROWS = [
    [0, 0.5, 1000.25, 2, 1.5, 0, 0],
    [0, 1.5, -2.0, 1, 2.5, 1, 0],
    [1, 2.5, 3.0, 1, 0.0, 0, 0],
    [1, 3.5, 4.0, 3, -1.0, 0, 0],
    [1, 4.5, 5.0, 2, 3.0, 0, 1],
    [2, 5.5, 6.0, 2, 4.0, 0, 0],
]
# Each episode's first numbers of its known observations, its actions, its rewards and its ending.
CLEAN = [
    ([0.5, 1.5], [2, 1], [1.5, 2.5], "terminated"),
    ([2.5, 3.5, 4.5], [1, 3, 2], [0, -1, 3], "truncated"),
    ([5.5], [2], [4], "cut"),
]
WITH_LAST = [([*obs, obs[-1] + 0.25], *rest) for obs, *rest in CLEAN]
COLUMNS = dict(zip(HEADER, np.array(ROWS).T, strict=True))
TEXT = "".join(",".join(map(str, row)) + "\n" for row in [HEADER, *ROWS])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(logs, out="store", **options):
    store = EpisodeStore.open(dreamray.import_logs(logs, out, **options))
    actions = Actions(store.spec.action)
    return [
        (
            next(iter(e.obs.values()))[: len(e) + e.has_last_obs, 0].tolist(),
            np.ravel(actions.to_raw(e.action)).tolist(),
            e.reward.tolist(),
            e.ending,
        )
        for e in store
    ]


def saved(text, name="log.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def without(*names):
    kept = [place for place, name in enumerate(HEADER) if name not in names]
    return [[row[place] for place in kept] for row in [HEADER, *ROWS]]


def changed(row, column, value):
    rows = [list(each) for each in [HEADER, *ROWS]]
    rows[row - 1][HEADER.index(column)] = value
    return write_table(Path("log.csv"), rows)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace(",", "\t"),
        TEXT.replace(",", ";").replace(".", ",").replace("1000,25", "1.000,25"),
        "".join(",".join(f'"{cell}"'.replace(".", ",") for cell in row) + "\n" for row in [HEADER, *ROWS]),
        TEXT.replace("1000.25", '"1,000.25"').replace("-", "\u2212"),
        TEXT.replace(",", " ,  "),
        TEXT.replace(",", ", "),
        TEXT.replace(",", "   "),
        TEXT.replace("\n", "\n,m,m/s,gear,,,\n", 1),
        "Episode reward log, 3 runs\nsaved 2026-01-02,,,,,,\n\n" + TEXT,
        "sep=;\n" + TEXT.replace(",", ";"),
        TEXT.replace("\n", "\n\n,,,,,,\n  \n") + "# the end",
        TEXT.replace("\n", ",\n"),
        TEXT.replace(",0,0\n", ",FALSE,False\n").replace(",1,0\n", ",TRUE,no\n"),
        TEXT.replace(
            ",".join(HEADER), "Episode ID,State[0],State[1],Act,Reward (points),is_terminal,TimeLimit.truncated"
        ),
        TEXT.replace("\n0,", "\nrun A,").replace("\n1,", "\nrun B,", 1).replace("\n1,", "\n,"),
        "".join(f"{n - 1 if n else ''},{line},{0.1 if n else 'action_prob'}\n" for n, line in enumerate(TEXT.split())),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_episodes(text):
    assert read(saved(text)) == CLEAN
    assert EpisodeStore.open("store").episodes[0].obs["obs"][:2, 1].tolist() == [1000.25, -2]


@pytest.mark.parametrize(("delimiter", "joint"), [(" ", " "), (",", ","), (" ", ","), ("\t", " ")])
def test_savetxt(delimiter, joint):
    np.savetxt("log.txt", ROWS, delimiter=delimiter, header=joint.join(HEADER))
    assert read("log.txt") == CLEAN


def test_options_stand_in_for_what_a_table_does_not_say():
    np.savetxt("bare.txt", ROWS)
    assert read("bare.txt", "a", columns=HEADER) == CLEAN
    own = TEXT.replace(",".join(HEADER), "lap,x,speed,gear,points,crash,bell")
    names = {"obs": "X,spe*", "action": "gear", "reward": "points", "terminated": "crash", "truncated": "bell"}
    assert read(saved(own, encoding="utf-16"), "b", encoding="utf-16", episode="lap", **names) == CLEAN
    Path("log.csv.gz").write_bytes(gzip.compress(TEXT.encode()))
    assert read("log.csv.gz", "c") == CLEAN


def test_arrays_in_cells_as_pandas_saves_them():
    with Path("log.csv").open("w") as file:
        rows = [[row[0], f"[ {row[1]}\n  {row[2]:e}]", [row[3]], *row[4:]] for row in ROWS]
        csv.writer(file).writerows([["episode", "obs", *HEADER[3:]], *rows])
    assert read("log.csv") == CLEAN


def test_flags_or_a_step_count_alone_tell_episodes_apart():
    assert read(write_table(Path("a.csv"), without("episode")), "a") == CLEAN
    counted = [
        [step, *row] for step, row in zip(["step", 0, 1, 0, 1, 2, 0], without("episode", *HEADER[-2:]), strict=True)
    ]
    assert read(write_table(Path("b.csv"), counted), "b") == [(*episode[:3], "cut") for episode in CLEAN]


@pytest.mark.parametrize("names", [HEADER, HEADER[1:]])
@pytest.mark.parametrize("layout", [None, "steps", "rlds", "dreamer"])
def test_a_last_observation_in_a_row_of_its_own(layout, names):
    rows = []
    for number, (obs, actions, rewards, ending) in enumerate(WITH_LAST):
        filler, flags = [("", "") if layout in (None, "steps") else (0, 0)], [int(ending == e) for e in HEADER[-2:]]
        steps = list(zip(actions, rewards, strict=True))
        for place, step in enumerate(filler + steps if layout == "dreamer" else steps + filler):
            is_flagged = place == len(actions) - (layout is None)
            rows.append([number, obs[place], 0, *step, *(flags if is_flagged else [0, 0])][-len(names) :])
    assert read(write_table(Path("log.csv"), [names, *rows]), layout=layout) == WITH_LAST


@pytest.mark.parametrize("order", ["C", "F"])
def test_d4rl_arrays(order):
    obs = np.array(np.array(ROWS)[:, 1:3], order=order)
    after = np.where(np.array([1, 0, 1, 1, 0, 0])[:, None], np.roll(obs, -1, 0), obs + 0.25)
    np.savez_compressed(
        "log.npz",
        **{"observations": obs, "next_observations": after, "actions": COLUMNS["action"], "rewards": COLUMNS["reward"]},
        **{"terminals": COLUMNS["terminated"] > 0, "timeouts": COLUMNS["truncated"] > 0, "infos": np.array([{}])},
    )
    assert read("log.npz") == WITH_LAST


def test_a_file_for_each_episode_with_images_and_labels():
    Path("logs").mkdir()
    for number, (obs, actions, rewards, ending) in zip((2, 10, 11), WITH_LAST, strict=True):
        flags = {name: (np.arange(len(actions)) == len(actions) - 1) * (ending == name) for name in HEADER[-2:]}
        camera = np.full((len(obs), 3, 20, 20), number, np.uint8)
        observed = {"obs/state": np.float32(obs)[:, None], "obs/camera": camera, "label_angle": obs}
        np.savez(f"logs/episode{number}.npz", action=actions, reward=rewards, **observed, **flags)
    dreamray.import_logs("logs", "store", "env.image_size=[16,16]")
    for episode, number, (obs, *_) in zip(EpisodeStore.open("store"), (2, 10, 11), WITH_LAST, strict=True):
        assert episode.obs["state"][:, 0].tolist() == episode.labels["angle"][:, 0].tolist() == obs
        assert episode.obs["camera"].shape == (len(obs), 16, 16, 3) and (episode.obs["camera"] == number).all()


@pytest.mark.parametrize(
    ("options", "endings"),
    [
        ({"done_means": "terminated"}, ["terminated", "terminated", "cut"]),
        ({"done_means": "Truncated"}, ["truncated", "truncated", "cut"]),
        ({"time_limit": 3}, ["terminated", "truncated", "cut"]),
    ],
)
def test_a_lone_done_needs_an_option(options, endings):
    log = write_table(Path("log.csv"), [[*HEADER[:5], "done"], *([*row[:5], max(row[5:])] for row in ROWS)])
    with pytest.raises(dreamray.InputError, match=r"row 3: done may mean.*--done-means"):
        read(log)
    assert [episode[3] for episode in read(log, **options)] == endings


@pytest.mark.parametrize(
    ("row", "column", "value", "message"),
    [
        (5, "obs_1", "", "row 5: the observation is blank.*--gaps split"),
        (5, "reward", "NaN", "row 5: the reward is blank.*--gaps split"),
        (4, "action", "#N/A", "row 4: the action is blank.*--layout dreamer"),
        (5, "obs_0", "1e300", "row 5: the observation"),
        (5, "terminated", 1, "row 5: the episode ends here, yet"),
        (5, "obs_0", "left", "row 5: obs_0 is 'left'"),
        (5, "obs_0", "1,2", "row 5 has 8 cell"),
        (5, "episode", 7, "row 6: an episode goes on after"),
        (1, "obs_1", "obs_0", "two columns are named"),
        (1, "reward", "points", "--reward, from points, or give --reward none"),
    ],
)
def test_a_fault_is_named_with_its_row_and_leaves_nothing(row, column, value, message):
    with pytest.raises(dreamray.InputError, match=f"log.csv: .*{message}"):
        read(changed(row, column, value), action_space="Discrete(4)")
    assert [path.name for path in Path().iterdir()] == ["log.csv"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TEXT.replace("\n", "\n \n").replace("3.5", "x"), {}, "row 9: obs_0"),
        ("obs;action;reward\n1,234;0;1\n", {}, "row 2: 1,234 may have.*--decimal"),
        ("obs;action;reward\n1,5;0;1\n2.5;0;1\n", {}, "row 3: obs is '2.5'"),
        (
            "step,obs,action,reward\n" + "".join(f"{n},0,0,0\n" for n in (0, 1, 2, 3, 5)),
            {},
            "row 5: the next row's step",
        ),
        ("obs,next_obs,action,reward\n0,1,0,0\n5,6,0,0\n", {}, "row 2: the next observation differs"),
        ("is_first,obs,action,reward\n1,0,0,0\n", {}, "--layout"),
        ("1,2,3\n4,5,6\n", {}, "--columns"),
        ("", {}, "no row"),
        ("caf\xe9,obs\n", {"encoding": "ascii"}, "--encoding"),
        (TEXT, {"action_space": "Discrete(3)"}, r"row 5: the action \[3.0\] is outside"),
        (TEXT, {"action_space": "Box(0, 2)"}, "row 5: the action"),
        (TEXT, {"observation_space": "Box(0, 1, (3,))"}, "a row has 2 number"),
        (TEXT, {"action_space": "__import__('os')"}, "is no space"),
        (TEXT, {"obs": "ob_1"}, "did you mean obs_1"),
    ],
)
def test_what_is_ambiguous_or_wrong_names_its_option(text, options, message):
    with pytest.raises(dreamray.InputError, match=message):
        read(saved(text), **options)


def test_gaps_can_split_episodes():
    assert read(changed(5, "obs_1", ""), gaps="split")[1:3] == [
        ([2.5], [1], [0], "cut"),
        ([4.5], [2], [3], "truncated"),
    ]


def test_arrays_are_never_unpickled_and_must_agree_in_length():
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    np.savez("a.npz", obs=np.array([Trap()]), action=[0], reward=[0])
    np.savez("b.npz", obs=np.zeros((5, 2)), action=[0, 1], reward=[0, 1])
    for name, message in (
        ("a.npz", "never unpickled"),
        ("b.npz", "ragged from row 2"),
        (saved("x", "c.npz"), "damaged"),
    ):
        with pytest.raises(dreamray.InputError, match=message):
            read(name)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("actions", "given", "space"),
    [
        ([[-1], [1], [0]], None, Discrete(3, start=-1)),
        ([[0], [100], [7]], None, Box(0, 100, (1,))),
        ([[0.5], [-1], [0]], None, Box(-1, 0.5, (1,))),
        ([[0, 2], [1, 0], [1, 1]], None, MultiDiscrete([2, 3])),
        ([[0, 1], [1, 0], [0, 1]], None, Discrete(2)),
        ([[0], [1], [1]], "Box(-2.0, 2.0, (1,), float32)", Box(-2, 2, (1,))),
        ([[0, 0.5]] * 3, "Tuple(Discrete(2), Box(0, 1, (1,)))", Tuple([Discrete(2), Box(0, 1, (1,))])),
        ([[0, 0.5]] * 3, Dict(a=Discrete(2), b=Box(0, 1, ())), Dict(a=Discrete(2), b=Box(0, 1, ()))),
    ],
)
def test_the_action_space_is_guessed_or_given(actions, given, space):
    np.savez("log.npz", obs=np.zeros((3, 2)), actions=actions, rewards=np.zeros(3))
    assert to_space(dreamray.import_logs("log.npz", "store", action_space=given).spec.action) == space


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.booleans(), st.booleans())
def test_every_step_arrives_once_however_the_file_is_cut_up(tmp_path_factory, lengths, as_table, named):
    folder, ends = tmp_path_factory.mktemp("logs"), np.cumsum(lengths)
    numbers = np.arange(ends[-1])
    columns = {"obs": numbers, "action": numbers % 2, "reward": -numbers, "terminated": np.isin(numbers, ends - 1) * 1}
    columns |= {"episode": np.repeat(np.arange(len(lengths)), lengths)} if named else {}
    np.savez(folder / "log.npz", **columns)
    write_table(folder / "log.csv", [columns, *zip(*columns.values(), strict=True)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_BLOCK_BYTES", 300)
        patch.setattr(sheets, "MAX_ROW_BYTES", 90)
        patch.setattr(splitting, "MAX_EPISODE_BYTES", 600)
        episodes = read(folder / ("log.csv" if as_table else "log.npz"), folder / "store")
    assert [reward for episode in episodes for reward in episode[2]] == (-numbers).tolist()
    assert [1 - rewards[-1] for *_, rewards, ending in episodes if ending == "terminated"] == ends.tolist()
    for obs, _, rewards, ending in episodes:
        assert obs == list(range(int(-rewards[0]), int(-rewards[-1]) + 1 + (ending == "cut")))


def test_memory_does_not_grow_with_the_logs(monkeypatch):
    monkeypatch.setattr(arrays, "_BLOCK_BYTES", 2**16)
    monkeypatch.setattr("dreamray.data.store._SHARD_BYTES", 2**17)
    peaks = []
    for rows in (5000, 50_000):
        ends = np.arange(rows) % 100 == 99
        np.savez(f"{rows}.npz", obs=np.ones((rows, 20)), action=ends, reward=ends, terminated=ends)
        tracemalloc.start()
        assert dreamray.import_logs(f"{rows}.npz", f"store{rows}").steps == rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_the_command_says_what_it_understood_and_overwrites_nothing(capfd):
    log = saved("".join(f"{line},{0 if n else chr(27) + '[2J'}\n" for n, line in enumerate(TEXT.split())))
    assert main(["import", log, "--out", "store"]) == 0
    out = capfd.readouterr().out
    assert "3 (1 cut, 1 terminated, 1 truncated)" in out and "Discrete(3, start=1)" in out and "obs_0, obs_1" in out
    assert r"\x1b[2J" in out
    assert main(["import", log, "--out", "store"]) == 2 and "exists already" in capfd.readouterr().err


def test_a_named_env_gives_the_spaces_of_its_logs(tmp_path):
    log = write_table(tmp_path / "log.csv", random_rows(gym.make("CartPole-v1"), 3))
    store = EpisodeStore.open(dreamray.import_logs(log, tmp_path / "store", env="CartPole-v1"))
    assert len(store) == 3 and store.spec.observation.high[0] == pytest.approx(4.8)
