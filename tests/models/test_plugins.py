import sys

import pytest
import torch

import dreamray
from dreamray.cli import main
from dreamray.core.episode import Batch
from dreamray.core.layout import Layout
from dreamray.models.mixture_dynamics import PluginConfig

from helpers import BARELY, SWITCHBOARD, toy, train_tiny
from toy_models import Gru


def test_a_plug_ins_windows_equal_its_single_steps_and_train_its_memory():
    dreamray.check_dynamics(Gru)
    model = Gru(Layout(continuous=3), 2, PluginConfig())
    codes, actions = torch.randn(4, 6, 3), torch.rand(4, 5, 2)
    at_once, _ = model._remember_all(codes[:, :-1], codes, Batch({}, actions, *[None] * 5), None)
    state = model.start(codes[:, 0])
    for step in range(5):
        state = model.observe(state, actions[:, step], codes[:, step + 1])
        torch.testing.assert_close(at_once[:, step], state["h"])
    at_once[:, -1].sum().backward()
    assert model.cell.weight_hh.grad.abs().sum() > 0


def test_an_agent_is_trained_in_a_plug_ins_dream(tmp_path):
    words = ["dynamics.kind=toy_models:Gru", "controller.iterations=20", "controller.learning_rate=0.02"]
    assert train_tiny(toy("Switchboard"), tmp_path, *SWITCHBOARD, *words).result.return_mean > 2.5


def test_a_stored_agent_imports_no_plug_in_by_itself(tmp_path, monkeypatch, capfd):
    run = train_tiny("CartPole-v1", tmp_path, *BARELY, "dynamics.kind=toy_models:Gru")
    monkeypatch.delitem(sys.modules, "toy_models")
    with pytest.raises(dreamray.InputError, match="import toy_models"):
        dreamray.load(run)
    assert "toy_models" not in sys.modules
    assert main(["eval", str(tmp_path), "--episodes", "1", "--plugin", "toy_models"]) == 0


def test_a_plug_in_brings_its_own_encoder(tmp_path):
    plain, doubled = (
        dreamray.load(train_tiny("CartPole-v1", tmp_path / name, *BARELY, f"dynamics.kind=toy_models:{name}"))
        for name in ("Gru", "DoublingGru")
    )
    assert doubled.encode([0.1, 0.2, 0.3, 0.4]) == pytest.approx(2 * plain.encode([0.1, 0.2, 0.3, 0.4]))
