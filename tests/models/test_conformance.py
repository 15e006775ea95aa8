import pytest

from dreamray.models.config import DYNAMICS
from dreamray.models.conformance import check_dynamics
from dreamray.models.mdn_rnn import MdnRnn, MdnRnnConfig

CONFIGS = [
    *({"kind": kind} for kind in DYNAMICS.names),
    {"kind": "mdn_rnn", "head": 0, "features": "zhc", "foresight_weight": 1, "foresight_steps": 4},
    {"kind": "e2c", "system_noise": "zero"},
    {
        "kind": "world_machine",
        "blocks": "code,action,plain",
        "features": "zhc",
        "recall_future": 2,
        "mask_rate": (0, 1),
        "segments": 2,
    },
]


@pytest.mark.parametrize("settings", CONFIGS, ids=lambda settings: settings["kind"])
def test_every_built_in_model_conforms(settings):
    check_dynamics(DYNAMICS.find(settings["kind"]), **settings)


class MixesRows(MdnRnn):
    def features(self, state):
        return super().features(state).cumsum(0)


class ForgetsActions(MdnRnn):
    def observe(self, state, action, next_code):
        return super().observe(state, 0 * action, next_code)


class LearnsPadding(MdnRnn):
    def loss(self, codes, batch, guesses=None):
        return super().loss(codes, batch) | {"padding": codes.mean()}


@pytest.mark.parametrize(
    ("model", "rule"),
    [(MixesRows, "its own state"), (ForgetsActions, "must follow a dream"), (LearnsPadding, "padding")],
)
def test_a_fault_is_named(model, rule):
    with pytest.raises(AssertionError, match=rule):
        check_dynamics(model, MdnRnnConfig())
