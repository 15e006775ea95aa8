import importlib.util
import json
import subprocess
import sys
import tomllib
from pathlib import Path

import cv2
import pytest
from PIL import Image

from dreamray.cli import main
from dreamray.config.resolve import resolve
from dreamray.config.sources import presets, read_source

from helpers import TINY, start_cli, toy, train_tiny


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "COMMAND"),
        ("train CartPole-v9", "did you mean CartPole-v"),
        ("train cartpol", "did you mean cartpole?"),
        ("train nowhere:Env-v0", "cannot import 'nowhere'"),
        ("train nothing.py:make", "no file"),
        ("train nothing.toml", "cannot read nothing.toml"),
        ("train cartpole dream.temprature=1", "did you mean dream.temperature?"),
        ("train cartpole temperature=1", "did you mean dream.temperature?"),
        ("train cartpole dreams.penalty=1", "did you mean dream.penalty?"),
        ("train cartpole controller=cma", "controller.kind"),
        ("train cartpole controller.kind=magic", "controller.kind cannot be 'magic'; choose from a2c, actor_critic"),
        ("train cartpole rounds=0", "rounds cannot be 0"),
        ("train cartpole dream.temperature=nan", "dream.temperature cannot be nan"),
        ("train cartpole seed", "write key=value"),
        ("train cartpole --seed 1", "unknown argument --seed"),
        ("train cartpole env.kwargs.wheels=3", "wheels"),
        ("train cartpole env.kwargs.x=None", "cannot hold None"),
        ("train cartpole controller.action_order=[0,0]", "each of [0, 1] once"),
        ("train cartpole dynamics.kind=nowhere:Model", "cannot import the plug-in 'nowhere'"),
        ("train cartpole dynamics.kind=json:JSONDecoder", "no subclass"),
        ("train cartpole collect.steps=0", "nothing to learn from"),
        ("train cartpole collect.store=nothing", "no episode store"),
        ("train cartpole codec.losses.a.wieght=2", "did you mean codec.losses.a.weight?"),
        ("train cartpole codec.losses.a.kind=tda", "codec.losses.a: tda needs centres"),
        ("train logs.csv", "dreamray import logs.csv"),
        ("check CartPole-v9", "did you mean CartPole-v"),
        ("import nothing.csv --out store", "there is no nothing.csv"),
        ("import nothing.csv --out store --gaps fill", "--gaps cannot be 'fill'"),
        ("import D4RL/door/human-v2 --out store", "minari download"),
        ("export nothing --onnx a.onnx", "there is no nothing"),
        ("export nothing --minari out", "no episode store"),
        ("eval nothing", "there is no nothing"),
        ("eval . --episodes 0", "give 1 or more"),
        ("presets doom", "take-cover"),
    ],
)
def test_bad_input_gets_one_line_and_exit_code_2(capfd, command, message):
    assert main(command.split()) == 2
    out, error = capfd.readouterr()
    assert out == "" and error.count("\n") == 1 and message in error


@pytest.mark.parametrize(("source", "extra"), [("take-cover", "doom"), ("LunarLander-v3", "box2d")])
def test_a_missing_extra_is_named_with_its_command(capfd, monkeypatch, source, extra):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert main(["train", source]) == 2
    assert f"pip install 'dreamray[{extra}]'" in capfd.readouterr().err


def test_a_folder_is_a_source_only_if_it_is_a_store(capfd, tmp_path):
    for name in ("logs", "CartPole-v1"):
        (tmp_path / name).mkdir()
    assert main(["train", "logs"]) == 2 and "dreamray import logs" in capfd.readouterr().err
    assert read_source("CartPole-v1")[1] == {"env": {"id": "CartPole-v1"}}


def test_a_failed_run_exits_with_1(capfd):
    assert main(["train", toy("Faulty"), *TINY, "env.kwargs.fault=raise"]) == 1
    assert "the gearbox jammed" in capfd.readouterr().err.splitlines()[-1]


def test_train_prints_its_score_and_folder(capfd, tmp_path):
    assert main(["train", "CartPole-v1", *TINY, "rounds=1", "--out", "a [b]", "seed=3"]) == 0
    result = json.loads((tmp_path / "a [b]" / "result.json").read_text())
    out = capfd.readouterr().out
    assert f"return {result['return_mean']:.1f}" in out and "run folder a [b]" in out
    assert "seed = 3" in (tmp_path / "a [b]" / "config.toml").read_text()


def test_a_config_error_does_not_wait_for_torch():
    script = "import sys, dreamray.cli as c; assert c.main(['train', 'x', 'sed=1']) == 2 and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_importing_logs_does_not_wait_for_torch(tmp_path):
    (tmp_path / "log.csv").write_text("obs,action,reward,terminated\n0.5,1,1,0\n0.7,0,1,1\n")
    script = "import sys, dreamray; dreamray.import_logs('log.csv', 'logs'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


def test_training_and_loading_import_nothing_slow_that_they_do_not_use(tmp_path):
    script = "import sys, dreamray; dreamray.load(dreamray.train('CartPole-v1', *sys.argv[1:]))"
    script += "; assert not {'cma', 'ray', 'torch._dynamo'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script, *TINY, "rounds=1"], check=True, cwd=tmp_path)


def test_json_is_all_that_eval_prints(tmp_path):
    run = train_tiny(toy("chatty_cartpole"), tmp_path, rounds=1)
    out, error = start_cli(
        "eval", tmp_path, "--json", "--episodes", 4, "--seed", run.result.evaluation_seed
    ).communicate()
    assert json.loads(out) == run.result.model_dump(include={"return_mean", "return_sem", "episodes"})
    assert "hello from the engine" in error


def test_an_agent_file_cannot_choose_the_code_that_eval_runs(capfd, beacon_run):
    command = ["eval", str(beacon_run.folder / "agent.safetensors"), "--episodes", "1"]
    assert main(command) == 2
    assert "--env" in capfd.readouterr().err
    assert main([*command, "--env", toy("Beacon")]) == 0
    assert main([*command, "--env", "CartPole-v1"]) == 2


@pytest.mark.parametrize("name", ["film.mp4", "film.GIF"])
def test_eval_films_the_first_episode(capfd, cartpole_run, name):
    assert main(["eval", str(cartpole_run.folder), "--episodes", "1", "--video", name, "--json"]) == 0
    steps = json.loads(capfd.readouterr().out)["return_mean"]
    if name.endswith("mp4"):
        assert cv2.VideoCapture(name).get(cv2.CAP_PROP_FRAME_COUNT) == steps + 1
    else:
        assert steps / 2 <= Image.open(name).n_frames <= steps + 1  # equal frames are merged


@pytest.mark.parametrize("name", presets())
def test_a_printed_preset_is_the_same_run(capfd, name):
    if name == "take-cover":
        pytest.importorskip("vizdoom")
    assert main(["presets", name]) == 0
    assert resolve(tomllib.loads(capfd.readouterr().out)) == resolve(read_source(name)[1])


def test_presets_takes_the_spellings_that_train_does(capfd):
    assert main(["presets", "Take_Cover"]) == 0
    assert tomllib.loads(capfd.readouterr().out) == read_source("Take_Cover")[1]


def test_the_version_is_the_package_s():
    version = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]["version"]
    command = start_cli("--version")
    assert (command.communicate()[0], command.returncode) == (f"dreamray {version}\n", 0)
