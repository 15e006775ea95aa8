"""What the rest of dreamray relies on in a dynamics model, as a check that any of them can be put through."""

import copy
import dataclasses
from typing import Any

import torch
from torch import Tensor

from dreamray.core.episode import Batch
from dreamray.core.layout import Layout
from dreamray.core.optimiser import AdamW
from dreamray.core.protocols import State, select_rows
from dreamray.core.seeds import seeded
from dreamray.models.base import DynamicsModel
from dreamray.models.config import DynamicsModelConfig

_ROWS, _STEPS, _ACTION_SIZE = 5, 12, 2


def check_dynamics(kind: type[DynamicsModel], /, config: DynamicsModelConfig | None = None, **settings: Any) -> None:
    """Raises `AssertionError` naming the first fault. `settings` are those of a plug-in's `[dynamics]` table."""
    config = config or kind.Config(**settings)
    with seeded(0):
        code = Layout(choices=(3,) if kind.takes_choices else (), continuous=3)
        model, other = (kind(code, _ACTION_SIZE, config).eval() for _ in range(2))
        codes = code.choose(*code.split(torch.randn(_ROWS * (_STEPS + 1), code.size))).unflatten(0, (_ROWS, -1))
        actions = torch.rand(_ROWS, _STEPS, _ACTION_SIZE) * 2 - 1
        with torch.no_grad():
            _check_dreaming(model, codes[:, 0], actions)
            _check_loading(model, other, codes, actions)
        if not model.fits_a_timeline:
            _check_training(model, codes, actions)


def _check_dreaming(model: DynamicsModel, first: Tensor, actions: Tensor) -> None:
    noises = [model.shape_noise(torch.rand(_ROWS, model.noise_size).clamp(0.01, 0.99)) for _ in range(_STEPS)]
    dreamed, followed, some = model.start(first.clone()), model.start(first.clone()), model.start(first.clone())
    shapes, kept = {key: value.shape for key, value in dreamed.items()}, torch.arange(_ROWS)
    _require(all(shape[0] == _ROWS for shape in shapes.values()), "a state must be a dict of batch-first tensors")
    _require_close(model.code(dreamed), first, "`code` must give back the code that `start` was given")
    for step, noise in enumerate(noises):
        if step == _STEPS // 2:
            kept = torch.tensor([3, 1])
            some = select_rows(some, kept)
        dreamed, reward, p_end = model.imagine(dreamed, actions[:, step], noise.clone(), 1.0)
        some = model.imagine(some, actions[kept, step], noise[kept], 1.0).state
        followed = model.observe(followed, actions[:, step], model.code(dreamed).clone())
        _require({key: value.shape for key, value in dreamed.items()} == shapes, "a state must keep its shapes")
        _require(reward.shape == p_end.shape == (_ROWS,), "reward and p_end must be one number a row")
        _require(bool(reward.isfinite().all() and ((p_end >= 0) & (p_end <= 1)).all()), "p_end must be a chance")
        features = model.features(dreamed)
        _require(features.shape == (_ROWS, model.feature_size), "features must be `feature_size` wide")
        _require_close(model.features(some), features[kept], "a row must depend on its own state and noise alone")
        _require_close(model.features(followed), features, "`observe` must follow a dream as `imagine` made it")


def _follow(model: DynamicsModel, codes: Tensor, actions: Tensor) -> State:
    state = model.start(codes[:, 0].clone())
    for step in range(_STEPS):
        state = model.observe(state, actions[:, step], codes[:, step + 1])
    return state


def _check_loading(model: DynamicsModel, other: DynamicsModel, codes: Tensor, actions: Tensor) -> None:
    _follow(other, codes, actions)  # so that it has prepared whatever it keeps for single steps
    other.load_state_dict(copy.deepcopy(model.state_dict()))
    ours, theirs = (_follow(each, codes, actions) for each in (model, other))
    for key in ours:
        _require_close(theirs[key], ours[key], "the state dict must hold all that a step depends on")


def _check_training(model: DynamicsModel, codes: Tensor, actions: Tensor) -> None:
    valid = torch.arange(_STEPS) < torch.tensor([_STEPS, _STEPS, 7, 3, 1]).unsqueeze(1)
    ends = valid & ~valid.roll(-1, 1)
    origin = torch.zeros(_ROWS, 2, dtype=torch.long)
    batch = Batch({}, actions * valid.unsqueeze(2), torch.randn(_ROWS, _STEPS) * valid, ends, valid, valid, origin)

    def loss(codes: Tensor, batch: Batch) -> Tensor:
        guesses = [torch.zeros(_ROWS, _STEPS // model.guess_stride + 1, model.guess_size)] if model.guess_size else []
        return torch.stack(list(model.loss(codes, batch, *guesses).values())).sum()

    padding = ~batch.seen.unsqueeze(2)
    other_padding = loss(codes + padding, dataclasses.replace(batch, reward=batch.reward + ~valid))
    _require_close(other_padding, loss(codes, batch), "padding must count for nothing")
    before, optimizer = loss(codes, batch).item(), AdamW(model.parameters())
    model.train()
    for _ in range(30):
        loss(codes, batch).backward()
        optimizer.step(3e-3)
    model.eval()
    _require(loss(codes, batch).item() < before, "the loss must fall when it is trained on")


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)


def _require_close(actual: Tensor, expected: Tensor, rule: str) -> None:
    _require(actual.shape == expected.shape and torch.allclose(actual, expected, atol=1e-4), rule)
