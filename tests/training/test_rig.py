"""An env that stands for hardware: one copy, every step counted and kept, and no replay after an emergency stop."""

import signal
import time

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dreamray
from dreamray.data.store import EpisodeStore
from dreamray.envs.step_log import StepLog

from helpers import TINY, fitting, start_cli, toy, wait_until
from toy_envs import Counting

QUICK = [word for word in TINY if not word.startswith("evaluation.episodes")]
QUICK += ["dynamics.updates=2", "dynamics.later_updates=2", "controller.ppo.iterations=6"]
QUICK += ["evaluation.checks=2", "evaluation.check_episodes=2"]


class Arm(Counting):
    """Its emergency stop trips at the given steps of its life."""

    made = 0

    def __init__(self, stops=(), length=6):
        super().__init__(length)
        Arm.made += 1
        self.stops, self.actions, self.closed = stops, [], 0

    def step(self, action):
        self.actions.append(action)
        if len(self.actions) in self.stops:
            raise RuntimeError("emergency stop")
        return super().step(action)

    def close(self):
        self.closed += 1

    def __reduce_ex__(self, protocol):
        raise AssertionError("hardware cannot be copied")


def train(source, out, *overrides):
    return fitting(dreamray.train, source, *overrides, base=QUICK, out=out, quiet=True)


def stored_actions(run):
    return [action for episode in EpisodeStore.open(run) for action in episode.action.argmax(1).tolist()]


@pytest.mark.parametrize(
    "setting",
    ["report=true", "controller.arena=real", "finetune={steps=400,population=4,episodes=1,comparison_episodes=2}"],
)
def test_an_env_object_is_never_copied_or_closed_and_all_its_steps_are_stored(tmp_path, setting):
    arm = Arm()
    result = train(arm, tmp_path, "budget.real_steps=1000", setting).result
    assert len(arm.actions) == result.real_steps <= 1000 and 0 < result.evaluation_steps <= 100
    assert stored_actions(tmp_path) == arm.actions and not arm.closed
    # Interleaved episodes would break the count.
    assert all(e.obs["obs"][:, 0].tolist() == list(range(len(e) + 1)) for e in EpisodeStore.open(tmp_path))
    assert dreamray.evaluate(tmp_path, episodes=2, env=arm, quiet=True).episodes == 2 and not arm.closed


@pytest.mark.parametrize(
    "setting", ["workers=1", "controller={kind='rllib',arena='real',steps=64,options.train_batch_size_per_learner=256}"]
)
def test_a_rig_stays_in_its_process_while_ray_runs(tmp_path, setting):
    arm = Arm()
    result = train(arm, tmp_path, "budget.real_steps=1500", "rounds=1", "workers=1", setting).result
    assert len(arm.actions) == result.real_steps <= 1500 and stored_actions(tmp_path) == arm.actions
    assert result.dream_steps > 0 or result.rounds[0].real_steps > 450


def test_a_factory_makes_its_rig_once_and_closes_it_once(tmp_path):
    arms = []

    def make():
        arms.append(Arm())
        return arms[-1]

    for call in (lambda: train(make, tmp_path, "env.rig=true"), lambda: dreamray.check(make, *QUICK, "env.rig=true")):
        arms.clear()
        call()
        assert [arm.closed for arm in arms] == [1]


@settings(max_examples=10)
@given(st.sets(st.integers(1, 400), min_size=1, max_size=4), st.sampled_from(["dream", "real"]))
def test_emergency_stops_lose_no_step_and_the_budget_holds(tmp_path_factory, stops, arena):
    out, arm, errors = tmp_path_factory.mktemp("rig"), Arm(stops), 0
    while True:
        try:
            result = train(arm, out, "budget.real_steps=400", f"controller.arena={arena}").result
            break
        except dreamray.RunError as error:
            errors += 1
            assert "RuntimeError: emergency stop" in str(error) and len(arm.actions) == sorted(stops)[errors - 1]
    assert len(arm.actions) == result.real_steps <= 400 and not list(out.glob("*.log"))
    assert stored_actions(out) == [action for step, action in enumerate(arm.actions, 1) if step not in stops]


def test_the_actions_before_a_stop_are_stored_at_once_and_not_played_again(tmp_path):
    arm = Arm({30}, length=40)
    with pytest.raises(dreamray.RunError, match="emergency stop"):
        train(arm, tmp_path)
    assert stored_actions(tmp_path) == arm.actions[:29]
    train(arm, tmp_path)
    assert arm.actions[30:60] != arm.actions[:30]


def test_a_killed_command_resumes_within_its_budget(tmp_path):
    tally, run = tmp_path / "tally", tmp_path / "run"
    words = [toy("Witness"), *QUICK, "env.rig=true", f"env.kwargs.tally={tally}", "env.kwargs.pause=0.02"]
    words += ["budget.real_steps=600"]
    command = start_cli("train", *words, "--out", run)
    wait_until(lambda: tally.exists() and len(tally.read_text()) > 50)
    command.kill()
    assert command.wait() == -signal.SIGKILL
    result = dreamray.train(*words, out=run, quiet=True).result
    played = len(tally.read_text())
    # Only the step that was under way is in doubt.
    assert played - 1 <= len(stored_actions(run)) <= played <= result.real_steps <= min(600, played + 1)


def test_a_log_that_was_cut_off_gives_its_whole_steps(tmp_path):
    log = StepLog(tmp_path / "steps")
    log.begin({"obs.obs": np.zeros((1, 2))}, is_stored=True)
    for step in range(3):
        log.announce(2)
        frame = {"obs.obs": np.full((1, 2), step + 1.0), "action": np.ones((1, 1)), "reward": np.array([step + 0.0])}
        log.add(frame, 0, "cut", True, False)
    whole = log.path.read_bytes()
    for damaged in (whole[:-1], whole[:-9] + bytes(50)):
        log.path.write_bytes(damaged)
        [episode], _, steps = log.read()
        assert (episode.reward.tolist(), episode.obs["obs"][:, 0].tolist(), steps) == ([0, 1], [0, 1, 2], 6)


def test_a_slow_rig_is_not_interrupted_unless_that_is_asked_for(tmp_path):
    class Slow(Arm):
        def step(self, action):
            time.sleep(1)

    with pytest.raises(dreamray.RunError, match=r"no answer in 0\.1 s"):
        train(Slow(), tmp_path / "asked", "env.timeout=0.1")
    assert "timeout = 1000000" in (train(Arm(), tmp_path / "run").folder / "config.toml").read_text()


@pytest.mark.parametrize(
    ("source", "setting", "message"),
    [
        (Arm(), "env.kwargs.length=3", "takes no kwargs"),
        (Arm(), "env.retries=1", "never made again"),
        (gym.make_vec("CartPole-v1", 2), "seed=0", "must be one gymnasium.Env"),
        (3, "seed=0", "give an env"),
    ],
    ids=["kwargs", "retries", "vector", "number"],
)
def test_what_a_rig_cannot_do_is_refused(tmp_path, source, setting, message):
    with pytest.raises(dreamray.InputError, match=message):
        train(source, tmp_path, setting)


def test_no_tool_drives_a_rig_unasked(tmp_path):
    run = train(toy("Counting"), tmp_path, "env.rig=true")
    with pytest.raises(dreamray.InputError, match="is a rig"):
        dreamray.report(run, ablate=True)
    with pytest.raises(dreamray.InputError, match="a rig is only one"):
        dreamray.trainable(toy("Counting"), "env.rig=true")
    arm = Arm()
    dreamray.check(arm, *QUICK, "budget.real_steps=50")
    assert 0 < len(arm.actions) <= 50
