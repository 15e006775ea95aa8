"""Does a narrow precision change what a trained dream says? Scores one population in it and in fp32.

The population is a trained controller with noise of several sizes added. Rescoring it in fp32 on other seeds
shows how much disagreement is mere luck.
"""

import argparse
import json

import numpy as np
import torch

from dreamray.agents.bundle import Bundle
from dreamray.agents.policies import Population
from dreamray.agents.rollout import rollout
from dreamray.models.config import Precision

CANDIDATES, EPISODES, HORIZON = 32, 64, 200


def fitness(bundle: Bundle, weights: torch.Tensor, precision: Precision, first_seed: int) -> np.ndarray:
    bundle.dynamics.precision = precision
    seeds = list(range(first_seed, first_seed + EPISODES)) * CANDIDATES
    returns = rollout(bundle.dream(horizon=HORIZON), Population(bundle, weights), seeds).returns
    return returns.view(CANDIDATES, EPISODES).mean(1).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run folder or an agent file")
    bundle = Bundle.load(parser.parse_args().run)
    narrow, trained = bundle.dynamics.precision, bundle.controller.weights
    torch.manual_seed(0)
    spread = trained.std() * torch.linspace(0, 2, CANDIDATES).unsqueeze(1)
    weights = trained + spread * torch.randn(CANDIDATES, len(trained))
    exact = fitness(bundle, weights, "fp32", 0)
    others = {
        narrow: fitness(bundle, weights, narrow, 0),
        "fp32_other_seeds": fitness(bundle, weights, "fp32", EPISODES),
    }
    figures = {"fp32_mean_return": float(exact.mean())}
    for name, values in others.items():
        figures[f"{name}_mean_return"] = float(values.mean())
        figures[f"{name}_rank_correlation"] = np.corrcoef(exact.argsort().argsort(), values.argsort().argsort())[0, 1]
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
