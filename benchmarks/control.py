"""The default config on the field's standard tasks, or a preset on its own task, on one core.

    python benchmarks/control.py walker-walk Hopper-v5 --seeds 100 --out experiments/results/control.jsonl
    python benchmarks/control.py MiniGrid-DoorKey-5x5-v0 ALE/Pong-v5 pixels/walker-walk take-cover
    python benchmarks/control.py walker-walk device=cuda

A task's name decides its budget of raw steps, and the number of new episodes that score the agent which the run hands
over. Settings override those. It needs the packages of docs/env-packages.md.
"""

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import dreamray
from dreamray.config.sources import presets

SUITE = [
    *("acrobot-swingup", "cartpole-swingup", "cartpole-swingup_sparse", "cheetah-run", "ball_in_cup-catch"),
    *("finger-spin", "finger-turn_hard", "hopper-hop", "hopper-stand", "pendulum-swingup", "quadruped-walk"),
    *("reacher-easy", "reacher-hard", "walker-walk", "walker-run", "fish-swim"),
]
ONE_CORE = ["workers=0", "device=cpu", "threads=1", "report=false"]
PIXELS, CAMERA = "env.pixels=true", "env.kwargs.render_kwargs={camera_id=0,height=64,width=64}"
# Raw steps and scored episodes, for the first entry that a task's name starts with.
BUDGETS = {
    ("MiniGrid-", "popgym-", "MinAtar/"): (100_000, 100),
    ("Taxi-",): (50_000, 100),
    ("CliffWalking-",): (50_000, 1),  # It is deterministic.
    ("CartPole-", "Pendulum-"): (5000, 100),
    ("",): (100_000, 10),
}
# The other presets run as they are.
PRESET_BUDGETS = {
    "cartpole": ["budget.real_steps=1800", "evaluation.episodes=100", "target_return=inf"],
    "pendulum": ["budget.real_steps=1750", "evaluation.episodes=100", "target_return=inf"],
    "lunar-lander": ["budget.real_steps=200000", "evaluation.episodes=100"],
}


def protocol(task: str) -> list[str]:
    """The source and the settings that a task's name stands for."""
    if task in presets():
        return [task, *PRESET_BUDGETS.get(task, [])]
    steps, episodes = next(budget for starts, budget in BUDGETS.items() if task.startswith(starts))
    words = [f"budget.real_steps={steps}", f"evaluation.episodes={episodes}", "target_return=inf"]
    if (name := task.removeprefix("pixels/")) in SUITE:
        return [f"dm_control/{name}-v0", *words, "env.action_repeat=2", *[PIXELS, CAMERA] * (name != task)]
    # Atari 100k has no sticky actions.
    return [task, *words, "env.action_repeat=1", *["env.kwargs.repeat_action_probability=0"] * task.startswith("ALE/")]


def git(*words: str) -> str | None:
    """Git's answer about the package that is being measured, or None if it has none."""
    if not shutil.which("git"):
        return None
    done = subprocess.run(["git", "-C", Path(dreamray.__file__).parent, *words], capture_output=True, text=True)
    return None if done.returncode else done.stdout.strip()


def provenance(commit: str | None = None, cpu: str | None = None) -> dict:
    if not commit and (commit := git("rev-parse", "--short", "HEAD")) and git("status", "--porcelain", "."):
        commit += " with edits"
    if not cpu:
        named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        cpu = re.sub(r"\((R|TM)\)| Processor| CPU", "", named[1]) if named else platform.machine()
    return {"commit": commit, "cpu": cpu, "date": datetime.now(UTC).isoformat(timespec="seconds")}


def cpu_seconds() -> float:
    """Finished child processes count too, since Doom's engine is one."""
    return sum(os.times()[:4])


def measure(task: str, seed: int, overrides: list[str], keep: Path | None) -> dict:
    from dreamray.training.folder import RunFolder

    if task in SUITE and PIXELS in overrides:
        task, overrides = f"pixels/{task}", [word for word in overrides if word != PIXELS]
    with tempfile.TemporaryDirectory() as scratch:
        began, out = cpu_seconds(), keep / task if keep else Path(scratch)
        result = dreamray.train(*protocol(task), *ONE_CORE, f"seed={seed}", *overrides, out=out, quiet=True).result
        minutes = (cpu_seconds() - began) / 60
        ends = RunFolder(out).read_checkpoint()[0].round_seconds
    scored = [(record, end) for record, end in zip(result.rounds, ends, strict=True) if record.selection]
    return {
        "task": task,
        "seed": seed,
        "overrides": overrides,
        "return": round(result.return_mean, 2),
        "sem": round(result.return_sem or 0, 2),
        "real_steps": result.real_steps,
        "core_minutes": round(minutes, 1),
        "seconds": result.seconds,
        "best_round": result.best_round,
        "curve": [[record.real_steps, round(record.selection.return_mean, 2)] for record, _ in scored],
        # A run times its rounds by the clock, so each gets that share of the CPU time.
        "curve_minutes": [round(minutes * end / result.seconds["total"], 2) for _, end in scored],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="tasks, by default the 16 of DeepMind Control, and key=value settings")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, help="a file of JSON lines to add each result to")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs of one seed in")
    parser.add_argument("--commit", help="the commit to record, for a copy outside git")
    parser.add_argument("--cpu", help="the CPU to record, in place of the name that it gives itself")
    arguments = parser.parse_args()
    overrides = [word for word in arguments.words if "=" in word]
    if any(word == PIXELS or word.startswith("pixels/") for word in arguments.words):
        os.environ.setdefault("MUJOCO_GL", "egl")
    # The code is loaded once, so a commit that is made meanwhile is not the one being measured.
    origin = provenance(arguments.commit, arguments.cpu)
    for task in [word for word in arguments.words if "=" not in word] or SUITE:
        for seed in arguments.seeds:
            print(line := json.dumps(measure(task, seed, overrides, arguments.keep) | origin), flush=True)
            if arguments.out:
                with arguments.out.open("a") as file:
                    print(line, file=file)


if __name__ == "__main__":
    main()
