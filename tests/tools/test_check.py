import random
import shutil
import threading

import pytest

import dreamray
from dreamray.cli import main
from dreamray.envs.config import EnvConfig
from dreamray.envs.functions import named
from dreamray.envs.making import EnvMaker
from dreamray.envs.travel import Surroundings

from helpers import BARELY, TINY, fitting, registered, toy, train_tiny
from toy_envs import Counting


class NoSeed(Counting):
    def reset(self):
        return super().reset()[0]


class BareReset(Counting):
    def reset(self, **kwargs):
        return super().reset(**kwargs)[0]


class OneDone(Counting):
    def step(self, action):
        obs, reward, terminated, _, info = super().step(action)
        return obs, reward, terminated, info


class NoisyReset(Counting):
    def reset(self, **kwargs):
        return super().reset(**kwargs)[0] + random.random(), {}


class NoisyStep(Counting):
    def step(self, action):
        obs, *rest = super().step(action)
        return obs + random.random(), *rest


OLD_ENV = type("Env", (), {"__module__": "gym.core"})


@pytest.mark.parametrize("env", [NoSeed, BareReset, OneDone, OLD_ENV])
def test_the_old_gym_api_is_named_by_check_and_by_train(tmp_path, env):
    with pytest.raises(dreamray.InputError, match="old gym API"):
        dreamray.check(env, *TINY)
    with pytest.raises(dreamray.InputError, match="old gym API"):
        train_tiny(env, tmp_path)


def test_the_old_step_is_named_under_gymnasiums_wrappers():
    with registered(OneDone) as env_id, pytest.raises(dreamray.InputError, match="old gym API"):
        dreamray.check(env_id, *TINY)


@pytest.mark.parametrize(("env", "repeats"), [(Counting, True), (NoisyReset, False), (NoisyStep, False)])
def test_an_env_that_ignores_its_seed_is_found(env, repeats):
    assert dreamray.check(env, *TINY, "controller.kind=cma").repeats == repeats


def test_it_says_what_each_key_is_and_costs_grow_with_the_run(capfd):
    assert main(["check", "Blackjack-v1", *TINY, "env.keys=0,2", "env.labels=cards"]) == 0
    out = capfd.readouterr().out
    assert "Discrete(32), as 1 choice" in out and "left out" in out and "cards was in no info" in out
    small, large = (fitting(dreamray.check, toy("Beacon"), rounds=rounds) for rounds in (1, 100))
    assert "as an image of 16x16x3" in str(small)
    assert small.disk_bytes == (200 + 4 * 10) * (16 * 16 * 3 + 12) < large.disk_bytes / 50


def test_a_run_that_cannot_fit_the_disk_is_refused_before_it_plays(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(10**9, 0, 10**5))
    with pytest.raises(dreamray.InputError, match="free"):
        train_tiny(toy("Beacon"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_function_is_a_source_for_that_call_only(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = [train_tiny(lambda length: Counting(length), None, *BARELY, f"env.kwargs.length={n}") for n in (1, 3)]
    assert runs[0].result.return_mean <= 1 < 30 <= runs[1].result.return_mean
    assert dreamray.evaluate(runs[1], 2, env=lambda length: Counting(length), quiet=True).return_mean >= 30
    with pytest.raises(dreamray.InputError, match="give it again"):
        dreamray.evaluate(runs[1])


def test_a_function_that_cannot_travel_is_named():
    lock = threading.Lock()
    with named(lambda: lock and Counting()) as name, pytest.raises(dreamray.InputError, match="workers=0"):
        Surroundings.gather([EnvMaker.find(EnvConfig(id=name))], False, print)
