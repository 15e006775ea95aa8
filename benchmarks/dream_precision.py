"""Does a narrow precision change what a trained dream says? Scores one population in it and in fp32.

The population is a trained controller with noise of several sizes added. Rescoring it in fp32 on other seeds
shows how much disagreement is mere luck.
"""

import argparse
import json

import numpy as np
import torch

from dreamray.agents.agent import Agent
from dreamray.agents.network import Population
from dreamray.agents.rollout import rollout
from dreamray.models.config import Precision

HORIZON = 200


def fitness(agent: Agent, weights: torch.Tensor, precision: Precision, seeds: range) -> np.ndarray:
    agent.dynamics.precision = precision
    returns = rollout(
        agent.dream(horizon=HORIZON), Population(agent.controller, agent.dynamics, weights), list(seeds) * len(weights)
    ).returns
    return returns.view(len(weights), -1).mean(1).numpy()


def compare(agent: Agent, narrow: Precision, candidates: int = 32, episodes: int = 64) -> dict[str, float]:
    trained = agent.controller.weights
    noise = torch.randn(candidates, len(trained), generator=torch.Generator().manual_seed(0))
    weights = trained + trained.std() * torch.linspace(0, 2, candidates).unsqueeze(1) * noise
    exact = fitness(agent, weights, "fp32", range(episodes))
    others = {
        narrow: fitness(agent, weights, narrow, range(episodes)),
        "fp32_other_seeds": fitness(agent, weights, "fp32", range(episodes, 2 * episodes)),
    }
    figures = {"fp32_mean_return": float(exact.mean())}
    for name, values in others.items():
        figures[f"{name}_mean_return"] = float(values.mean())
        figures[f"{name}_rank_correlation"] = np.corrcoef(exact.argsort().argsort(), values.argsort().argsort())[0, 1]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run folder or an agent file")
    agent = Agent.load(parser.parse_args().run)
    print(json.dumps({name: round(value, 3) for name, value in compare(agent, agent.dynamics.precision).items()}))


if __name__ == "__main__":
    main()
