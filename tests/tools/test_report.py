import io
import json
import re

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dreamray
from dreamray.config.sources import as_words, flatten, parse_overrides
from dreamray.training import loop

from helpers import BARELY, agent_bytes, toy, train_tiny


def figures(run):
    dreamray.report(run)
    return json.loads((run.folder / "report.json").read_text())


def test_a_healthy_run_is_called_so_and_left_as_it_was(beacon_run):
    before, found = agent_bytes(beacon_run), figures(beacon_run)
    assert found["weak_stage"] == "none" and agent_bytes(beacon_run) == before
    assert found["codec"]["lost"] < 0.3 and found["dynamics"]["reward_explained"] > 0.9
    assert found["returns"]["real"]["return_mean"] == beacon_run.result.return_mean
    page = (beacon_run.folder / "report.html").read_text()
    assert "The worst frames" in page and not re.search(r"""<script|(src|href)="(?!data:|#)""", page)


def test_the_probes_and_baselines_show_that_memory_holds_the_cue(tmp_path):
    memory = [
        "rounds=1",
        "dynamics.updates=500",
        "dynamics.learning_rate=0.01",
        "dynamics.head=32",
    ]
    control = [
        "controller.iterations=40",
        "controller.rows=64",
        "controller.learning_rate=0.01",
        "evaluation.episodes=40",
    ]
    run = train_tiny(
        toy("Cue"), tmp_path, *memory, *control, "dynamics.hidden=16", "collect.steps=1500", "dynamics.batch=32"
    )
    dreamray.report(run, ablate=True)
    found = json.loads((tmp_path / "report.json").read_text())
    [cue] = [probe for probe in found["probes"] if probe["target"] == "true_state"]
    assert cue["from_z"] < 0.5 < 0.8 < cue["from_z_and_h"]
    scores = {name: score["return_mean"] for name, score in found["ablations"].items()}
    assert (
        scores["The encoder and the dynamics model"] > 0.9 > 0.75 > scores["The encoder only"]
        and "An untrained dynamics model" in scores
    )


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("plane", ["controller.horizon=2", "env.max_steps=5"]),
        (toy("Fork"), ["dynamics.kind=world_machine", "controller.kind=cma"]),
        (toy("Switchboard"), ["dynamics.habit_weight=1"]),
    ],
)
def test_train_ends_with_a_report_on_any_model_and_any_episodes(tmp_path, source, settings):
    train_tiny(source, tmp_path, *BARELY, *settings, "report=true")
    assert json.loads((tmp_path / "report.json").read_text())["dynamics"]["errors"]
    assert "The dynamics model: what it expects" in (tmp_path / "report.html").read_text()


def test_a_run_on_logs_is_said_to_be_unchecked(tmp_path, cartpole_run):
    run = train_tiny(str(cartpole_run.folder / "episodes"), tmp_path, "rounds=1", "collect.steps=0")
    assert "No real episode has checked" in dreamray.report(run).verdict


def test_a_run_that_is_still_going_is_read_and_not_disturbed(tmp_path, monkeypatch, cartpole_run):
    said, select, fit = [], loop.CoTraining._select, loop.ModelStages.fit_dynamics

    def reporting(stage):
        def report_first(training, seed):
            if len(said) < 2:
                try:
                    said.append(dreamray.report(tmp_path).verdict)
                except dreamray.InputError as error:
                    said.append(str(error))
            stage(training, seed)

        return report_first

    monkeypatch.setattr(loop.ModelStages, "fit_dynamics", reporting(fit))
    monkeypatch.setattr(loop.CoTraining, "_select", reporting(select))
    assert agent_bytes(train_tiny("cartpole", tmp_path)) == agent_bytes(cartpole_run)
    assert "no fitted dynamics model yet" in said[0] and "no agent yet" in said[1]


def test_what_is_no_run_is_refused(tmp_path, cartpole_run):
    for place in (tmp_path, tmp_path / "nowhere", cartpole_run.folder / "agent.safetensors"):
        with pytest.raises(dreamray.InputError, match="no folder of a run"):
            dreamray.report(place)


@pytest.mark.parametrize(("reward_sign", "target"), [(1, 900), (-1, 0)])
def test_no_share_of_the_way_is_claimed_where_random_play_is_unknown(tmp_path, reward_sign, target):
    def make():
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: reward_sign * reward)

    run = train_tiny(make, tmp_path, *BARELY, "collect.episode_steps=20", target_return=target)
    assert dreamray.report(run).verdict.startswith("The agent is below its target")


def test_no_stale_page_stays(tmp_path):
    train_tiny("cartpole", tmp_path, *BARELY, "report=true")
    assert len(list(tmp_path.glob("report.*"))) == 2
    train_tiny("cartpole", tmp_path, *BARELY, "rounds=2", "report=false")
    assert not list(tmp_path.glob("report.*"))


def test_tensorboard_has_returns_by_real_steps_the_models_errors_and_a_dream_as_video(beacon_run):
    events = EventAccumulator(str(beacon_run.folder / "tensorboard")).Reload()
    returns = events.Scalars("episode/return")
    assert returns[0].step == 30 and returns[-1].step == beacon_run.result.real_steps and returns[-1].value > 9
    # The next light is drawn anew, so the model is as unsure as it is wrong, at any horizon.
    errors = [events.Scalars(f"model/{name}")[0].value for name in ("error_1_ahead", "error_8_ahead", "uncertainty")]
    assert 0.2 < min(errors) <= max(errors) < 1.5
    video = Image.open(io.BytesIO(events.Images("dream/obs")[0].encoded_image_string))
    assert video.format == "GIF" and video.n_frames > 4 and video.size == (32, 16)


_TEXT = st.text(st.characters(codec="ascii", min_codepoint=32, max_codepoint=126), max_size=6)
_VALUE = st.recursive(st.booleans() | st.integers(-99, 99) | st.floats(-9, 9) | _TEXT, lambda inner: st.lists(inner))


@given(st.none() | _VALUE)
def test_a_setting_is_shown_as_it_must_be_typed(value):
    assert flatten(parse_overrides(as_words({"a": {"b": value}}))) == {"a.b": value}
