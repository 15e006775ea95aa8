"""CMA-ES generations a second on one Ray actor and on two, and what limits more: the paper's sizes, no ending.

For each shape of generation it also measures a task's time on a worker, the driver's time and the bytes moved.
"""

import argparse
import contextlib
import json
import pickle
import statistics
import time
from functools import partial

import numpy as np
from dream_speed import SIZES, make_agent

from dreamray.agents.agent import Agent
from dreamray.agents.cma import CmaConfig
from dreamray.agents.search import Search
from dreamray.agents.tasks import DreamTask, score_population
from dreamray.agents.workers import InProcessWorkers, Payload, Workers
from dreamray.envs.config import EnvConfig
from dreamray.envs.making import EnvMaker
from dreamray.envs.travel import Surroundings
from dreamray.platform.ray_workers import RayWorkers
from dreamray.platform.session import ray_session

ENV, HORIZON = EnvConfig(id="CartPole-v1"), 80  # the env is never built
# Population, episodes and task_rows, each with a task for every one of so many cores.
SHAPES = {64: [(64, 16, 16), (256, 32, 128)], 1024: [(1024, 128, 128)]}


def generation(workers: Workers, search: Search, config: CmaConfig, horizon: int = HORIZON) -> dict[str, float]:
    began, began_cpu, began_thread = time.perf_counter(), time.process_time(), time.thread_time()
    candidates = search.ask()
    asking = time.perf_counter() - began
    make_task, seeds = partial(DreamTask, horizon=horizon), list(range(config.episodes))
    played = score_population(workers, make_task, config.task_rows, candidates, seeds)
    scored = time.perf_counter()
    search.tell(played.returns.mean(1))
    ended = time.perf_counter()
    return {
        "seconds": ended - began,
        "search_ms": 1000 * (asking + ended - scored),
        "driver_thread_ms": 1000 * (time.thread_time() - began_thread),
        "driver_cpu_ms": 1000 * (time.process_time() - began_cpu),
    }


def medians(turns: list[dict[str, float]]) -> dict[str, float]:
    """The first turn warms up."""
    return {name: statistics.median(turn[name] for turn in turns[1:]) for name in turns[0]}


def actors(count: int, agent: Agent) -> RayWorkers:
    workers = RayWorkers(ENV, Surroundings.gather([], with_files=False, say=print), count, print)
    workers.broadcast(Payload(agent))
    list(workers.map([lambda *_: time.sleep(0.5)] * 12 * count))  # until all have started
    return workers


def two_against_one(agent: Agent, repeats: int) -> dict[str, float]:
    config = agent.config.controller
    search = Search(np.zeros(len(agent.controller.weights)), config, 0)
    with contextlib.closing(actors(1, agent)) as one, contextlib.closing(actors(2, agent)) as two:
        turns = [
            {name: generation(side, search, config)["seconds"] for name, side in (("one", one), ("two", two))}
            for _ in range(repeats + 1)
        ]
    seconds = medians(turns)
    return {
        "generations_per_second_1_actor": round(1 / seconds["one"], 3),
        "generations_per_second_2_actors": round(1 / seconds["two"], 3),
        "speedup": round(seconds["one"] / seconds["two"], 2),
    }


def limits(agent: Agent, workers: Workers, shape: tuple[int, int, int], repeats: int) -> dict[str, float]:
    population, episodes, rows = shape
    config = CmaConfig(population=population, episodes=episodes, task_rows=rows)
    search, tasks = Search(np.zeros(len(agent.controller.weights)), config, 0), population * episodes // rows
    # The driver's work does not depend on how long a dream is.
    driver = medians([generation(workers, search, config, horizon=1) for _ in range(repeats + 1)])
    task = DreamTask(list(range(episodes)) * (rows // episodes), search.ask()[: rows // episodes], HORIZON)
    here, times = InProcessWorkers(EnvMaker(ENV, None)), []
    here.broadcast(Payload(agent))
    for _ in range(repeats + 1):
        began = time.perf_counter()
        [played] = here.map([task])
        times.append({"task_ms": 1000 * (time.perf_counter() - began)})
    moved = tasks * (len(pickle.dumps(task)) + len(pickle.dumps(played)))
    figures = {"tasks": tasks, **medians(times), **driver, "kilobytes": moved / 1000}
    del figures["seconds"]
    return {f"{population}x{episodes}/{rows}_{name}": round(value, 1) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    agent = make_agent(*SIZES["paper"])
    with ray_session(cpus=3, address=None):
        figures = two_against_one(agent, arguments.repeats)
        figures["agent_kilobytes"] = round(len(pickle.dumps(agent)) / 1000)
        with contextlib.closing(actors(2, agent)) as workers:
            for shape in (shape for shapes in SHAPES.values() for shape in shapes):
                figures |= limits(agent, workers, shape, arguments.repeats)
    print(json.dumps(figures) if arguments.json else "\n".join(f"{name:<38}{value}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
