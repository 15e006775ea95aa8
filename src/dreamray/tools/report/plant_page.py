"""The report on a plant's log: the estimate, forecasts of held-out time, step responses, and both controllers."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.bptt import Bptt
from dreamray.agents.columns import Columns, in_order
from dreamray.agents.estimate import Estimate
from dreamray.core.seeds import seeded
from dreamray.models.beside_the_log import BesideTheLog
from dreamray.models.held_out import HeldOut
from dreamray.tools.report import charts
from dreamray.tools.report.charts import DREAM, OTHER, REAL
from dreamray.tools.report.page import Panel, Section, render

_MOST_COLUMNS, _MOST_ACTIONS = 6, 4
_RESPONSE_STEPS, _RESPONSE_STARTS, _STEPS_COMPARED = 96, 8, 288
_BAND = torch.tensor([0.05, 0.5, 0.95])


@dataclass(frozen=True)
class PlantReport:
    page: bytes
    forecast_errors: dict[str, dict[str, list[float]]]
    """By column, on held-out time and in the plant's units: the model's and persistence's, for each step ahead."""


@torch.no_grad()
def plant_report(agent: Agent, beside: BesideTheLog, estimate: Estimate, source: str) -> PlantReport:
    drawing = _Drawing(agent, beside)
    with seeded(0):
        held_out = HeldOut.measure(beside.model, beside.log, float(beside.model.unit_weight))
    errors = drawing.errors(held_out) if held_out else {}
    sections = [drawing.controllers(), drawing.forecasts(held_out, errors), drawing.responses()]
    span = beside.log.names.duration(int(beside.log.is_step.sum()))
    return PlantReport(render("plant.html", source=source, estimate=estimate, span=span, sections=sections), errors)


class _Drawing:
    def __init__(self, agent: Agent, beside: BesideTheLog) -> None:
        self._agent, self._beside, self._log = agent, beside, beside.log
        self._columns = columns = Columns(agent.config.spec, agent.codec)
        names = columns.obs + columns.action
        self._limits = dict(zip(names, in_order(agent.config.limits, names, "limits"), strict=True))
        own = [name for place, name in enumerate(columns.obs) if place not in self._log.names.exogenous]
        self._outputs = sorted(own, key=lambda name: not self._limits[name])[:_MOST_COLUMNS]
        self._axis = f"steps of {self._log.names.duration(1)}" if self._log.names.period else "steps"

    def errors(self, held_out: HeldOut) -> dict[str, dict[str, list[float]]]:
        both = {"model": held_out.forecast, "persistence": held_out.persistence}
        errors = {kind: held_out.errors(forecast) * self._columns.scale for kind, forecast in both.items()}
        return {
            name: {kind: values[:, place].tolist() for kind, values in errors.items()}
            for place, name in enumerate(self._columns.obs)
            if place not in self._log.names.exogenous
        }

    def controllers(self) -> Section:
        beside, log, controller = self._beside, self._log, self._agent.controller
        assert isinstance(controller, Bptt)
        # The first half of the dream is not shown, since it starts as the logged controller left it.
        first, steps = log.steps_left.argmax()[None], min(2 * _STEPS_COMPARED, int(log.steps_left.max()))
        paths = beside.dream(first, steps, lambda state, _: controller.decide(beside.model, state))
        shown = slice(steps // 2, None)
        rows, panels = paths.rows[shown, 0], []
        logged = self._columns.of_codes(log.z[rows]) | self._columns.of_actions(log.action[rows])
        dreamed = self._columns.of_codes(paths.z[:-1][shown, :, 0]) | self._columns.of_actions(
            paths.action[shown, :, 0]
        )
        for name in (*self._outputs, *self._columns.action[:_MOST_ACTIONS]):
            series, band = self._with_band("new", dreamed[name])
            series["logged"] = (range(len(rows)), logged[name].where(log.is_step[rows], torch.nan).tolist(), REAL)
            limits = dict(zip(("limits", "_"), self._limits[name] or (), strict=False))
            marks: dict[str, float | None] = {key: level for key, level in limits.items() if np.isfinite(level)}
            panels.append(Panel(name, "", charts.lines(series, self._axis, "", marks, band=band)))
        lead = "With the same exogenous inputs and upsets. The band holds nine in ten of the models that judge it."
        return Section("controller", "The new controller beside the logged one", lead, {}, panels)

    def forecasts(self, held_out: HeldOut | None, errors: dict[str, dict[str, list[float]]]) -> Section:
        title, panels = "Forecasts against the log", []
        if held_out is None:
            return Section("dynamics", title, "The log is too short to hold any of it out.")
        ahead = range(1, len(held_out.real) + 1)
        start = int(held_out.real[:, :, 0].isfinite().sum(0).argmax())
        real, forecast = (self._columns.of_codes(each[:, start]) for each in (held_out.real, held_out.forecast))
        for name in self._outputs:
            series = {
                "model": (ahead, errors[name]["model"], DREAM),
                "persistence": (ahead, errors[name]["persistence"], OTHER),
            }
            image = charts.lines(series, f"{self._axis} ahead", "root mean square error", {"_": 0})
            panels.append(Panel(f"Error of {name}", "Persistence answers that nothing changes.", image))
            series = {"log": (ahead, real[name].tolist(), REAL), "forecast": (ahead, forecast[name].tolist(), DREAM)}
            panels.append(Panel(f"One forecast of {name}", "", charts.lines(series, f"{self._axis} ahead", "")))
        lead = (
            "By a model of the same kind that was fitted without a quarter of the log, on those stretches. "
            "It is given the logged actions and exogenous inputs."
        )
        return Section("dynamics", title, lead, {}, panels)

    def responses(self) -> Section:
        beside, log, panels = self._beside, self._log, []
        steps = min(_RESPONSE_STEPS, int(log.steps_left.max()))
        firsts = (log.steps_left >= steps).nonzero()[:, 0]
        firsts = firsts[:: -(-len(firsts) // _RESPONSE_STARTS)]
        before = beside.dream(firsts, steps, beside.logged).z
        for action, (place, low, high) in list(self._columns.actions.scaled.items())[:_MOST_ACTIONS]:
            nudge = torch.eye(log.action.shape[1])[place] * log.action[:, place].std()
            after = beside.dream(firsts, steps, lambda state, rows, by=nudge: beside.logged(state, rows) + by).z  # type: ignore[misc]
            changes = (after - before).mean(2) * self._columns.scale
            caption = f"After {action} rises by {float(nudge[place]) * (high - low) / 2:.3g} and stays there."
            for name in self._outputs:
                series, band = self._with_band("", changes[..., self._columns.obs.index(name)])
                panels.append(
                    Panel(
                        f"{action} on {name}", caption, charts.lines(series, self._axis, "change", {"_": 0}, band=band)
                    )
                )
        lead = "Compare them with what you know of the plant. Where the band is wide, the log says little."
        return Section("responses", "Step responses", lead, {}, panels)

    def _with_band(self, name: str, values: Tensor) -> tuple[dict[str, charts.Series], charts.Band]:
        """From `[steps, members]`."""
        low, median, high = values.float().quantile(_BAND, dim=1).tolist()
        return {name: (range(len(values)), median, DREAM)}, (range(len(values)), low, high)
