import numpy as np
import pytest
import torch

from dreamray.core.protocols import copied
from dreamray.core.tape import CALLS_BEFORE_RECORDING, Taped, record

WEIGHT, OUTSIDE = torch.arange(9.0).view(3, 3) / 9, torch.zeros(2, 3)


def awkward(state):
    """It changes its input, a constant and a view in place, and gives some tensors back as they came."""
    x, filled = state["x"].mul_(0.5), torch.ones(2, 6)
    before = filled[:, :3] * x
    filled[:, 1:4] += x @ (WEIGHT * 2).T
    low, high = filled.aminmax(dim=1)
    return [
        {
            "x": before.where(x > 0, 1 - x) + (high - low)[:, None],
            "old": x,
            "weight": WEIGHT[:2],
            "on": ~(x > 0) ^ (x < 1),
        }
    ]


@torch.inference_mode()
def test_replays_equal_calls_and_run_no_python():
    calls, found = [], []
    taped = Taped(lambda state: calls.append(1) or awkward(state))
    for rows in torch.randn(CALLS_BEFORE_RECORDING + 10, 2, 3):
        found.append((taped({"x": rows.clone()}), awkward({"x": rows.clone()})))
    assert len(calls) == CALLS_BEFORE_RECORDING + 2  # it is recorded twice
    # Compared only now, so that a result which a later replay overwrote is caught.
    torch.testing.assert_close(*zip(*found, strict=True), rtol=0, atol=0)


@torch.inference_mode()
def test_other_shapes_are_not_replayed():
    taped = Taped(lambda state: [{"x": state["x"] + 1}])
    for rows in [2] * (CALLS_BEFORE_RECORDING + 1) + [1]:
        assert taped({"x": torch.zeros(rows)})[0]["x"].tolist() == [1] * rows


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + torch.randn(3),
        lambda x: x + torch.randn(3, generator=torch.Generator()),
        lambda x: x if x.sum() > 0 else -x,
        lambda x: torch.from_numpy(x.numpy() + 1),
        lambda x: x + torch.from_numpy(np.zeros(3)),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: OUTSIDE.copy_(x),
    ],
)
@torch.inference_mode()
def test_what_a_tape_would_get_wrong_is_not_recorded(function):
    given, rng_state = {"x": torch.ones(2, 3)}, torch.get_rng_state()
    assert record(lambda state: [copied(state)], given)
    assert record(lambda state: [{"x": function(state["x"])}], given) is None
    assert torch.get_rng_state().equal(rng_state)
