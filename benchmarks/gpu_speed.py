"""The dream and the fits of the world model on a GPU, beside the same machine's CPU. It needs no Ray."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from dream_speed import EPISODES, SIZES, make_agent

from dreamray.agents.agent import Agent
from dreamray.agents.base import Cycle
from dreamray.agents.network import Population
from dreamray.agents.rollout import rollout
from dreamray.agents.workers import Payload
from dreamray.config.resolve import with_defaults
from dreamray.config.run import RunConfig
from dreamray.core.episode import Episode
from dreamray.core.threads import torch_threads
from dreamray.data.store import EpisodeStore
from dreamray.training.codes import replay_of
from dreamray.training.model_fits import codec_fit, codec_trainer, dynamics_fit, dynamics_trainer
from dreamray.training.pools import WorkerPools
from dreamray.training.records import agent_spec_of

HORIZON = 80


def rate(work: Callable[[], int], repeats: int) -> int:
    """The median a second, after one turn to warm up. Every `work` waits for its results."""
    rates = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        rates.append(work() / (time.perf_counter() - began))
    return round(statistics.median(rates[1:]))


def dream_rates(repeats: int) -> dict[str, int]:
    agent = make_agent(*SIZES["paper"])

    def generation(agent: Agent, candidates: int, graph: bool) -> int:
        policy = Population(
            agent.controller, agent.dynamics, 0.1 * torch.randn(candidates, len(agent.controller.weights))
        )
        return rollout(agent.dream(horizon=HORIZON), policy, list(range(EPISODES)) * candidates, graph).steps

    with torch_threads(1):
        rates = {f"dream, one CPU thread, {agent.dynamics.precision}": rate(partial(generation, agent, 32, False), 1)}
    on_gpu = agent.on("cuda")
    for candidates in (64, 1024):
        for on_gpu.dynamics.precision, graph in [("fp32", False), ("fp32", True), ("bf16", True)]:
            name = f"dream, {candidates * EPISODES} rows, {on_gpu.dynamics.precision}, {'graph' if graph else 'eager'}"
            rates[name] = rate(partial(generation, on_gpu, candidates, graph), repeats)
    return rates


def fit_rates(folder: Path, repeats: int) -> dict[str, int]:
    """Updates a second at the default sizes for images, drawing and moving the batches included."""
    paper, rng, rates = make_agent(*SIZES["paper"]).config, np.random.default_rng(0), {}
    store = EpisodeStore(folder / "episodes", paper.spec)
    for _ in range(8):
        frames = rng.integers(256, size=(501, 64, 64, 3), dtype=np.uint8)
        store.add(
            [Episode({"obs": frames}, rng.random((500, 3), np.float32), rng.random(500, np.float32), "terminated")]
        )
    sides = {"two CPU threads": ("cpu", False), "GPU, fp32": ("cuda", False), "GPU, mixed": ("cuda", True)}
    for side, (device, mixed) in sides.items():
        mixing = {"mixed_precision": mixed}
        config = with_defaults({"env": {"id": "none"}, "codec": mixing, "dynamics": mixing}, paper.spec)
        agent = Agent(agent_spec_of(config, paper.spec))
        pools = WorkerPools(RunConfig.model_construct(workers=0, device=device, threads=2))
        cycle = Cycle(Payload(agent), replay_of(agent, store.episodes), seed=0)
        encoder, dynamics = codec_trainer(agent, pools), dynamics_trainer(agent, pools)
        encoder.plan(codec_fit(agent, store, cycle))
        rates[f"encoder, {side}"] = rate(partial(block, encoder), repeats)
        dynamics.plan(dynamics_fit(agent, cycle.replay, cycle, dynamics.table))
        rates[f"dynamics model, {side}"] = rate(partial(block, dynamics), repeats)
    return rates


def block(fit) -> int:
    before = fit.done
    fit.update()
    return fit.done - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, torch_threads(2):
        rates = dream_rates(arguments.repeats) | fit_rates(Path(folder), arguments.repeats)
    figures = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__, **rates}
    print(json.dumps(figures) if arguments.json else "\n".join(f"{name:<38}{value}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
