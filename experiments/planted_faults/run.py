"""Plants a fault in each of some runs, asks the report for its cause, and runs the command that the report advises.

The rules were set on the envs of `--set tuning`. No run has a target. A fault has taken if it costs over a quarter of
the way from random play to the healthy run of its env and seed; other runs are good. One JSON line is printed for each
run, and then a summary.
"""

import argparse
import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np

import dreamray
from dreamray.data.store import EpisodeStore

ENVS = Path(__file__).with_name("envs.py")
ALONE = ["workers=0", "threads=1", "device=cpu", "report=false", "target_return=inf", "evaluation.episodes=30"]
# The default method at a small budget.
ONLINE = ["budget.real_steps=2000", "rounds=5"]
# The default method for images, at a size that suits 16x16 pixels.
PIXELS = ["rounds=1", "evaluation.checks=0", "env.image_size=[16,16]", "collect.steps=6000", "collect.later_steps=2000"]
PIXELS += ["codec.updates=400", "codec.later_updates=100", "codec.learning_rate=5e-3", "codec.code_size=16"]
PIXELS += ["dynamics.hidden=32", "dynamics.head=96", "dynamics.stem=0", "dynamics.window=8", "dynamics.updates=600"]
PIXELS += ["dynamics.later_updates=300", "dynamics.learning_rate=0.01", "controller.learners=1"]
PIXELS += ["controller.iterations=40", "controller.later_iterations=20", "controller.horizon=12"]
PIXELS += ["controller.learning_rate=3e-3"]
# Each fault has the stage to be named, and the settings that plant it.
ONLINE_FAULTS = {
    "small budget": ("data", ["budget.real_steps=60", "rounds=1"]),
    "undertrained model": ("dynamics", ["dynamics.updates=2", "dynamics.later_updates=0"]),
    "slow controller": ("controller", ["controller.learning_rate=1e-7"]),
}
PIXEL_FAULTS = {
    "too little data": ("data", ["collect.steps=60"]),
    "undertrained encoder": ("codec", ["codec.updates=5"]),
    "narrow encoder": ("codec", ["codec.code_size=1"]),
    "undertrained model": ("dynamics", ["dynamics.updates=10"]),
    "shuffled actions": ("dynamics", ["collect.steps=0"]),
    "cold dream": ("exploitation", ["dream.temperature=0.02"]),
    "undertrained controller": ("controller", ["controller.iterations=1", "controller.learning_rate=1e-4"]),
}
SETS = {
    "tuning": {
        "Pendulum": (["Pendulum-v1", *ONLINE], ONLINE_FAULTS | {"small budget": ("data", ["budget.real_steps=600"])}),
        "Ledge": ([f"{ENVS}:Ledge", *ONLINE], ONLINE_FAULTS),
        "Storm": ([f"{ENVS}:Storm", *ONLINE], ONLINE_FAULTS),
        "Catch": ([f"{ENVS}:Catch", *PIXELS], PIXEL_FAULTS),
    },
    "test": {
        "Glider": ([f"{ENVS}:Glider", *ONLINE], ONLINE_FAULTS),
        "Boiler": ([f"{ENVS}:Boiler", *ONLINE], ONLINE_FAULTS),
        "Ring": ([f"{ENVS}:Ring", *ONLINE], ONLINE_FAULTS),
        "Follow": ([f"{ENVS}:Follow", *PIXELS], PIXEL_FAULTS),
    },
}


def shuffled(healthy: Path, out: Path) -> Path:
    """The healthy run's random play, with each action moved to another step."""
    store = EpisodeStore.open(healthy)
    shards = json.loads((healthy / "result.json").read_text())["rounds"][0]["fitted_shards"]
    episodes = [episode for shard in store.shards[:shards] for episode in shard]
    actions = np.random.default_rng(0).permutation(np.concatenate([episode.action for episode in episodes]))
    pieces = np.split(actions, np.cumsum([len(episode) for episode in episodes])[:-1])
    EpisodeStore(out, store.spec, 0).add([replace(e, action=a) for e, a in zip(episodes, pieces, strict=True)])
    return out


def cases(name: str, words: list[str], faults: dict, seed: int, out: Path, follows: bool) -> list[dict]:
    rows, healthy = [], out / f"{name}-{seed}-healthy"
    for fault, (stage, planted) in ({"healthy": ("none", [])} | faults).items():
        folder = out / f"{name}-{seed}-{fault.replace(' ', '-')}"
        if fault == "shuffled actions":
            planted = [*planted, f"collect.store={shuffled(healthy, folder.with_suffix('.logs'))}"]
        result = dreamray.train(words[0], *ALONE, *words[1:], *planted, seed=seed, out=folder, quiet=True).result
        if fault == "healthy":
            good, random = result.return_mean, result.random_return
        written, cost = dreamray.report(folder), good - result.return_mean
        row = {"env": name, "seed": seed, "fault": fault, "share": round(1 - cost / (good - random), 2)}
        row |= {"named": written.weak_stage, "right": written.weak_stage == stage, "won_back": 0.0}
        if follows and row["share"] < 0.75 and written.command:
            _, _, source, *settings, _, new = shlex.split(written.command)
            after = dreamray.train(source, *settings, out=new, quiet=True).result.return_mean
            row |= {"advice": settings, "won_back": round((after - result.return_mean) / cost, 2)}
        rows.append(row)
        print(json.dumps(row), flush=True)
    return rows


def summary(rows: list[dict]) -> dict[str, str]:
    def count(some: list[dict], holds) -> str:
        return f"{sum(map(holds, some))} of {len(some)}"

    taken, good = [row for row in rows if row["share"] < 0.75], [row for row in rows if row["share"] >= 0.75]
    return {
        "cause named": count(taken, lambda row: row["right"]),
        "half won back": count(taken, lambda row: row["won_back"] >= 0.5),
        "poor, yet called healthy": count([row for row in rows if row["share"] < 0.5], lambda r: r["named"] == "none"),
        "good, and called healthy": count(good, lambda row: row["named"] == "none"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=SETS, default="test")
    parser.add_argument("--envs", nargs="+", help="only these envs of the set")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--only-name", action="store_true", help="do not run the advised commands")
    parser.add_argument("--out", type=Path, default=Path("runs/planted-faults"))
    arguments, rows = parser.parse_args(), []
    for seed in arguments.seeds:
        for name in arguments.envs or SETS[arguments.set]:
            rows += cases(name, *SETS[arguments.set][name], seed, arguments.out, not arguments.only_name)
    print(json.dumps(summary(rows)))


if __name__ == "__main__":
    main()
