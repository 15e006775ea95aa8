"""The pages of a run and of a sweep: one file each, with no script and nothing to fetch."""

import itertools
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jinja2
import numpy as np

from dreamray.envs.one_hot import OneHot
from dreamray.tools.diagnostics.forecasts import Binned
from dreamray.tools.report import charts
from dreamray.tools.report.charts import DREAM, OTHER, REAL
from dreamray.tools.report.figures import Examined, Figures
from dreamray.tools.report.trust import MOST_ERROR
from dreamray.tools.report.verdict import Verdict
from dreamray.tools.report.wording import number
from dreamray.training.pictures import film

_MOST_KEYS, _MOST_TRACES = 4, 6
_STAGE_NAMES = {"codec": "encoder", "dynamics": "dynamics model", "exploitation": "dream against real"}


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    image: str
    is_film: bool = False


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    lead: str
    facts: dict[str, str] = field(default_factory=dict)
    panels: list[Panel] = field(default_factory=list)


def render(template: str, **values: Any) -> bytes:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
    environment.filters["number"] = number
    return environment.get_template(template).render(values).encode(errors="replace")


def run_page(examined: Examined, verdict: Verdict) -> bytes:
    figures = examined.figures
    sections = [_learning(figures), _forecasting(examined), _seeing(examined), _control(figures)]
    return render("run.html", figures=figures, verdict=verdict, sections=sections, stage_names=_STAGE_NAMES)


def _seeing(examined: Examined) -> Section:
    title, seeing = "The encoder: what it sees", examined.figures.codec
    if seeing is None:
        return Section("codec", title, "Observations are only standardised, so the encoder loses nothing.")
    panels = []
    for key, pair in itertools.islice(examined.reconstructions.items(), _MOST_KEYS):
        halves = zip(*(frames.chunk(2) for frames in pair), strict=True)
        for name, (real, made) in zip(("Typical frames", "The worst frames"), halves, strict=True):
            image = _film(real.numpy(), made.numpy())
            panels.append(
                Panel(f"{name} of {key}", "Real above, and the encoder's version below.", image, is_film=True)
            )
    spreads = {"": (range(1, seeing.dimensions + 1), seeing.spreads, OTHER)}
    caption = "A dimension that hardly varies is unused."
    panels.append(Panel("Dimensions of the latent", caption, charts.lines(spreads, "dimension", "spread", {"_": 0})))
    facts = {
        "variation kept": _kept(seeing.lost),
        "small motion kept": "none seen" if seeing.motion_lost is None else _kept(seeing.motion_lost),
        "dimensions in use": f"{seeing.dimensions_in_use} of {seeing.dimensions}",
    }
    return Section(
        "codec",
        title,
        "Whatever the encoder drops, neither the dynamics model nor the controller can know.",
        facts,
        panels,
    )


def _forecasting(examined: Examined) -> Section:
    found, fitting, panels = examined.figures.dynamics, examined.figures.fitting, []
    steps = range(1, len(found.errors) + 1)
    errors = {
        "true actions": (steps, found.errors, DREAM),
        "other actions": (steps, found.errors_with_other_actions, OTHER),
    }
    image = charts.lines(errors, "steps ahead", "relative error", {"nothing changes": 1, "trusted below": MOST_ERROR})
    panels.append(Panel("Forecast error", "If the two lines meet, actions do not matter to the dynamics model.", image))
    calibrations = [
        ("Spread", "Below the line, dreams are surer than they should be.", found.coverage, "share inside"),
        ("Reward", "Steps in bins of predicted reward.", found.reward_explained is not None and found.reward, "reward"),
        ("Termination", "Above the line, the dream is safer than the env.", found.endings and found.ending, "chance"),
    ]
    for title, caption, binned, what in calibrations:
        if isinstance(binned, Binned):
            series: dict[str, charts.Series] = {"model": (binned.predicted, binned.actual, DREAM)}
            panels.append(Panel(title, caption, charts.lines(series, f"predicted {what}", "actual", diagonal=True)))
    panels += _real_and_dreamed(examined)
    facts = {
        "error one step ahead, fitted": f"{fitting.fitted:.2g}",
        **({"the same, held out": f"{fitting.held_out:.2g}"} if fitting.has_held_out else {}),
        "after more updates": f"{fitting.held_out_after_more_updates:.2g}",
        "error that actions remove": f"{max(0, fitting.action_gain):.0%}",
    }
    if found.reward_explained is not None:
        facts["reward explained"] = _kept(1 - found.reward_explained)
    if found.endings:
        facts["endings expected, of real"] = f"{found.endings_expected:.0f} of {found.endings}"
    if found.ending_auc is not None:
        facts["endings told apart (AUC)"] = f"{found.ending_auc:.2f}"
    lead = f"Fitted on {fitting.steps:,} steps. An error of 1 is that of answering that nothing changes."
    return Section("dynamics", "The dynamics model: what it expects", lead, facts, panels)


def _real_and_dreamed(examined: Examined) -> list[Panel]:
    spec, films, traces = examined.spec, [], []
    caption = "Under the same actions. The dream follows the first few steps, then runs free."
    for key, (real, dreamed) in itertools.islice(examined.real_and_dreamed.items(), _MOST_KEYS):
        if real.ndim == 4:
            films.append(Panel(f"Real above, dreamed below: {key}", caption, _film(real, dreamed), is_film=True))
            continue
        part = spec.parts[key]
        real, dreamed = (OneHot(part).to_raw(v).reshape(len(v), -1) if part.choices else v for v in (real, dreamed))
        for place in sorted(np.argsort(-real.std(0))[:_MOST_TRACES]):
            name = spec.renamed.get(f"{key}[{place}]", f"{key}[{place}]" if part.count > 1 else key)
            traces.append(
                (name, partial(_trace, real[:, place].tolist(), dreamed[:, place].tolist(), bool(part.choices)))
            )
    return films + [Panel(f"Real and dreamed: {name}", caption, draw()) for name, draw in traces[:_MOST_TRACES]]


def _trace(real: list[Any], dreamed: list[Any], are_choices: bool) -> str:
    if are_choices:
        return charts.choices(real, dreamed)
    return charts.lines(
        {"real": (range(len(real)), real, REAL), "dreamed": (range(len(real)), dreamed, DREAM)}, "step", ""
    )


def _control(figures: Figures) -> Section:
    title, returns = "The controller: what it does", figures.returns
    if not figures.has_controller:
        return Section("controller", title, "No round has finished yet.")
    points: list[tuple[float, float | None, float]] = []
    for record in figures.rounds:
        checks = [check for check in figures.checks if check["round"] == record.round]
        times = record.round - 1 + np.arange(1, len(checks) + 1) / (len(checks) + 1)
        points += [(float(time), c["real_return"], c["dream_return"]) for time, c in zip(times, checks, strict=True)]
        points.append((record.round, record.selection.return_mean if record.selection else None, record.dream_return))
    scored = [(time, real) for time, real, _ in points if real is not None]
    series = {"dream": ([p[0] for p in points], [p[2] for p in points], DREAM)}
    series |= {"real": ([p[0] for p in scored], [p[1] for p in scored], REAL)} if scored else {}
    outside = {"": (range(len(figures.outside_the_data)), figures.outside_the_data, DREAM)}
    panels = [
        Panel(
            "Dream against real",
            "A dream far above the real line is being exploited. Points within a round are validation checks.",
            charts.lines(series, "round", "return", _marks(figures)),
        ),
        Panel(
            "Straying from the data",
            "Outside the data, the dynamics model is guessing.",
            charts.lines(outside, "step of a dream", "share of dreams outside", {"the data itself": 0.02}),
        ),
    ]
    if figures.ablations:
        means = {name: score.return_mean for name, score in figures.ablations.items()}
        where = "real env" if returns.real else "dream"
        image = charts.bars(means, f"return in the {where}", [score.error for score in figures.ablations.values()])
        panels.append(Panel("Baselines", "A controller for each view, all trained alike in the same dream.", image))
    facts = {
        "temperature": f"{figures.temperature:g}",
        "in the report's dream": number(returns.same_dream.return_mean),
        "a controller trained for seconds": number(returns.new_controller_dream.return_mean),
    }
    return Section("controller", title, "A controller is only as good as its dream is true.", facts, panels)


def _learning(figures: Figures) -> Section:
    scored, panels = [(r, r.selection.return_mean) for r in figures.rounds if r.selection], []
    axes: dict[str, list[float]] = {
        "real steps": [r.real_steps for r, _ in scored],
        "seconds": [figures.round_seconds[r.round - 1] for r, _ in scored],
    }
    for name, xs in axes.items() if scored else ():
        image = charts.lines({"real": (xs, [mean for _, mean in scored], REAL)}, name, "return", _marks(figures))
        panels.append(Panel(f"Return against {name}", "Each round's selection episodes.", image))
    seconds = {_STAGE_NAMES.get(stage, stage): value for stage, value in figures.seconds.items()}
    panels.append(Panel("Time by stage", "", charts.bars(seconds, "seconds")))
    return Section(
        "data", "Learning, and what it cost", "Real steps are those that could have shaped the agent.", {}, panels
    )


def _film(real: np.ndarray, made: np.ndarray) -> str:
    """Wide frames take two rows, or they would be too small to see."""
    strip = film(real, made)
    if strip.shape[1] > 12 * strip.shape[0]:
        strip = np.vstack([np.pad(half, [(0, 6), (0, 0), (0, 0)], constant_values=255) for half in np.hsplit(strip, 2)])
    return charts.picture(strip)


def _marks(figures: Figures) -> dict[str, float | None]:
    return {"target": figures.returns.target, "random play": figures.returns.random}


def _kept(lost: float) -> str:
    return f"{max(0, 1 - lost):.0%}"
