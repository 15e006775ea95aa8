"""Semi-supervised learning on the Müller-Brown potential, after mlcolvar's multi-task tutorial.

One encoder learns from 5,000 unlabelled hot points by reconstruction, and from 2 x 2,000 cold points, labelled by
their basin, by the TDA loss. It is an ordinary `dreamray.train` on two imported stores. The figures are from other
walkers than those trained on. Needs matplotlib.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import dreamray

# Of the four terms: heights, the three factors of each quadratic form, and centres.
HEIGHT = np.array([-200, -100, -170, 15])
XX, XY, YY = np.array([[-1, -1, -6.5, 0.7], [0, 0, 11, 0.6], [-10, -10, -6.5, 0.7]])
CENTRE = np.array([[1, 0, -0.5, -1], [0, 0.5, 1.5, 1]])
BASINS = np.array([[-0.558, 1.442], [0.5, 0.0]])
TIME_STEP, FRICTION, STEPS_A_SAMPLE, DROPPED, KEPT = 0.005, 10, 200, 20, 100


def terms(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    x, y = points[..., :1] - CENTRE[0], points[..., 1:] - CENTRE[1]
    return 0.15 * HEIGHT * np.exp(XX * x**2 + XY * x * y + YY * y**2), x, y


def force(points: np.ndarray) -> np.ndarray:
    """With walls outside -1.3 < x < 1."""
    each, x, y = terms(points)
    wall = 2000 * (points[:, 0] - points[:, 0].clip(-1.3, 1))
    return -np.stack([(each * (2 * XX * x + XY * y)).sum(1) + wall, (each * (XY * x + 2 * YY * y)).sum(1)], axis=1)


def simulate(basins: np.ndarray, heat: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Langevin dynamics by BAOAB: `[walkers, KEPT, 2]`."""
    points, velocity, samples = BASINS[basins], np.zeros((len(basins), 2)), []
    damping, pull = np.exp(-FRICTION * TIME_STEP), force(BASINS[basins])
    kick = np.sqrt(heat * (1 - damping**2))[:, None]
    for _ in range(DROPPED + KEPT):
        for noise in rng.standard_normal((STEPS_A_SAMPLE, *points.shape)):
            before = velocity + TIME_STEP / 2 * pull
            velocity = damping * before + kick * noise
            pull = force(points := points + TIME_STEP / 2 * (before + velocity))
            velocity = velocity + TIME_STEP / 2 * pull
        samples.append(points)
    return np.stack(samples[DROPPED:], axis=1)


def as_store(folder: Path, walkers: np.ndarray, **labels: np.ndarray) -> Path:
    """Each walker is an episode."""
    if not folder.exists():
        columns = {"episode": np.arange(len(walkers)), **labels}
        repeated = {name: values.repeat(KEPT) for name, values in columns.items()}
        np.savez(folder.with_suffix(".npz"), obs=walkers.reshape(-1, 2), **repeated)
        dreamray.import_logs(folder.with_suffix(".npz"), folder, action="none", reward="none")
    return folder


def run_experiment(out: Path, seed: int, updates: int, batch: int) -> dict[str, list[float]]:
    out.mkdir(parents=True, exist_ok=True)
    starts, heat = np.repeat([0, 1, 0, 1], [40, 10, 50, 50]), np.repeat([2.5, 1.0], [50, 100])
    hot, *cold = np.split(simulate(starts, heat, np.random.default_rng(seed)), [50, 100])
    # Now and then a cold walker leaves its basin, and its label would be wrong.
    stayed = [walkers[((walkers[..., 1] < 0.75) == basin).all(1)] for basin, walkers in enumerate(cold)]
    labelled, held_out = (np.concatenate([walkers[first : first + 20] for walkers in stayed]) for first in (0, 20))
    basins = np.repeat([0, 1], 20)
    tda = {"kind": "tda", "weight": 2, "centres": [-10, 10], "widths": [0.2, 0.2], "batch": batch}
    tda["store"] = as_store(out / "labelled", labelled, label_basin=basins)
    codec = {"layers": [32, 16], "code_size": 1, "updates": updates, "batch": batch, "learning_rate": 0.01}
    # Only the encoder is of interest here.
    rest = ["dynamics.updates=0", "controller.iterations=1", "evaluation.episodes=1", "workers=0", f"seed={seed}"]
    run = dreamray.train(
        as_store(out / "hot", hot), *rest, report=False, codec=codec | {"losses": {"basin": tda}}, out=out / "run"
    )
    agent = dreamray.load(run)

    def encode(points: np.ndarray) -> np.ndarray:
        return agent.encode(points.reshape(-1, 2), rows=points.size // 2).reshape(points.shape[:-1])

    draw(encode, hot, held_out, run.folder / "metrics.jsonl").savefig(out / "muller-brown.png", dpi=90)
    codes = [encode(held_out[basins == basin]) for basin in (0, 1)]
    return {"centres": [float(code.mean()) for code in codes], "widths": [float(code.std()) for code in codes]}


def draw(encode, hot: np.ndarray, cold: np.ndarray, metrics: Path) -> Figure:
    figure = Figure((10, 8), layout="constrained")
    data, losses, isolines, histogram = figure.subplots(2, 2).ravel()
    for points, name in ((hot, "unlabelled"), (cold, "basins, held out")):
        data.scatter(*points.reshape(-1, 2).T, s=4, alpha=0.4, label=name)
        histogram.hist(encode(points).ravel(), bins=100, alpha=0.5, label=name)
    lines = [line for line in map(json.loads, metrics.read_text().splitlines()) if line["stage"] == "codec"]
    for name in ("reconstruction", "label_basin", "held_out_reconstruction", "held_out_label_basin"):
        losses.semilogy([line["step"] for line in lines], [line[name] for line in lines], label=name)
    x, y = np.meshgrid(np.linspace(-1.8, 1.2, 150), np.linspace(-0.4, 2.1, 150))
    grid = np.stack([x, y], axis=2)
    figure.colorbar(isolines.contourf(x, y, encode(grid), 25, cmap="coolwarm"), label="z")
    isolines.contour(x, y, 0.15 * 146.7 + terms(grid)[0].sum(2), np.linspace(0, 24, 12), colors="k", linewidths=0.5)
    data.set(title="Data", xlabel="x", ylabel="y")
    isolines.set(title="The code over the potential", xlabel="x", ylabel="y")
    losses.set(title="Weighted losses", xlabel="update")
    histogram.set(title="The code of each data set", xlabel="z", ylabel="points")
    for axes in (data, losses, histogram):
        axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="default: runs/muller-brown-SEED")
    arguments = parser.parse_args()
    out = arguments.out or Path(f"runs/muller-brown-{arguments.seed}")
    print(json.dumps(run_experiment(out, arguments.seed, updates=1000, batch=2000)))


if __name__ == "__main__":
    main()
