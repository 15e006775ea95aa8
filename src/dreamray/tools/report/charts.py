"""Charts and pictures as data URIs. In an image, nothing that a user named can be more than text."""

import base64
import contextlib
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import cv2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

REAL, DREAM, OTHER, FAINT = "#1f2a44", "#e8700a", "#2a8c82", "#8d94a3"
PALETTE = (REAL, DREAM, OTHER, "#7b55c7", "#c9384d", "#2f7fd6", "#94782a", "#5d9c2f")
_TICKS, _GRID = "#5b6374", "#eceef2"
# An image cannot see its page's colours, but it can see the system's theme.
_IN_THE_DARK = {REAL: "#e8ebf3", _TICKS: "#a3acc2", _GRID: "#2f3a57"}
_DARK_RULES = "".join(
    f'[style*="{part}: {light}"]{{{part}:{dark}!important}}'
    for light, dark in _IN_THE_DARK.items()
    for part in ("fill", "stroke")
)
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "dreamray",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.size": 9,
    "text.color": REAL,
    "axes.labelcolor": REAL,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": _GRID,
    "legend.frameon": False,
    "lines.markersize": 4,
    "xtick.color": _TICKS,
    "ytick.color": _TICKS,
}
_MOST_MARKERS = 24
_LONGEST_NAME = 28

Series = tuple[Sequence[float], Sequence[float], str]
# Its x, its lower edge and its upper edge.
Band = tuple[Sequence[float], Sequence[float], Sequence[float]]


def lines(
    series: Mapping[str, Series],
    x: str,
    y: str,
    marks: Mapping[str, float | None] | None = None,
    diagonal: bool = False,
    band: Band | None = None,
) -> str:
    """Each series is its x, its y and its colour. `marks` are levels to compare with."""
    with _axes() as (axes, done):
        if band:
            axes.fill_between(*band, color=DREAM, alpha=0.2, linewidth=0)
        for name, (xs, ys, colour) in series.items():
            axes.plot(xs, ys, "o-" if len(xs) <= _MOST_MARKERS else "-", color=colour, label=name or None)
        for (name, level), dashes in zip((marks or {}).items(), ("--", ":"), strict=False):
            if level is not None:
                axes.axhline(level, color=FAINT, linestyle=dashes, linewidth=1.2, label=name)
        if diagonal:
            ends = [f([*axes.get_xlim(), *axes.get_ylim()]) for f in (min, max)]
            axes.plot(ends, ends, "--", color=FAINT, linewidth=1.2, label="perfect")
        elif all(isinstance(value, int) for xs, _, _ in series.values() for value in xs):
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set(xlabel=x, ylabel=y)
        if axes.get_legend_handles_labels()[0]:
            axes.legend()
    return done[0]


def choices(real: Sequence[int], dreamed: Sequence[int]) -> str:
    """A ring for each real choice, and a dot for each dreamed one."""
    with _axes() as (axes, done):
        axes.plot(real, "o", color=REAL, fillstyle="none", markersize=8, label="real")
        axes.plot(dreamed, "o", color=DREAM, label="dreamed")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.set(xlabel="step", ylabel="choice", ymargin=0.25)
        axes.legend(ncols=2, loc="upper right", borderaxespad=0)
    return done[0]


def bars(values: Mapping[str, float], x: str, errors: Sequence[float] | None = None) -> str:
    names = [name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}" for name in values]
    with _axes(left=0.42 if max(map(len, names)) > 12 else 0.22) as (axes, done):
        axes.barh(range(len(names)), list(values.values()), 0.6, xerr=errors, color=OTHER, ecolor=REAL)
        axes.set(xlabel=x, yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
        axes.grid(False, axis="y")
    return done[0]


def picture(rgb: np.ndarray) -> str:
    return _uri("image/png", cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes())


@contextlib.contextmanager
def _axes(left: float = 0.16) -> Iterator[tuple[Axes, list[str]]]:
    """The list holds the chart once the block has ended."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        figure, done, text = Figure(figsize=(4.2, 2.7)), list[str](), io.BytesIO()
        yield figure.add_axes((left, 0.17, 0.97 - left, 0.77)), done
        figure.savefig(text, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
    theme = f"<style>@media (prefers-color-scheme:dark){{{_DARK_RULES}}}</style></svg>"
    done.append(_uri("image/svg+xml", text.getvalue().replace(b"</svg>", theme.encode())))


def _uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
