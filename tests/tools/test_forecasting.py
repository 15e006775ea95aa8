import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import dreamray
from dreamray.core.optimiser import AdamW
from dreamray.core.soap import Soap
from dreamray.tools.sequence_fit import SequenceFit

QUICK = {"hidden": 8, "epochs": 1, "rollout_steps": 3, "quiet": True}


def circles(count, steps=24, seed=0):
    angles = 0.5 * np.arange(steps) + np.random.default_rng(seed).uniform(0, 2 * math.pi, (count, 1))
    return {"position": 100 + 10 * np.stack([np.cos(angles), np.sin(angles)], axis=2), "speed": -np.sin(angles)}


@pytest.fixture(scope="module")
def model():
    return dreamray.fit_sequences(
        circles(256), circles(32, seed=1), hidden=16, window=8, epochs=12, rollout_steps=8, quiet=True
    )


def test_it_forecasts_several_channels_in_their_own_units_and_shapes(model):
    whole = circles(20, seed=2)
    forecast = model.forecast({name: values[:, :12] for name, values in whole.items()}, 12)
    assert forecast["position"].shape == (20, 12, 2) and forecast["speed"].shape == (20, 12)
    # Answering the mean scores 50 and 0.5.
    assert np.mean((forecast["position"] - whole["position"][:, 12:]) ** 2) < 5
    assert np.mean((forecast["speed"] - whole["speed"][:, 12:]) ** 2) < 0.05


def test_the_tasks_agree_with_the_public_calls(model):
    whole = circles(20, seed=2)
    errors = model.evaluate(whole, hidden_percents=[0, 100])

    def error(answer, first):
        return np.mean([np.mean((answer[name] - whole[name][:, first:]) ** 2) for name in whole])

    assert errors["normal"] == pytest.approx(
        error(model.predict({n: v[:, :-1] for n, v in whole.items()}), 1), rel=1e-3
    )
    forecast = model.forecast({name: values[:, :11] for name, values in whole.items()}, 13)
    assert errors["prediction"] == pytest.approx(error({n: v[:, 1:] for n, v in forecast.items()}, 12), rel=1e-3)
    assert errors["mask_sensory@0"] == pytest.approx(errors["normal"]) and errors["mask_sensory@100"] > 20
    assert {"use_state", "prediction_shallow", "prediction_local"} < errors.keys()


def test_each_of_ragged_sequences_is_forecast_from_its_own_end(model):
    whole = circles(2, seed=3)
    ragged = model.forecast({name: [values[0, :5], values[1, :17]] for name, values in whole.items()}, 4)
    alone = model.forecast({name: values[:1, :5] for name, values in whole.items()}, 4)
    np.testing.assert_allclose(ragged["speed"][0], alone["speed"][0], atol=1e-4)


def test_a_saved_forecaster_answers_the_same(model, tmp_path):
    model.save(tmp_path / "circles.safetensors")
    loaded, asked = dreamray.load_forecaster(tmp_path / "circles.safetensors"), {"speed": circles(3)["speed"]}
    assert np.array_equal(loaded.predict(asked)["position"], model.predict(asked)["position"])


@pytest.mark.parametrize("recipe", ["best", "tutorial"])
def test_gaps_and_ragged_lengths_train_and_an_interrupted_fit_resumes_exactly(tmp_path, monkeypatch, recipe):
    waves = [wave[: 2 + number] for number, wave in enumerate(circles(40)["speed"])]
    waves[30][5:9] = math.nan
    settings = QUICK | {"epochs": 3, "recipe": recipe, "validation": waves[-8:]}
    unbroken, step = dreamray.fit_sequences(waves, **settings), SequenceFit.update

    def step_until_interrupted(fit):
        if fit.done == 2:
            raise KeyboardInterrupt
        return step(fit)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("dreamray.tools.forecaster.CHECKPOINT_SECONDS", 0)
        patch.setattr(SequenceFit, "update", step_until_interrupted)
        dreamray.fit_sequences(waves, checkpoint=tmp_path / "fit", **settings)
    monkeypatch.setattr(SequenceFit, "update", lambda fit: step(fit) if fit.done == 2 else pytest.fail("began afresh"))
    resumed = dreamray.fit_sequences(waves, checkpoint=tmp_path / "fit", **settings)
    assert resumed.history == unbroken.history
    assert np.array_equal(resumed.predict(waves), unbroken.predict(waves)) and np.isfinite(resumed.predict(waves)).all()
    with pytest.raises(dreamray.InputError, match="other sequences"):
        dreamray.fit_sequences(waves[1:], checkpoint=tmp_path / "fit", **settings)


def test_the_best_epochs_weights_are_kept(monkeypatch):
    losses, weights = iter([3.0, 1.0, 2.0]), []

    def validate(fit, data):
        weights.append(torch.nn.utils.parameters_to_vector(fit._machine.parameters()))
        return {"loss": next(losses)}

    monkeypatch.setattr(SequenceFit, "_validate", validate)
    machine = dreamray.fit_sequences(circles(8), circles(2), **QUICK | {"epochs": 3}).machine
    kept = torch.nn.utils.parameters_to_vector(machine.parameters())
    assert [torch.equal(kept, each) for each in weights] == [False, True, False]


@pytest.mark.parametrize(
    ("sequences", "settings", "message"),
    [
        ([1.0, 2.0, 3.0], {}, "put a single one in a list"),
        ([["a", "b"]], {}, "not sequences of numbers"),
        ([[1.0, math.inf]], {}, "infinity"),
        ([[1.0, math.nan]], {}, "nothing to learn"),
        ({"a": np.ones((2, 5)), "b": np.ones((3, 5))}, {}, "differ"),
        (np.ones((2, 5)), {"epoch": 3}, "did you mean epochs"),
        (np.ones((2, 5)), {"heads": 3}, "multiple of heads"),
        (np.ones((2, 5)), {"blocks": ["sound"]}, "'sound'"),
        (np.ones((2, 5)), {"validation": np.ones((2, 5, 3))}, "3 column"),
    ],
)
def test_bad_input_is_named(sequences, settings, message):
    with pytest.raises(dreamray.InputError, match=message):
        dreamray.fit_sequences(sequences, **QUICK | settings)


def test_soap_takes_no_huge_step_when_its_directions_turn_into_those_of_dead_units():
    torch.manual_seed(0)
    weight, largest = torch.zeros(12, 12, requires_grad=True), 0.0
    optimizer = Soap([weight], 0.0)
    for step in range(95):
        # Units wake up one after another, and one is silent just when the directions are renewed.
        weight.grad, before = torch.randn(12, 12) * (torch.arange(12) < 1 + step // 10), weight.detach().clone()
        weight.grad *= step % 30 != 29
        optimizer.step(1.0)
        largest = max(largest, float((weight.detach() - before).abs().max()))
    assert largest < 5


def test_soap_beats_adam_on_a_badly_conditioned_regression():
    torch.manual_seed(0)
    inputs = (torch.randn(256, 12) * torch.logspace(0, -2, 12)) @ torch.linalg.qr(torch.randn(12, 12)).Q
    targets, losses = inputs @ torch.randn(12, 6), []
    for make in (Soap, AdamW):
        weight = torch.zeros(12, 6, requires_grad=True)
        optimizer = make([weight], 0.0)
        for update in range(150):
            (loss := (inputs @ weight - targets).square().mean()).backward()
            optimizer.step(0.05 * (1 - update / 150))
        losses.append(loss.item())
    assert losses[0] < 0.8 * losses[1]


@pytest.mark.slow
def test_the_sine_experiment_prints_every_task_and_plots(tmp_path):
    script = Path(__file__).parents[2] / "experiments" / "world_machine_sine.py"
    command = [sys.executable, script, "--json", "epochs=2", "rollout_steps=0", "window=8", "--out", tmp_path]
    errors = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert len(errors) == 9 and errors["normal"] < 0.1 < errors["mask_sensory@100"]
    assert len(list(tmp_path.glob("*.png"))) == 3
