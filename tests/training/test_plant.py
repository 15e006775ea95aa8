import dataclasses
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import dreamray
from dreamray import InputError, cli
from dreamray.agents.agent import Agent
from dreamray.agents.moments import beside_its_log, replaying_dream
from dreamray.data.store import EpisodeStore
from dreamray.models.held_out import HeldOut, best_unit_weight
from dreamray.tools.play.controls import Controls
from dreamray.tools.play.game import Game

from helpers import FREQUENT, agent_bytes, registered, train_tiny, write_table

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "experiments" / "plants"))
from plants import Building, Logged, Reactor, play, score, write_log  # noqa: E402

GOAL = {"reward": f"{ROOT}/experiments/plants/plants.py:building", "limits": Building.limits}
QUICK = ["dynamics.kind=linear", "controller.updates=3", "controller.horizon=24", "report=false"]


def logs_of(folder, plant=Building, steps=960, dither=2.0, start="2026-01-01", **options):
    write_log(folder / "plant.csv", plant, Logged(plant, dither), steps, 0, start)
    columns = {"obs": plant.obs, "exogenous": plant.exogenous, "action": plant.actions, "action_space": "Box(0, 100)"}
    return dreamray.import_logs(
        folder / "plant.csv", folder / "logs", time="timestamp", reward="none", **columns | options
    )


def train(logs, *words, out="run", **settings):
    return dreamray.train(logs, *QUICK, *words, out=Path(logs).parent / out, quiet=True, **GOAL | settings)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The manual's page, as it is written."""
    folder, page = tmp_path_factory.mktemp("manual"), (ROOT / "docs" / "plant-logs.md").read_text()
    write_log(folder / "plant.csv", Building, Logged(Building), 2880, 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for kind, code in re.findall(r"```(\w*)\n(.*?)```", page.partition("## Next month")[0], re.DOTALL):
            if named := re.match(r"# (\w+\.py)\n", code):
                (folder / named[1]).write_text(code)
            elif kind == "py":
                exec(code, {})
            for line in re.findall(r"^dreamray (.*)", code.replace("\\\n", "") * (not kind), re.MULTILINE):
                assert cli.main(shlex.split(line)) == 0, line
    return folder / "run"


def test_the_manuals_controller_saves_what_its_estimate_says(run):
    estimate = json.loads((run / "result.json").read_text())["estimate"]
    (reward, outside), (before, _) = (
        score(Building, each, 2880, range(1)) for each in (dreamray.load(run), Logged(Building))
    )
    assert (
        0.15 < estimate["gain_low"] < (reward - before) / -before < estimate["gain_high"] < estimate["gain_low"] + 0.15
    )
    assert estimate["low"] < reward < estimate["high"] and outside < 0.01 and estimate["model"] == "linear"


def test_the_report_has_the_estimate_and_beats_persistence(run):
    page, errors = (run / "report.html").read_text(), json.loads((run / "report.json").read_text())["forecast_errors"]
    assert all(
        text in page for text in ("should earn +", "Error of room_temp", "valve on room_temp", "beside the logged")
    )
    assert (
        list(errors) == ["room_temp"] and errors["room_temp"]["model"][-1] < errors["room_temp"]["persistence"][-1] / 2
    )


def test_no_action_moves_what_is_exogenous_and_the_logged_ones_replay_the_log(run):
    dream, rows = (
        dreamray.make_dream(run, observation="decoded"),
        list(play(Building, Logged(Building), 2880, 0))[432:452],
    )
    paths = []
    for actions in ([row[1] for row in rows], np.full((20, 1), 100.0)):
        first = dream.reset(options={"time": "5 Jan 2026 12:00"})[0]
        paths.append(np.array([first, *(dream.step(action)[0] for action in actions)])[:-1])
    np.testing.assert_allclose(paths[0], [row[0] for row in rows], atol=0.01)
    assert (paths[0][:, 1:] == paths[1][:, 1:]).all() and paths[1][-1, 0] > paths[0][-1, 0] + 2
    with pytest.raises(InputError, match="is no time in the log; give one from 2026-01-01"):
        dream.reset(options={"time": "2025-01-01"})


def test_a_stored_agent_holds_no_log_and_runs_no_reward_function(run, tmp_path):
    shutil.copy(run / "agent.safetensors", tmp_path)
    assert b"goal.py" not in agent_bytes(tmp_path)
    assert not [name for name, values in Agent.load(tmp_path).tensors().items() if max(values.shape, default=0) > 500]
    dream = dreamray.make_dream(tmp_path / "agent.safetensors", observation="decoded", temperature=0)
    obs, errors = dream.reset(options={"obs": [21, 3, 0, 0.2, 0, 1]})[0], []
    for valve in np.linspace(20, 70, 8):
        price, (obs, reward, *_) = obs[3], dream.step(np.array([valve]))
        errors.append(abs(reward + price * valve / 40))
    assert np.mean(errors) < 0.04 and 20 < obs[0] < 22.5


def test_a_what_ifs_band_holds_what_the_plant_does(run):
    class Switched(Logged):
        def act(self, obs):
            return super().act(obs) if self._t < 432 else np.array([70.0])

    truth = np.array([row[3][0] for row in play(Building, Switched(Building), 432 + 16, 0)])[432:]
    forecast = dreamray.what_if(run, "2026-01-05 12:00", 16, actions={"VALVE": 70})
    low, high = forecast.low["room_temp"], forecast.high["room_temp"]
    assert ((low < truth) & (truth < high)).all() and (high - low).max() < truth[-1] - truth[0]
    same = dreamray.what_if(run, "2026-01-05 12:00", 16, controller=lambda obs: {"valve": 70})
    np.testing.assert_allclose(same.median["room_temp"], forecast.median["room_temp"])
    assert str(forecast.time[0]) == "2026-01-05T12:15:00"


def test_a_what_if_goes_past_the_logs_end(run):
    mild, cold = (dreamray.what_if(run, actions=[40] * 48, exogenous={"outdoor_temp": each}) for each in (5, -5))
    assert (
        str(cold.time[-1]) == "2026-01-31T11:45:00"
        and cold.median["room_temp"][-1] < mild.median["room_temp"][-1] - 0.3
    )


def test_the_agent_answers_in_the_form_that_it_is_asked_in(run):
    by_name, by_place = dreamray.load(run), dreamray.load(run)
    for obs, *_ in play(Building, Logged(Building), 20, 1):
        named = dict(zip(Building.obs[::-1], obs[::-1], strict=True)) | {"timestamp": "now"}
        assert by_name.act(named) == {"valve": by_place.act(obs).item()}
    with pytest.raises(InputError, match="no column 'room_tmp'; did you mean room_temp"):
        by_name.act({"room_tmp": 20})


def test_onnx_and_python_agree_on_overrides_lost_sensors_and_strange_weather(run):
    import onnxruntime

    session, agent, told_nothing = (
        onnxruntime.InferenceSession(run.parent / "agent.onnx"),
        *map(dreamray.load, [run] * 2),
    )
    assert json.loads(session.get_modelmeta().custom_metadata_map["obs"]) == list(Building.obs)
    memory, plant, forecasts, overrides = np.zeros(session.get_inputs()[1].shape, np.float32), Building(0), [], []
    for step in range(60):
        obs, given = np.float32(plant.truth()), {"applied": np.float32([0])} if 50 < step < 55 else {}
        plain = told_nothing.act(obs)
        obs[0], obs[1] = np.nan if step in (0, 40, 41) else obs[0], -40 if step == 59 else obs[1]
        action, memory, outside = session.run(None, {"obs": obs, "memory": memory, **given})
        np.testing.assert_allclose(action, agent.act(obs, **given), atol=0.05)
        assert agent.outside == list(np.array(Building.obs)[outside]) == ["outdoor_temp"] * (step == 59)
        (overrides if step > 50 else forecasts).append(abs(action - plain).item())
        plant.advance(action * (not 50 <= step < 54))
    assert 0 < max(forecasts[40:42]) < 30 and max(overrides[:-1]) > 1


def test_the_page_to_play_on_names_the_columns(run):
    agent = Agent.load(run)
    game = Game(agent, replaying_dream(beside_its_log(agent, run)), lambda obs: None)
    game.step(None)
    assert game.traces == [*Building.obs, "reward"] and len(game.view()["dream"]["band"]) == len(game.traces)
    assert Controls(agent.config.spec, agent.config.env).describe()["sliders"][0]["name"] == "valve"


@pytest.mark.parametrize(("log", "reason"), [({"dither": 0}, "only ever followed"), ({"steps": 288}, "has only 2")])
def test_a_log_that_tells_too_little_gives_the_logged_controller(tmp_path, log, reason):
    run = train(logs_of(tmp_path, **log))
    estimate = run.result.estimate
    assert (
        estimate.acts_as_logged
        and estimate.gain_low <= 0
        and reason in estimate.reason
        and "valve" in estimate.experiment
    )
    (reward, outside), (before, _) = (
        score(Building, each, 672, range(5, 6)) for each in (dreamray.load(run), Logged(Building, 0))
    )
    assert reward == pytest.approx(before, rel=0.02) and not outside


def test_new_limits_refit_no_model_and_hold_for_every_action(tmp_path):
    first = Agent.load(train(logs := logs_of(tmp_path)))
    run = train(logs, limits={"room_temp": [19.5, 24], "Valve": [30, 55]}, max_change={"valve": 1.5})
    assert (
        len(run.result.rounds) == 2
        and len(train(logs, "limits.Valve=[30,55]", "max_change.valve=1.5", limits=Building.limits).result.rounds) == 2
    )
    assert first.dynamics.judging_members.weights.equal(Agent.load(run).dynamics.judging_members.weights)
    actions = np.ravel([row[1] for row in play(Building, dreamray.load(run), 300, 3)])
    assert actions.min() >= 30 and actions.max() <= 55 and 1.49 < abs(np.diff(actions)).max() <= 1.5


def test_the_manuals_next_month_adds_a_round(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file, start in (("plant.csv", "2026-01-01"), ("february.csv", "2026-02-01")):
        write_log(Path(file), Building, Logged(Building), 700, 0, start)
    page = (ROOT / "docs" / "plant-logs.md").read_text().replace("\\\n", "")
    Path("goal.py").write_text(re.findall(r"```py\n(# goal.py.*?)```", page, re.DOTALL)[0])
    for command, *words in map(shlex.split, re.findall(r"^dreamray ((?:import|train) .*)", page, re.MULTILINE)):
        assert cli.main([command, *words, *QUICK * (command == "train")]) == 0, words
    assert len(json.loads(Path("run/result.json").read_text())["rounds"]) == 2


def test_an_appended_log_adds_a_round(tmp_path):
    assert "has only" in train(logs_of(tmp_path, steps=400)).result.estimate.reason
    run = train(logs_of(tmp_path, steps=500, start="2026-02-01", append=True))
    assert len(run.result.rounds) == 2 and "has only" not in run.result.estimate.reason
    assert len(EpisodeStore.open(run)) == len(EpisodeStore.open(tmp_path / "logs"))


def test_a_network_is_used_only_where_it_forecasts_better(tmp_path, run):
    reactor = train(logs_of(tmp_path, Reactor, 2880), "dynamics.kind=narx", reward=None, limits={})
    assert reactor.result.estimate.model == "narx" and "never varies" in reactor.result.estimate.reason
    beside = beside_its_log(Agent.load(run), run)
    assert best_unit_weight(beside.model, beside.log) == 0


def test_held_out_time_is_in_no_fit(run):
    beside = beside_its_log(Agent.load(run), run)
    log, changes = beside.log, []
    clean = HeldOut.measure(beside.model, log, 0.0)
    # The last stretch that is held out, and one that is not.
    for block in (int(log.blocks[clean.firsts[-1]]), int(log.blocks[clean.firsts[-1]]) + 1):
        z = log.z.clone()
        z[log.blocks == block, 0] *= torch.tensor([1, -1]).repeat(48)
        spoilt = HeldOut.measure(beside.model, dataclasses.replace(log, z=z), 0.0)
        changes.append((spoilt.forecast - clean.forecast)[:, log.blocks[clean.firsts] < block - 1].abs().mean())
    assert changes[0] < changes[1] / 5


def test_a_switch_is_controlled_by_a_logged_reward(tmp_path):
    rng, level, rows = np.random.default_rng(0), 0.0, [["t", "level", "pump", "reward"]]
    for step in range(800):
        pump = int(rng.random() < 0.5)
        rows.append([step, level, pump, -abs(level - 1)])
        level = 0.8 * level + 0.4 * pump + rng.normal(0, 0.02)
    logs = dreamray.import_logs(
        write_table(tmp_path / "a.csv", rows), tmp_path / "logs", time="t", obs="level", action="pump"
    )
    run = train(logs, "controller.updates=40", reward=None, limits={})
    agent = dreamray.load(run)
    assert run.result.estimate.gain_low > 0.3 and [agent.act({"level": each}) for each in (0.5, 1.5)] == [
        {"pump": 1},
        {"pump": 0},
    ]


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (["limits.room_tmp=[1,2]"], "", "no column 'room_tmp'; did you mean room_temp"),
        (["limits.valve=[24,19]"], "", "low below high"),
        (["limits.price=[0,1]"], "", "no action affects"),
        (["limits.valve=[200,300]"], "", "outside the action's space"),
        (["reward=nowhere.py:reward"], "", "cannot read"),
        (["dynamics.kind=mlp", "limits.valve=[0,9]"], "", "need dynamics.kind=narx"),
        (["dynamics.kind=mdn_rnn"], "", "would let actions move"),
        ([], "return obs['heat']", "asks for the column 'heat'"),
        ([], "return obs['price'].sum()", "gave shape"),
        ([], "return obs['solar'].log()", "NaN or infinity at room_temp="),
    ],
)
def test_a_bad_goal_gets_one_line(tmp_path, words, code, cause):
    (tmp_path / "goal.py").write_text(f"def reward(obs, action, next_obs):\n    {code}\n")
    words = words or [f"reward={tmp_path}/goal.py:reward"]
    with pytest.raises(InputError, match=cause):
        dreamray.train(logs_of(tmp_path, steps=100), *words, out=tmp_path / "run", quiet=True)


def test_an_env_can_declare_what_is_exogenous(tmp_path):
    class Weather(gym.Env):
        metadata = {"exogenous": ["wind"], "render_modes": []}  # noqa: RUF012
        observation_space = gym.spaces.Dict({key: gym.spaces.Box(-9, 9, (1,)) for key in ("place", "wind")})
        action_space = gym.spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.step([0.0])[0], {}

        def step(self, action):
            return {"place": np.float32(action), "wind": self.np_random.random(1, np.float32)}, 0.0, False, False, {}

    with registered(Weather) as env:
        dream = dreamray.make_dream(train_tiny(env, tmp_path, *FREQUENT), observation="decoded")
    ends = []
    for push in (-1.0, 1.0):
        dream.reset(seed=0, options={"episode": 1, "step": 3})
        ends.append([dream.step(np.float32([push]))[0] for _ in range(3)][-1])
    assert ends[0]["wind"] == ends[1]["wind"] and ends[0]["place"] < ends[1]["place"]
