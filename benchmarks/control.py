"""The default config on the field's standard tasks, on one core.

    python benchmarks/control.py walker-walk Hopper-v5 --out experiments/results/control.jsonl
    python benchmarks/control.py MiniGrid-DoorKey-5x5-v0 evaluation.episodes=100
    python benchmarks/control.py ALE/Pong-v5
    python benchmarks/control.py walker-walk device=cuda

Each run has 100,000 raw steps, and the agent that it hands over is scored on 10 new episodes. It needs the packages of
docs/env-packages.md.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import dreamray

SUITE = [
    *("acrobot-swingup", "cartpole-swingup", "cartpole-swingup_sparse", "cheetah-run", "ball_in_cup-catch"),
    *("finger-spin", "finger-turn_hard", "hopper-hop", "hopper-stand", "pendulum-swingup", "quadruped-walk"),
    *("reacher-easy", "reacher-hard", "walker-walk", "walker-run", "fish-swim"),
]
PROTOCOL = [
    "budget.real_steps=100000",
    "evaluation.episodes=10",
    "target_return=inf",
    "workers=0",
    "device=cpu",
    "threads=1",
]


def measure(task: str, seed: int, overrides: list[str], keep: Path | None) -> dict:
    source, repeat = (f"dm_control/{task}-v0", 2) if task in SUITE else (task, 1)
    words = [*PROTOCOL, f"env.action_repeat={repeat}", f"seed={seed}", "report=false"]
    # Atari 100k has no sticky actions.
    words += ["env.kwargs.repeat_action_probability=0"] * task.startswith("ALE/") + overrides
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        result = dreamray.train(source, *words, out=keep / task if keep else folder, quiet=True).result
        seconds = time.process_time() - began
    return {
        "task": task,
        "seed": seed,
        "overrides": overrides,
        "return": round(result.return_mean, 2),
        "sem": round(result.return_sem or 0, 2),
        "real_steps": result.real_steps,
        "core_minutes": round(seconds / 60, 1),
        "seconds": result.seconds,
        "best_round": result.best_round,
        "curve": [[r.real_steps, round(r.selection.return_mean, 2)] for r in result.rounds if r.selection],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="tasks, by default the 16 of DeepMind Control, and key=value settings")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, help="a file of JSON lines to add each result to")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs of one seed in")
    arguments = parser.parse_args()
    overrides = [word for word in arguments.words if "=" in word]
    for task in [word for word in arguments.words if "=" not in word] or SUITE:
        for seed in arguments.seeds:
            print(line := json.dumps(measure(task, seed, overrides, arguments.keep)), flush=True)
            if arguments.out:
                with arguments.out.open("a") as file:
                    print(line, file=file)


if __name__ == "__main__":
    main()
