"""CPU seconds for one CMA-ES generation in a trained TakeCover dream, beside JAX on the same weights.

The agent gives V and M. A linear controller is evolved in their dream for some generations first, so that candidates
die when real ones would. Both sides then play 64 candidates around it from the same 16 states, as the default short
dreams and as whole episodes. Their noise differs, so their mean returns agree only roughly. Needs `pip install jax`.
"""

import argparse
import contextlib
import json
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import jax_dream
import numpy as np
import torch

from dreamray.agents.bundle import Bundle
from dreamray.core.protocols import State, select_rows
from dreamray.core.seeds import first_luck
from dreamray.envs.making import EnvMaker
from dreamray.pipeline.resolve import resolve
from dreamray.pipeline.sources import read_settings
from dreamray.training.codes import Encoding
from dreamray.training.evolve import Evolution
from dreamray.training.starts import training_starts
from dreamray.training.tasks import DreamTask, RealTask, score_population
from dreamray.training.workers import InProcessWorkers, Shipment, Workers

GENERATIONS, TURNS = 20, 3


def with_evolved_controller(agent: Bundle, workers: Workers, folder: Path) -> tuple[Bundle, State]:
    config, _ = resolve(read_settings("take-cover", ["controller.kind=cma"], {})[1])
    bundle = Bundle(agent.blueprint.model_copy(update={"controller": config.controller}))
    tensors = {key: value for key, value in agent.tensors().items() if not key.startswith("weights.controller.")}
    bundle = Bundle.restore(bundle.blueprint, bundle.tensors() | tensors)
    workers.broadcast(Shipment(agent))
    [played] = workers.map([RealTask(range(8), record=True)])
    encoding = Encoding(bundle, [list(played.episodes)], workers, folder)
    encoding.step()
    starts = training_starts(bundle, encoding.codes, np.random.default_rng(0))
    evolution = Evolution(Shipment(bundle, starts), encoding.codes, workers, None, seed=0)
    for _ in range(GENERATIONS):
        evolution.step()
    bundle.controller.weights.copy_(evolution.weights)
    return bundle, starts


def compare(bundle: Bundle, workers: Workers, starts: State, horizon: int) -> dict[str, float]:
    config, mean = bundle.blueprint.controller, bundle.controller.weights
    weights, seeds = mean + config.sigma * torch.randn(config.population, len(mean)), list(range(config.episodes))
    workers.broadcast(Shipment(bundle, starts))
    ours = partial(score_population, workers, partial(DreamTask, horizon=horizon), config.task_rows, weights.numpy())
    chosen = select_rows(starts, torch.from_numpy(first_luck(seeds)) % len(starts["z"]))
    sides = {"dreamray": lambda: ours(seeds).returns, "jax": jax_dream.generation(bundle, weights, chosen, horizon)}
    figures = {f"{name}_mean_return": float(side().mean()) for name, side in sides.items()}  # and a warm-up
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(TURNS):
        for name, side in sides.items():
            began = time.process_time()
            side()
            seconds[name].append(time.process_time() - began)
    figures |= {f"{name}_cpu_seconds": statistics.median(values) for name, values in seconds.items()}
    return figures | {"speedup": figures["jax_cpu_seconds"] / figures["dreamray_cpu_seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a take-cover run folder or agent file")
    agent = Bundle.load(parser.parse_args().run)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    workers = InProcessWorkers(EnvMaker.find(agent.blueprint.env))
    with contextlib.closing(workers), tempfile.TemporaryDirectory() as folder:
        bundle, starts = with_evolved_controller(agent, workers, Path(folder))
        cases = {
            "short": compare(bundle, workers, starts, bundle.training_horizon),
            "whole": compare(bundle, workers, bundle.dynamics.start(bundle.first_codes), int(bundle.episode_steps)),
        }
    print(json.dumps({f"{case}_{name}": round(value, 2) for case in cases for name, value in cases[case].items()}))


if __name__ == "__main__":
    main()
