"""Everything that measure.py measures, by name. Nothing was tuned on these seeds."""

from collections.abc import Iterable
from typing import NamedTuple

from control import SUITE
from stored import Row

TUNED_ON = ["acrobot-swingup", "cartpole-swingup_sparse", "cheetah-run", "finger-spin", "hopper-stand", "walker-walk"]
HELD_OUT = sorted(set(SUITE) - set(TUNED_ON))
HEADLINE_PRESETS = ["take-cover", "car-racing", "plane", "pixel-pendulum"]
TASKS = {
    "states": [*TUNED_ON, *HELD_OUT],
    "bodies": ["Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5"],
    "classic": ["CartPole-v1", "Pendulum-v1", "cartpole", "pendulum"],
    "grids": [
        *("MiniGrid-DoorKey-5x5-v0", "MiniGrid-DoorKey-6x6-v0", "MiniGrid-MemoryS7-v0", "popgym-RepeatFirstEasy-v0"),
        *("popgym-RepeatPreviousEasy-v0", "popgym-CountRecallEasy-v0", "Taxi-v3", "CliffWalking-v1"),
        *("MinAtar/Breakout-v1", "MinAtar/SpaceInvaders-v1", "MinAtar/Freeway-v1"),
    ],
    "atari": [f"ALE/{game}-v5" for game in ("Pong", "Boxing", "Breakout", "Krull", "UpNDown")],
    "pixels": [f"pixels/{task}" for task in ("cartpole-swingup", "walker-walk", "ball_in_cup-catch")],
    "presets": [*HEADLINE_PRESETS, "lunar-lander", "take-cover-paper"],
}
SEEDS = {
    **dict.fromkeys(HEADLINE_PRESETS, range(100, 103)),
    **dict.fromkeys(TASKS["classic"], range(100, 105)),
    "CartPole-v1": range(200, 205),
    "take-cover-paper": [100],
}
AGENT = "experiments/agents/take-cover.safetensors"


class Job(NamedTuple):
    """A script with its arguments, which prints JSON lines. The marks are added to them, and find them again."""

    command: str
    marks: Row


def training(tasks: Iterable[str], *overrides: str) -> list[Job]:
    """These marks are control.py's own keys, so rows that were added with it count as stored."""
    jobs = [
        Job(
            " ".join(["benchmarks/control.py", task, *overrides, f"--seeds {seed}"]),
            {"task": task, "seed": seed, "overrides": list(overrides)},
        )
        for task in tasks
        for seed in SEEDS.get(task, [100, 101])
    ]
    # Every task gets one seed before any gets a second, in case the time runs out.
    return sorted(jobs, key=lambda job: job.marks["seed"] % 100)


def script(command: str, seeds: Iterable[int | None] = (None,), **marks: str) -> list[Job]:
    return [Job(command.format(seed=seed), {"command": command, "seed": seed, **marks}) for seed in seeds]


MEASUREMENTS = {name: training(tasks) for name, tasks in TASKS.items()} | {
    "controllers": [
        job
        for kind in ("rllib", "cma")
        for job in training(["cartpole-swingup", "reacher-easy"], f"controller.kind={kind}")
    ],
    "plants": [
        job
        for words in ("building", "reactor", "waterworks", "building --dither 0", "building --steps 288")
        for job in script(f"benchmarks/plant_logs.py {words} --seeds {{seed}}", range(120, 130))
    ],
    "logs": [
        *script("benchmarks/offline.py CartPole-v1 --seeds {seed}", [100], env="CartPole-v1"),
        *script("benchmarks/offline.py Pendulum-v1 --seeds {seed}", [100], env="Pendulum-v1"),
        *script("benchmarks/offline_bodies.py Hopper-v5 --folder logs --seed {seed}", [100]),
        *script("benchmarks/offline_bodies.py HalfCheetah-v5 --folder logs --seed {seed}", [100]),
    ],
    "planted-faults": script("experiments/planted_faults/run.py --seeds {seed}", [1]),
    "own-envs": script("benchmarks/own_envs.py --one-core --seed {seed}", [100]),
    "peers": [
        *script("benchmarks/time_to_score.py walker-walk --seed {seed}", [100]),
        *script("benchmarks/model_free_peers.py cartpole --seeds {seed}", range(100, 103)),
        *script("benchmarks/model_free_peers.py pendulum --seeds {seed}", range(100, 103)),
        *script("benchmarks/model_free_peers.py lunar-lander --seeds {seed}", [100]),
    ],
    "speed": [
        *script("benchmarks/everything.py --json"),
        *script("benchmarks/update_speed.py Hopper-v5"),
        *script("benchmarks/update_speed.py MiniGrid-DoorKey-5x5-v0"),
        *script(
            "benchmarks/two_cores.py dm_control/cheetah-run-v0 env.action_repeat=2 budget.real_steps=40000 seed={seed}",
            [100],
        ),
        *script("benchmarks/act_speed.py"),
        *script("benchmarks/import_speed.py"),
        *script("benchmarks/dream_speed.py --size paper --repeats 3 --steps 10 --json"),
        *script("benchmarks/dream_speed.py --size small --repeats 3 --json"),
        *script(f"benchmarks/generation_speed.py {AGENT}"),
        *script(f"benchmarks/dream_precision.py {AGENT}"),
        *script(f"benchmarks/play_speed.py {AGENT}"),
        *script("benchmarks/rllib_speed.py small --json"),
        *script("benchmarks/scaling.py --json"),
        *script("benchmarks/world_machine_speed.py --json"),
    ],
}
