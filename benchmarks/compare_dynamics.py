"""Dynamics models side by side, from runs that shared their first episodes and their encoder, as a sweep's trials do.

Forecasts follow 16 real steps, then run free at temperature 0 under the real actions, on held-out episodes. Their
error is the code's mean squared error, as a share of that of answering that nothing changes.
"""

import argparse
import json
import time
from itertools import takewhile
from pathlib import Path

import numpy as np
import torch

from dreamray.agents.agent import Agent
from dreamray.agents.network import Population
from dreamray.agents.rollout import rollout
from dreamray.core.episode import Batch
from dreamray.data.sampler import Sampler
from dreamray.data.store import EpisodeStore

FOLLOWED, HORIZONS, WINDOWS = 16, (1, 4, 16), 1024


def common_windows(runs: list[Path]) -> Batch:
    stores = [EpisodeStore(run / "episodes", Agent.load(run).config.spec) for run in runs]
    same = takewhile(
        lambda each: all(np.array_equal(each[0].action, e.action) for e in each), zip(*stores, strict=False)
    )
    _, held_out = Sampler([each[0] for each in same]).split()
    return held_out.sample(WINDOWS, FOLLOWED + max(HORIZONS), np.random.default_rng(0))


@torch.inference_mode()
def forecast_errors(agent: Agent, windows: Batch) -> dict[str, float]:
    steps = range(windows.action.shape[1] + 1)
    codes = [agent.codec.encode({key: values[:, t] for key, values in windows.obs.items()}).mean for t in steps]
    model, errors = agent.dynamics, {}
    state = model.start(codes[0].clone())
    for t in range(FOLLOWED):
        state = model.observe(state, windows.action[:, t], codes[t + 1].clone())
    noise = model.shape_noise(torch.full((WINDOWS, model.noise_size), 0.5))
    for t in range(FOLLOWED, len(codes) - 1):
        state = model.imagine(state, windows.action[:, t], noise, 0.0).state
        if (horizon := t + 1 - FOLLOWED) in HORIZONS:
            guesses = model.code(state), codes[FOLLOWED]
            ours, unchanged = ((guess - codes[t + 1])[windows.has_next[:, t]].square().mean() for guess in guesses)
            errors[f"error_at_{horizon}"] = round(float(ours / unchanged), 3)
    return errors


def dream_speed(agent: Agent) -> int:
    rates, dream = [], agent.dream(horizon=40)
    for _ in range(4):
        began = time.process_time()
        rates.append(
            rollout(dream, Population(agent.controller, agent.dynamics), range(512)).steps
            / (time.process_time() - began)
        )
    return round(np.median(rates[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    runs = parser.parse_args().runs
    torch.set_num_threads(1)
    windows = common_windows(runs)
    for run in runs:
        agent, result = Agent.load(run), json.loads((run / "result.json").read_text())
        figures = {
            "kind": agent.config.dynamics.kind,
            "weights": sum(weight.numel() for weight in agent.dynamics.parameters()),
            "fit_seconds": result["seconds"]["dynamics"],
            **forecast_errors(agent, windows),
            "dream_steps_per_cpu_second": dream_speed(agent),
            **{name: round(result[name], 1) for name in ("dream_return", "return_mean", "return_sem")},
        }
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
