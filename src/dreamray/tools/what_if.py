"""`dreamray.what_if`: a forecast with bands, from a logged moment under other actions."""

import copy
import csv
import io
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.bptt import Bptt
from dreamray.agents.columns import Columns, as_numbers, in_order
from dreamray.agents.moments import beside_its_log, row_at
from dreamray.core.errors import InputError, describe
from dreamray.core.files import write_atomically
from dreamray.core.protocols import State
from dreamray.core.seeds import seeded
from dreamray.data.importers.times import as_date
from dreamray.data.timeline import Timeline
from dreamray.envs.making import function_in_file
from dreamray.envs.wording import printable
from dreamray.models.beside_the_log import Actor, BesideTheLog
from dreamray.models.linear import Linear

MAX_STEPS = 10_000
_USUAL_STEPS, _DRAWS, _ROWS_SHOWN = 96, 8, 24
_BAND = (0.025, 0.5, 0.975)


@dataclass(frozen=True)
class WhatIf:
    """By column. Row k has the action of step k, and the observation at the end of that step, which is at `time[k]`."""

    time: np.ndarray
    action: dict[str, np.ndarray]
    median: dict[str, np.ndarray]
    low: dict[str, np.ndarray]
    high: dict[str, np.ndarray]
    """With `low`, a band that is meant to hold 19 of 20 readings."""
    exogenous: tuple[str, ...] = ()

    def save(self, file: str | os.PathLike[str]) -> None:
        """As CSV."""
        columns = self._columns(self.median)
        # A spreadsheet would run a name that looks like a formula.
        names, text = [re.sub(r"^(?=[-+=@\t\r])", "'", name) for name in columns], io.StringIO()
        csv.writer(text).writerows([names, *zip(*columns.values(), strict=True)])
        try:
            write_atomically(Path(file).expanduser(), text.getvalue().encode())
        except OSError as error:
            raise InputError(f"cannot write {file} ({error.strerror}); name another file") from error

    def __str__(self) -> str:
        columns = self._columns({name: v for name, v in self.median.items() if name not in self.exogenous})
        rows = np.unique(np.linspace(0, len(self.time) - 1, _ROWS_SHOWN).round().astype(int))
        shown = [
            [printable(name), *(f"{v:.5g}" if isinstance(v, np.floating) else str(v) for v in values[rows])]
            for name, values in columns.items()
        ]
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in shown]
        return "\n".join("  ".join(row) for row in zip(*padded, strict=True))

    def _columns(self, medians: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        columns = {"time": np.char.replace(self.time.astype(str), "T", " "), **self.action}
        for name, values in medians.items():
            columns[name] = values
            if name not in self.exogenous:
                columns |= {f"{name} low": self.low[name], f"{name} high": self.high[name]}
        return columns


def what_if(
    run: str | os.PathLike[str],
    at: Any = None,
    steps: int | None = None,
    *,
    actions: Any = None,
    controller: Any = None,
    exogenous: Mapping[str, Any] | None = None,
) -> WhatIf:
    """Forecast from the time `at` of a run's log, by default its last.

    `actions` and `exogenous` give columns by name, each one number or one for each step. What they leave out is as
    logged, and past the log's end as a day before. `controller` is `"agent"`, a function from a dict of the
    observation to an action, `file.py:function`, or an object whose `act` takes the observation's vector.
    """
    agent = Agent.load(run)
    if not (beside := beside_its_log(agent, run)):
        raise InputError(f"{run} is no folder of a run on a plant's log; for other runs, see make_dream")
    if actions is not None and controller is not None:
        raise InputError("give either actions or a controller")
    log, columns = beside.log, Columns(agent.config.spec, agent.codec)
    row = len(log) - 1 if at is None else row_at(log, at) if log.names.period else _step(at, len(log))
    if actions is not None and not hasattr(actions, "keys"):
        actions = dict(zip(columns.action, np.reshape(actions, (-1, len(columns.action))).T, strict=True))
    outside = tuple(columns.obs[place] for place in log.names.exogenous)
    given = _series(actions, columns.action, "actions"), _series(exogenous, outside, "exogenous")
    lengths = {len(values) for each in given for values in each.values()} - {1}
    steps = steps if steps is not None else max(lengths, default=round(log.steps_a_day or _USUAL_STEPS))
    if not 1 <= steps <= MAX_STEPS:
        raise InputError(f"steps is {steps}; give 1 to {MAX_STEPS:,}")
    if short := [length for length in lengths if length < steps]:
        raise InputError(f"a column has {short[0]} numbers; give one, or one for each of the {steps} steps")
    with torch.no_grad(), seeded(0):
        ahead = BesideTheLog(beside.model, _continued(log, row, steps, columns, *given))
        actor = ahead.logged if controller is None else _actor(controller, agent, columns)
        paths = ahead.dream(torch.full((_DRAWS,), row), steps, actor, errors=_errors(beside, ahead, row, steps))
    low, median, high = (
        {name: values.numpy() for name, values in columns.of_codes(z).items()}
        for z in paths.z[1:].flatten(1, 2).quantile(torch.tensor(_BAND), dim=1)
    )
    played = {
        name: values.flatten(1).median(1).values.numpy() for name, values in columns.of_actions(paths.action).items()
    }
    times = ahead.log.times[row + 1 :]
    return WhatIf(as_date(times) if log.names.is_dated else times, played, median, low, high, outside)


def _step(at: Any, count: int) -> int:
    if not str(at).isdigit() or int(at) >= count:
        raise InputError(f"the logs have no times, so give a step from 0 to {count - 1} in place of {at!r:.80}")
    return int(at)


def _series(given: Mapping[str, Any] | None, names: tuple[str, ...], what: str) -> dict[str, np.ndarray]:
    series = {}
    for name, values in zip(names, in_order({} if given is None else given, names, what), strict=True):
        if values is not None:
            try:
                series[name] = np.array(values, np.float64).ravel()
            except TypeError, ValueError:
                series[name] = np.array([np.nan])
            if not (len(series[name]) and np.isfinite(series[name]).all()):
                raise InputError(f"{what}: {name} is {values!r:.80}; give numbers")
    return series


def _continued(
    log: Timeline,
    row: int,
    steps: int,
    columns: Columns,
    actions: dict[str, np.ndarray],
    outside: dict[str, np.ndarray],
) -> Timeline:
    """The log up to `row`, and then the steps to forecast."""
    last, rows = row + int(log.steps_left[row]), torch.arange(row + steps + 1)
    day = min(round(log.steps_a_day or 1), last + 1)
    rows = rows.where(rows <= last, last - (last - rows) % day)
    z, raw = log.z[rows], columns.actions.to_raw(log.action[rows]).numpy()
    for name, values in outside.items():
        place = columns.obs.index(name)
        z[row + 1 :, place] = (torch.tensor(values[:steps]) - columns.centre[place]) / columns.scale[place]
    for name, values in actions.items():
        raw[row:-1, columns.action.index(name)] = values[:steps]
        if (bounds := columns.actions.scaled.get(name)) and (values.clip(*bounds[1:]) != values).any():
            raise InputError(f"actions: {name} must lie in its space, which is {bounds[1]:g} to {bounds[2]:g}")
    action = torch.cat([log.action[:row], columns.actions.checked(raw[row:], "actions")])
    times = np.append(log.times[:row], log.times[row] + np.arange(steps + 1) * (log.names.period or 1))
    is_first = log.is_first[rows] & (torch.arange(len(rows)) <= row)
    return replace(
        log, z=z, action=action, reward=log.reward[rows], is_step=log.is_step[rows], is_first=is_first, times=times
    )


def _errors(logged: BesideTheLog, ahead: BesideTheLog, row: int, steps: int) -> Tensor:
    """What recurs each day, and for the rest what each member missed at other times."""
    cycle, errors = logged.design.cycle[logged.log.is_step], logged.errors[logged.log.is_step, :, 0]
    weights = torch.linalg.solve(cycle.T @ cycle + torch.eye(cycle.shape[1]), cycle.T @ errors.flatten(1))
    missed = errors - (cycle @ weights).view_as(errors)
    members = torch.arange(missed.shape[1]).unsqueeze(1)
    rows = (torch.randint(len(missed), (len(members), _DRAWS)) + torch.arange(steps).view(-1, 1, 1)) % len(missed)
    return missed[rows, members] + (ahead.design.cycle[row:-1] @ weights).view(steps, len(members), 1, -1)


def _actor(controller: Any, agent: Agent, columns: Columns) -> Actor:
    if controller == "agent":
        own, model = agent.controller, agent.dynamics
        assert isinstance(own, Bptt) and isinstance(model, Linear)
        return lambda state, _: own.decide(model, state)
    if isinstance(controller, str) and re.search(r"\.py:\w+$", controller):
        controller = function_in_file(controller, "takes an observation and returns an action")
    if not (callable(controller) or hasattr(controller, "act")):
        raise InputError(
            f"the controller is {controller!r:.80}; give agent, file.py:function, a function or an object with act"
        )
    copies: list[Any] = []

    def given(state: State, rows: Tensor) -> Tensor:
        observed, raw = (state["z"] * columns.scale + columns.centre).flatten(0, 1).numpy(), []
        copies[:] = copies or [copy.deepcopy(controller) for _ in observed]
        for each, obs in zip(copies, observed, strict=True):
            try:
                action = (
                    each.act(obs) if hasattr(each, "act") else each(dict(zip(columns.obs, obs.tolist(), strict=True)))
                )
            except Exception as error:
                raise InputError(f"the controller failed ({describe(error):.300})") from error
            raw.append(as_numbers(action, columns.action, "the controller's action"))
            if np.isnan(raw[-1]).any():
                raise InputError(f"the controller gave {action!r:.80}; it must give a number for each action")
        return columns.actions.checked(np.array(raw), "the controller").unflatten(0, state["z"].shape[:2])

    return given
