"""The transformer's fast paths against each other and against a plain one, and the stages of the protocol."""

import math
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from dreamray.core.protocols import select_rows
from dreamray.models.machine.config import MachineConfig
from dreamray.models.machine.protocol import training_pass, visible_steps
from dreamray.models.machine.recall import Recall
from dreamray.models.machine.transformer import Transformer, shifted

ROWS, STEPS, SIZE = 3, 9, 6
architectures = st.fixed_dictionaries(
    {
        "attention": st.sampled_from([1, 2, 4, 20]),
        "heads": st.sampled_from([1, 3]),
        "blocks": st.lists(st.sampled_from(["senses", "a", "b", "state", "plain"]), min_size=1, max_size=3),
    }
)


def build(**settings):
    torch.manual_seed(0)
    model = Transformer({"a": 2, "b": 1}, MachineConfig(hidden=SIZE, **settings)).eval()
    with torch.no_grad():
        for block in model.blocks:
            block.norms.add_(0.2 * torch.randn_like(block.norms))
    inputs = {"a": torch.randn(ROWS, STEPS, 2), "b": torch.randn(ROWS, STEPS, 1)}
    return model, inputs, {name: torch.rand(ROWS, STEPS) < 0.7 for name in inputs}


def plain_pass(model, states, inputs, visible):
    """One sequence, from the method's equations."""
    config, h = model.config, states
    encoded = {name: encoder(inputs[name]) for name, encoder in zip(inputs, model.encoders, strict=True)}
    for kind, block in zip(config.blocks, model.blocks, strict=True):
        sensed = {"senses": list(inputs), "plain": []}.get(kind, [kind])
        six = torch.zeros(STEPS, 6 * SIZE)
        for name, layer in zip(sensed, block.conditions, strict=True):
            shown = 1 if name == "state" else visible[name][:, None]
            six = six + shown * layer(functional.silu(states if name == "state" else encoded[name]))
        b1, g1, a1, b2, g2, a2 = six.chunk(6, 1)
        x = (1 + g1) * functional.layer_norm(h, [SIZE], *block.norms[:2]) + b1
        query, key, value = block.attention_in(x).view(STEPS, 3, config.heads, -1).unbind(1)
        attended = torch.zeros_like(query)
        for i in range(STEPS):
            for n in range(config.heads):
                seen = torch.arange(max(0, i + 1 - config.attention), i + 1)
                slope = 2 ** (-8 * (n + 1) / config.heads)
                scores = key[seen, n] @ query[i, n] / math.sqrt(query.shape[2]) - slope * (i - seen)
                attended[i, n] = scores.softmax(0) @ value[seen, n]
        h = h + (1 + a1) * block.attention_out(attended.flatten(1))
        wide = block.widen((1 + g2) * functional.layer_norm(h, [SIZE], *block.norms[2:]) + b2)
        h = h + (1 + a2) * block.narrow(wide.relu() if kind == "plain" else functional.gelu(wide))
    return h.tanh()


@given(architectures, st.sampled_from([4, 128]))
@torch.no_grad()
def test_the_parallel_pass_equals_the_plain_one(architecture, stretch):
    model, inputs, visible = build(**architecture)
    states = torch.rand(ROWS, STEPS, SIZE)
    row = [{name: values[1] for name, values in each.items()} for each in (inputs, visible)]
    expected = plain_pass(model, states[1], *row)
    with mock.patch("dreamray.models.machine.transformer._QUERIES_AT_ONCE", stretch):
        torch.testing.assert_close(model(states, model.sense(inputs, visible))[1], expected, atol=1e-4, rtol=0)


@given(architectures, st.integers(1, STEPS - 1), st.booleans())
def test_cached_steps_equal_the_banded_parallel_pass(architecture, cut, with_gradient):
    model, inputs, visible = build(**architecture)
    senses, first = model.sense(inputs, visible), torch.rand(ROWS, SIZE)
    with torch.set_grad_enabled(with_gradient):
        outputs = model.in_sequence(first, senses, STEPS)
        states, memory = shifted(first, outputs), model.fresh_memory(ROWS)
        torch.testing.assert_close(model(states, senses), outputs, atol=1e-5, rtol=0)
        # And steps go on from a cache that a parallel pass filled.
        before, after = ([None if s is None else s[:, part] for s in senses] for part in (slice(cut), slice(cut, None)))
        model(states[:, :cut], before, memory=memory)
        rest = model.in_sequence(states[:, cut], after, STEPS - cut, memory)
    torch.testing.assert_close(rest, outputs[:, cut:], atol=1e-4, rtol=0)


@torch.no_grad()
def test_local_mode_is_attention_of_one_step():
    (wide, inputs, _), (narrow, _, _), states = build(attention=5), build(attention=1), torch.rand(ROWS, STEPS, SIZE)
    torch.testing.assert_close(wide(states, wide.sense(inputs), local=True), narrow(states, narrow.sense(inputs)))


@pytest.mark.parametrize("passes", [1, 2, 5])
@torch.no_grad()
def test_k_passes_of_discovery_make_the_first_k_states_exact(passes):
    model, inputs, visible = build(discovery_passes=passes - 1)
    guesses = shifted(torch.zeros(ROWS, SIZE), torch.rand(ROWS, STEPS, SIZE))
    exact = model.in_sequence(guesses[:, 0], model.sense(inputs, visible), STEPS)
    errors = (training_pass(model, guesses, inputs, visible, {}) - exact).abs().amax((0, 2))
    assert errors[:passes].max() < 1e-5 < errors[passes]
    model.config = model.config.model_copy(update={"state_discovery": False})
    torch.testing.assert_close(training_pass(model, guesses, inputs, visible, {}), exact, atol=1e-5, rtol=0)


def test_a_hidden_nan_changes_neither_outputs_nor_gradients():
    model, inputs, visible = build()
    poisoned = {name: values.where(visible[name].unsqueeze(2), math.nan) for name, values in inputs.items()}
    states, found = torch.rand(ROWS, STEPS, SIZE), []
    for given_inputs in (inputs, poisoned):
        outputs = model(states, model.sense(given_inputs, visible))
        found.append([outputs, *torch.autograd.grad(outputs.sum(), list(model.parameters()))])
    assert all(map(torch.equal, *found, strict=True))


@torch.no_grad()
def test_resetting_one_row_leaves_the_others_alone():
    model, inputs, _ = build(attention=3)
    senses, zeros = model.sense(inputs), torch.zeros(ROWS, SIZE)
    before, after = ([None if s is None else s[:, part] for s in senses] for part in (slice(4), slice(4, None)))
    memory = model.fresh_memory(ROWS)
    state = model.in_sequence(zeros, before, 4, memory)[:, -1]
    state[1], memory["position"][1] = 0, 0  # its stale keys stay in the ring
    outputs = model.in_sequence(state, after, STEPS - 4, select_rows(memory, torch.arange(ROWS)))
    torch.testing.assert_close(outputs[::2], model.in_sequence(zeros, senses, STEPS)[::2, 4:])
    torch.testing.assert_close(outputs[1], model.in_sequence(zeros, after, STEPS - 4)[1])


@pytest.mark.parametrize("fast_forward", [False, True])
def test_only_fast_forward_carries_a_gradient_over_a_break(fast_forward):
    model, inputs, _ = build(segments=STEPS + 1, fast_forward=fast_forward)  # a break before every step
    inputs["a"].requires_grad_()
    outputs = training_pass(model.train(), torch.rand(ROWS, STEPS, SIZE), inputs, {}, {})
    [gradient] = torch.autograd.grad(outputs[:, -1].sum(), inputs["a"])
    assert gradient[:, -1].any() and gradient[:, -3].any() == fast_forward


@pytest.mark.parametrize(
    "stage",
    [{"mask_rate": 0.5}, {"segments": 4}, {"input_noise": 0.3}, {"state_noise": 0.3}, {"local_chance": 1}],
    ids=str,
)
@torch.no_grad()
def test_a_stage_acts_in_training_only(stage):
    (plain, inputs, visible), (staged, _, _), guesses = build(), build(**stage), torch.rand(ROWS, STEPS, SIZE)
    arguments = guesses, inputs, visible, dict.fromkeys(inputs, torch.tensor([-9.0, 9.0]))
    expected = training_pass(plain.train(), *arguments)
    assert torch.equal(training_pass(staged, *arguments), expected)
    assert not torch.allclose(training_pass(staged.train(), *arguments), expected, atol=1e-3)


@given(st.floats(0, 1), st.integers(1, 99))
def test_a_mask_hides_its_share_of_each_row_rounded_up(share, steps):
    hidden = (~visible_steps(torch.zeros(4, steps), share)).sum(1)
    assert (hidden == hidden[0]).all() and share * steps - 1e-4 <= hidden[0] < share * steps + 1


@pytest.mark.parametrize("columns", [1, 3])
def test_the_recall_loss_and_its_gradients_equal_the_plain_ones(columns):
    torch.manual_seed(0)
    recall = Recall(columns, MachineConfig(hidden=SIZE, recall_future=2, recall_past=1, recall_stride=3))
    states, known = torch.randn(ROWS, STEPS, SIZE, requires_grad=True), torch.rand(ROWS, STEPS) < 0.8
    targets, plain = torch.randn(ROWS, STEPS, columns), 0
    for head, offset, weight in zip(recall.heads, (2, 5, -1), (2, 1, 1), strict=True):
        steps = torch.arange(max(0, -offset), min(STEPS, STEPS - offset))
        errors = (head(states[:, steps]) - targets[:, steps + offset]).square()
        plain = plain + weight / 4 * errors[known[:, steps + offset]].mean()
    own = recall.loss(states, targets.where(known.unsqueeze(2), math.nan), known)
    found = [[loss, *torch.autograd.grad(3 * loss, [states, *recall.parameters()])] for loss in (own, plain)]
    torch.testing.assert_close(*found)


@torch.no_grad()
def test_recall_heads_aim_at_their_own_steps_and_skip_those_outside():
    recall = Recall(1, MachineConfig(hidden=2, recall_future=2, recall_past=1, recall_stride=3))
    for head in recall.heads:  # each then answers 0
        head[2].weight.zero_(), head[2].bias.zero_()
    targets = torch.arange(8.0).view(1, 8, 1)
    future_2, future_5, past_1 = (targets[0, part].square().mean() for part in (slice(2, 8), slice(5, 8), slice(7)))
    loss = recall.loss(torch.rand(1, 8, 2), targets, torch.ones(1, 8, dtype=torch.bool))
    assert loss == pytest.approx((2 * future_2 + future_5 + past_1) / 4)
