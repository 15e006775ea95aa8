"""Plants a fault in each of some runs, and counts how often the report names its stage.

The rules were tuned on the envs of `--set tuning` with seeds from 100. A fault has taken if it costs over a quarter of
the way from random play to the healthy run of its env and seed. One JSON line is printed for each run, then a summary.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np

import dreamray
from dreamray.data.store import EpisodeStore

ENVS = Path(__file__).with_name("envs.py")
QUICK = ["workers=0", "threads=1", "report=false", "rounds=1", "evaluation.checks=0", "evaluation.episodes=50"]
SMALL_PIXELS = ["env.image_size=[16,16]", "collect.steps=10000", "codec.updates=600", "codec.learning_rate=5e-3"]
SMALL_PIXELS += ["codec.code_size=16", "dynamics.hidden=32", "dynamics.head=96", "dynamics.stem=0", "dynamics.window=8"]
SMALL_PIXELS += ["dynamics.updates=700", "dynamics.learning_rate=0.01", "controller.learners=1"]
SMALL_PIXELS += ["controller.iterations=50", "controller.horizon=12", "controller.learning_rate=3e-3"]
SMALL_VECTORS = ["dynamics.kind=mdn_rnn", "dynamics.updates=700", "controller.iterations=50"]
SETS = {
    "tuning": {
        "CartPole": ["cartpole", "collect.steps=4000"],
        "Dodge": [f"{ENVS}:Dodge", *SMALL_PIXELS],
    },
    "test": {
        "Pendulum": ["pendulum", "collect.steps=4000", "evaluation.selection_episodes=10"],
        "Catch": [f"{ENVS}:Catch", *SMALL_PIXELS],
        "Ledge": [f"{ENVS}:Ledge", "collect.steps=5000", "dynamics.mixtures=3", *SMALL_VECTORS],
        "Storm": [f"{ENVS}:Storm", "collect.steps=3000", "controller.fresh_starts=1", *SMALL_VECTORS],
    },
}
# The stage to be named, and the settings that plant the fault.
FAULTS = {
    "healthy": ("none", []),
    "starved encoder": ("codec", ["codec.code_size=1", "codec.layers=[16]", "codec.updates=100"]),
    "undertrained dynamics model": ("dynamics", ["dynamics.updates=20"]),
    "shuffled actions": ("dynamics", ["collect.steps=0"]),
    "cold dream": ("exploitation", ["dream.temperature=0.02"]),
    "too little data": ("data", ["collect.steps=60"]),
    "undertrained controller": (
        "controller",
        ["controller.kind=ppo", "controller.iterations=1", "controller.learning_rate=1e-4"],
    ),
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


def cases(name: str, words: list[str], seed: int, out: Path) -> list[dict]:
    rows, healthy = [], out / f"{name}-{seed}-healthy"
    for fault, (stage, planted) in FAULTS.items():
        folder = out / f"{name}-{seed}-{fault.replace(' ', '-')}"
        if fault == "shuffled actions":
            planted = [*planted, f"collect.store={shuffled(healthy, folder.with_suffix('.logs'))}"]
        result = dreamray.train(words[0], *QUICK, *words[1:], *planted, seed=seed, out=folder, quiet=True).result
        if fault == "healthy":
            best, random = result.return_mean, result.random_return
        took = fault == "healthy" or best - result.return_mean > (best - random) / 4
        named = dreamray.report(folder).weak_stage
        rows.append({"env": name, "seed": seed, "fault": fault, "return": round(result.return_mean, 2), "took": took})
        rows[-1] |= {"named": named, "right": named == stage}
        print(json.dumps(rows[-1]), flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=SETS, default="test")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--out", type=Path, default=Path("runs/planted-faults"))
    arguments = parser.parse_args()
    envs = SETS[arguments.set].items()
    rows = [row for seed in arguments.seeds for name, words in envs for row in cases(name, words, seed, arguments.out)]
    taken, harmless = ([row for row in rows if row["took"] == took] for took in (True, False))
    summary = {"cases": len(taken), "right": sum(row["right"] for row in taken), "harmless": len(harmless)}
    summary["harmless_named"] = sum(row["right"] for row in harmless)
    print(json.dumps(summary | {"harmless_called_healthy": sum(row["named"] == "none" for row in harmless)}))


if __name__ == "__main__":
    main()
