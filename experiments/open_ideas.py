"""Each of the five ideas, with and without, on a small task where it should matter. One JSON line a run."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import few_labels
import gymnasium as gym
import numpy as np

import dreamray
from dreamray.data.store import EpisodeStore

QUIET = {"workers": 0, "report": False, "quiet": True}
SCORED_SEEDS = range(50)

Rows = Iterator[tuple[str, float | None]]


def weak_car() -> gym.Env:
    """MountainCar with half the engine and twice the time. The flag pays 1, and nothing else pays or costs."""
    env = gym.make("MountainCar-v0", max_episode_steps=400)
    car = env.unwrapped
    car.force /= 2
    return gym.wrappers.TransformReward(env, lambda _: float(car.state[0] >= car.goal_position))


def curiosity(seed: int, out: Path) -> Rows:
    words = ["rounds=5", "target_return=inf", "collect.steps=4000", "collect.later_steps=2000", "dynamics.hidden=0"]
    words += ["dynamics.kind=mdn_rnn"]
    words += ["dynamics.updates=600", "dynamics.later_updates=400", "dynamics.window=4"]
    words += ["evaluation.checks=0", "evaluation.selection_episodes=6"]
    for name, weight in {"with": "auto", "without": 0}.items():
        run = dreamray.train(weak_car, *words, f"dream.curiosity={weight}", seed=seed, out=out / name, **QUIET)
        yield name, run.result.return_mean
        yield f"real steps {name}", run.result.real_steps
    words += ["rounds=1", "collect.steps=200000", "dynamics.updates=0", "controller.iterations=1"]
    yield "random collecting", dreamray.train(weak_car, *words, seed=seed, out=out, **QUIET).result.random_return


def habit(seed: int, out: Path) -> Rows:
    """From an earlier agent's episodes, with a fifth of the usual training of the controller."""
    teacher = dreamray.train("pendulum", "rounds=2", "evaluation.checks=0", seed=seed, out=out / "teacher", **QUIET)
    yield "the earlier agent", teacher.result.return_mean
    words = [f"collect.store={teacher.folder}", "collect.steps=0", "rounds=1", "controller.iterations=10"]
    for name, weight in {"with": 1, "without": 0}.items():
        run = dreamray.train("pendulum", *words, f"dynamics.habit_weight={weight}", seed=seed, out=out / name, **QUIET)
        yield name, run.result.return_mean


def finetune(seed: int, out: Path) -> Rows:
    """After a dream that is learned from only 400 steps."""
    words = ["rounds=1", "collect.steps=400", "evaluation.checks=0", "evaluation.selection_episodes=2"]
    for name, steps in {"with": 100_000, "without": 0}.items():
        run = dreamray.train("pendulum", *words, f"finetune.steps={steps}", seed=seed, out=out / name, **QUIET)
        yield name, run.result.return_mean


def joint(seed: int, out: Path) -> Rows:
    """The reward depends on a faint cue, which reconstruction alone loses. Chance is 10, and the best 20."""
    env = partial(few_labels.FaintCue, labelled=0)
    for name in ("with", "without"):
        words = [*few_labels.SETTINGS, f"dynamics.joint={name == 'with'}", "dynamics.reward_weight=50"]
        words += ["codec.updates=100", "dynamics.updates=1000", "dynamics.window=1", "dynamics.batch=64"]
        words += [] if name == "with" else ["codec.updates=1100"]
        yield name, dreamray.train(env, *words, seed=seed, out=out / name, **QUIET).result.return_mean


def expectation(seed: int, out: Path) -> Rows:
    """On 30% of the steps the observation is lost, or has noise as large as its own spread."""
    run, env = dreamray.train("cartpole", seed=seed, out=out, **QUIET), gym.make("CartPole-v1")
    spread = np.concatenate([episode.obs["obs"] for episode in EpisodeStore.open(run)]).std(0)
    rng = np.random.default_rng(0)
    faults = {
        "clean": (0.0, lambda obs, last: obs),
        "lost, the last one repeated": (0.0, lambda obs, last: last),
        "lost, act(None)": (0.0, lambda obs, last: None),
        "noisy": (0.0, lambda obs, last: obs + rng.normal(0, spread)),
        "noisy, expectation 0.8": (0.8, lambda obs, last: obs + rng.normal(0, spread)),
    }
    for name, (share, spoil) in faults.items():
        agent, total = dreamray.load(run, expectation=share), 0.0
        for episode in SCORED_SEEDS:
            agent.reset()
            given, flags = env.reset(seed=episode)[0], [False]
            while not any(flags):
                obs, reward, *flags, _ = env.step(agent.act(given))
                given, total = spoil(obs, given) if rng.random() < 0.3 else obs, total + reward
        yield name, total / len(SCORED_SEEDS)


def main() -> None:
    ideas = {idea.__name__: idea for idea in (curiosity, habit, finetune, joint, expectation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("idea", choices=ideas)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as out:
            print(json.dumps({"seed": seed, **dict(ideas[arguments.idea](seed, Path(out)))}), flush=True)


if __name__ == "__main__":
    main()
