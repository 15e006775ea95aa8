"""CPU seconds for one CMA-ES generation in a trained TakeCover dream, beside JAX on the same weights.

A linear controller is evolved in the agent's dream for some generations first, so that candidates
die when real ones would. Both sides then play 64 candidates around it from the same 16 states, as the default short
dreams and as whole episodes. Their noise differs, so their mean returns agree only roughly. Needs `pip install jax`.
"""

import argparse
import contextlib
import json
import statistics
import time
from functools import partial

import jax_dream
import torch

from dreamray.agents.agent import Agent
from dreamray.agents.base import Cycle
from dreamray.agents.starts import with_starts
from dreamray.agents.tasks import DreamTask, RealTask, score_population
from dreamray.agents.workers import InProcessWorkers, Payload, Workers
from dreamray.config.resolve import resolve
from dreamray.config.run import RunConfig
from dreamray.config.sources import read_settings
from dreamray.core.protocols import State, select_rows
from dreamray.core.seeds import first_rng_key
from dreamray.envs.making import EnvMaker
from dreamray.training.codes import replay_of
from dreamray.training.pools import WorkerPools

GENERATIONS, TURNS = 20, 3


def with_evolved_controller(player: Agent, workers: Workers) -> tuple[Agent, State]:
    config, _ = resolve(read_settings("take-cover", ["controller.kind=cma"], {})[1])
    agent = Agent(player.config.model_copy(update={"controller": config.controller}))
    tensors = {key: value for key, value in player.tensors().items() if not key.startswith("weights.controller.")}
    agent = Agent.restore(agent.config, agent.tensors() | tensors)
    workers.broadcast(Payload(player))
    [played] = workers.map([RealTask(range(8), record=True)])
    cycle = Cycle(Payload(agent), replay_of(agent, played.episodes), seed=0)
    trainer = agent.controller.trainer(agent, WorkerPools(RunConfig.model_construct(workers=0, device="cpu")))
    trainer.begin(cycle)
    for _ in range(GENERATIONS):
        trainer.update()
    return agent, with_starts(cycle, config.controller.fresh_starts).starts


def compare(agent: Agent, workers: Workers, starts: State, horizon: int) -> dict[str, float]:
    config, mean = agent.config.controller, agent.controller.weights
    weights, seeds = mean + config.sigma * torch.randn(config.population, len(mean)), list(range(config.episodes))
    workers.broadcast(Payload(agent, starts))
    ours = partial(score_population, workers, partial(DreamTask, horizon=horizon), config.task_rows, weights.numpy())
    chosen = select_rows(starts, torch.from_numpy(first_rng_key(seeds)) % len(starts["z"]))
    sides = {"dreamray": lambda: ours(seeds).returns, "jax": jax_dream.generation(agent, weights, chosen, horizon)}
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
    player = Agent.load(parser.parse_args().run)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    workers = InProcessWorkers(EnvMaker.find(player.config.env))
    with contextlib.closing(workers):
        agent, starts = with_evolved_controller(player, workers)
        cases = {
            "short": compare(agent, workers, starts, agent.config.controller.horizon),
            "whole": compare(agent, workers, agent.dynamics.start(agent.first_codes), int(agent.episode_steps)),
        }
    print(json.dumps({f"{case}_{name}": round(value, 2) for case in cases for name, value in cases[case].items()}))


if __name__ == "__main__":
    main()
