"""Every kind of advice, followed as it stands, and going on from a run in another folder."""

import shlex
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import dreamray
from dreamray import cli
from dreamray.data.store import EpisodeStore
from dreamray.tools.report.command import next_command
from dreamray.tools.report.figures import Examination
from dreamray.tools.report.remedies import Remedies
from dreamray.training.folder import RunFolder
from dreamray.training.records import Result

from helpers import BARELY, agent_bytes, toy, train_tiny

# Enough to solve the Chase env.
SOUND = ["rounds=1", "collect.steps=1000", "dynamics.hidden=0", "dynamics.head=32", "dynamics.mixtures=1"]
SOUND += ["dynamics.window=2", "dynamics.batch=64", "dynamics.updates=250", "dynamics.learning_rate=0.02"]
SOUND += ["controller.iterations=25", "controller.rows=64", "controller.learning_rate=0.01", "controller.learners=1"]
SOUND += ["collect.later_steps=300", "evaluation.episodes=30"]
NARROW = ["codec.layers=[16]", "codec.learning_rate=0.01", "codec.updates=150", "codec.later_updates=50"]


def result_in(folder):
    return Result.model_validate_json(Path(folder, "result.json").read_text())


def follow(command):
    program, *words = shlex.split(command)
    assert program == "dreamray" and cli.main(words) == 0
    return result_in(words[-1])


@pytest.mark.parametrize(
    ("env", "fault", "stage", "setting"),
    [
        ("Chase", ["budget.real_steps=30"], "data", "budget.real_steps"),
        ("Chase", ["collect.steps=10"], "data", "collect.steps"),
        ("Chase", [*NARROW, "codec.updates=1"], "codec", "codec.updates"),
        ("Chase", [*NARROW, "codec.code_size=1"], "codec", "codec.code_size"),
        ("Chase", ["dynamics.updates=3"], "dynamics", "dynamics.updates"),
        ("Chase", ["controller.iterations=1", "controller.learning_rate=1e-6"], "controller", "controller.iterations"),
        ("Gamble", ["dream.temperature=0.05"], "exploitation", "dream.temperature"),
    ],
)
def test_the_cause_is_named_and_its_command_mends_it(tmp_path, env, fault, stage, setting):
    run = train_tiny(toy(env), tmp_path / "a run", *SOUND, *fault)
    before, written = agent_bytes(run), dreamray.report(run)
    assert written.weak_stage == stage and f" {setting}=" in written.command
    after = follow(written.command)
    assert after.return_mean > run.result.return_mean + 2 and agent_bytes(run) == before
    old, new = (EpisodeStore.open(tmp_path / name).episodes for name in ("a run", "a run-next"))
    assert all(np.array_equal(one.action, other.action) for one, other in zip(old, new[: len(old)], strict=True))
    assert after.real_steps < 1000 or stage == "data"


def test_logs_with_the_wrong_actions_are_left_out(tmp_path):
    sound = train_tiny(toy("Chase"), tmp_path / "sound", *SOUND)
    assert (written := dreamray.report(sound)).weak_stage == "none" and written.command is None
    store, rng = EpisodeStore.open(sound.folder), np.random.default_rng(0)
    shuffled = [replace(episode, action=np.eye(2, dtype="f4")[rng.integers(2, size=len(episode))]) for episode in store]
    EpisodeStore(tmp_path / "logs", store.spec).add(shuffled)
    run = train_tiny(toy("Chase"), tmp_path / "run", *SOUND, "collect.steps=0", f"collect.store={tmp_path / 'logs'}")
    assert "Check that each logged action" in (written := dreamray.report(run)).verdict
    assert follow(written.command).return_mean > run.result.return_mean + 2


def test_a_run_that_had_no_time_to_level_off_goes_on_under_a_larger_budget(tmp_path):
    slowly = ["controller.iterations=2", "controller.later_iterations=15", "controller.learning_rate=0.003"]
    run = train_tiny(toy("Chase"), tmp_path / "run", *SOUND, *slowly, "budget.real_steps=2000")
    progress = (examination := Examination(RunFolder(run.folder))).progress
    remedy = Remedies(progress.config, progress.spec, examination.examine().figures).more_steps()
    assert remedy.text == "Raise the budget from 2,000 real steps to 4,000, and go on from here."
    after = follow(next_command(run.folder, progress.config.env.id, remedy.settings))
    assert after.rounds[:1] == run.result.rounds and after.return_mean > run.result.return_mean + 2


def test_a_copy_goes_on_as_the_run_itself_would(tmp_path, cartpole_run):
    copy = dreamray.train(cartpole_run, rounds=3, out=tmp_path / "copy", quiet=True)
    assert agent_bytes(copy) == agent_bytes(train_tiny("cartpole", tmp_path / "unbroken", rounds=3))
    assert dreamray.train(cartpole_run, rounds=3, out=tmp_path / "copy", quiet=True).result == copy.result
    assert len(dreamray.train(copy, rounds=4, quiet=True).result.rounds) == 4 == len(result_in(copy.folder).rounds)
    assert result_in(cartpole_run.folder) == cartpole_run.result
    with pytest.raises(dreamray.InputError, match="exists already"):
        dreamray.train(cartpole_run, rounds=3, out=tmp_path)


def test_an_env_from_python_gets_a_command_in_python(tmp_path):
    def make():
        return gym.make("CartPole-v1")

    command = dreamray.report(train_tiny(make, tmp_path / "run", *BARELY)).command
    assert eval(command, {"dreamray": dreamray, "make": make}).folder == tmp_path / "run-next"
