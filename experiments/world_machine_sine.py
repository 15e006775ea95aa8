"""World Machine's tutorial: learn sine waves of random phase and frequency, then score every evaluation task.

It writes three plots, and prints each task's mean squared error on waves that were neither trained nor chosen on.
"""

import argparse
import json
import math
import sys
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import dreamray
from dreamray.config.sources import parse_overrides
from dreamray.models.machine.config import RECIPES
from dreamray.tools.forecaster import Forecaster

STEPS, TRAINING, VALIDATION, TEST = 100, 700, 300, 288


def sine_waves(count: int, rng: np.random.Generator) -> np.ndarray:
    frequency, phase = rng.uniform(0.1, 1, (count, 1)), rng.uniform(0, 2 * math.pi, (count, 1))
    return np.sin(frequency * np.arange(STEPS) + phase).astype(np.float32)


def plot(model: Forecaster, test: np.ndarray, errors: dict[str, float], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    history, tasks, waves = (Figure(figsize=(8, height), layout="constrained") for height in (3.5, 4, 6))
    axes = history.subplots(subplot_kw={"xlabel": "epoch", "ylabel": "loss", "yscale": "log"})
    for name in ("loss", "validation_loss"):
        axes.plot(range(1, len(model.history) + 1), [epoch[name] for epoch in model.history], "o-", label=name)
    axes.legend()
    axes = tasks.subplots(subplot_kw={"xlabel": "mean squared error", "xscale": "log"})
    axes.barh(list(errors)[::-1], list(errors.values())[::-1])
    half, shown = (STEPS - 1) // 2, test[:4]
    lines = zip(shown, model.predict(shown[:, :-1]), model.forecast(shown[:, :half], STEPS - half), strict=True)
    for axes, (wave, next_step, forecast) in zip(waves.subplots(len(shown), sharex=True), lines, strict=True):
        axes.plot(wave, color="0.75", linewidth=3, label="wave")
        axes.plot(range(1, STEPS), next_step, linewidth=1, label="one step ahead")
        axes.plot(range(half, STEPS), forecast, linewidth=1, label="blind forecast")
    waves.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    for name, figure in {"history": history, "tasks": tasks, "waves": waves}.items():
        figure.savefig(folder / f"{name}.png", dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="key=value", help="such as epochs=40")
    parser.add_argument("--recipe", choices=RECIPES, default="best")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/world-machine-sine"), help="the folder for the plots")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_intermixed_args()
    rng = np.random.default_rng(arguments.seed)
    training, validation, test = (sine_waves(count, rng) for count in (TRAINING, VALIDATION, TEST))
    fit = dreamray.fit_sequences
    began = time.process_time()
    try:
        settings = {"seed": arguments.seed} | parse_overrides(arguments.settings)
        model = fit(training, validation, recipe=arguments.recipe, **settings)
    except dreamray.InputError as error:
        parser.exit(2, f"{error}\n")
    print(f"fitted in {time.process_time() - began:.1f} CPU seconds; plots in {arguments.out}", file=sys.stderr)
    errors = model.evaluate(test, hidden_percents=(25, 50, 75, 100))
    plot(model, test, errors, arguments.out)
    print(json.dumps(errors) if arguments.json else "\n".join(f"{task:<22}{mse:.4g}" for task, mse in errors.items()))


if __name__ == "__main__":
    main()
