"""Milliseconds for one planning step of a stored agent, beside a plain iLQR that improves one plan at a time.

Both sides get the same model, first guesses, horizon, iterations and step sizes, on one thread. The plain one stops its
line search at the first step size that helps.
"""

import argparse
import json
import statistics
import timeit
from collections.abc import Callable

import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.lqr import STEP_SIZES

TURNS = 5
# As PCC-pytorch plans.
PUBLISHED = {"horizon": 10, "plans": 6, "iterations": 4}


def plain_ilqr(agent: Agent, start: Tensor, goal: Tensor, actions: Tensor) -> float:
    """The cost of one plan, improved."""
    config, dynamics, size = agent.config.controller, agent.dynamics, len(start)
    linearise = getattr(dynamics, config.slopes)

    def follow(choose: Callable[[int, Tensor], Tensor]) -> tuple[list[Tensor], list[Tensor], float]:
        codes, played, cost = [start], [], 0.0
        for step in range(config.horizon):
            played.append(choose(step, codes[-1]).clamp(-1, 1))
            codes.append(dynamics.expect({"z": codes[-1][None]}, played[-1][None])["z"][0])
            cost += float((codes[-1] - goal).square().sum() + config.action_cost * played[-1].square().sum())
        return codes, played, cost

    codes, played, cost = follow(lambda step, _: actions[step])
    for _ in range(config.iterations):
        slope, curvature, laws = codes[-1] - goal, torch.eye(size), []
        for code, action in zip(codes[-2::-1], played[::-1], strict=True):
            a, b = linearise({"z": code[None]}, action[None])[0].tensor_split([size], dim=1)
            q_u, q_uz = config.action_cost * action + b.T @ slope, b.T @ curvature @ a
            inverse = (config.action_cost * torch.eye(len(action)) + b.T @ curvature @ b).inverse()
            change, gain = -inverse @ q_u, -inverse @ q_uz
            slope = code - goal + a.T @ slope + q_uz.T @ change
            curvature = torch.eye(size) + a.T @ curvature @ a + q_uz.T @ gain
            laws.insert(0, (action, change, gain, code))
        for share in STEP_SIZES:
            tried = follow(lambda t, z, s=share, law=laws: law[t][0] + s * law[t][1] + law[t][2] @ (z - law[t][3]))
            if tried[2] < cost:
                codes, played, cost = tried
                break
    return cost


@torch.inference_mode()
def compare(agent: Agent, episodes: int, turns: int = TURNS) -> dict[str, float]:
    planner = agent.controller.policy(agent.dynamics)
    starts = agent.first_codes[torch.arange(episodes) % len(agent.first_codes)]
    memory, costs = planner.initial(episodes), {}

    def batched() -> None:
        costs["batched_cost"] = float(planner.plan({"z": starts}, memory).cost.mean())

    def plain() -> None:
        each = zip(starts, memory["goal"], planner.guesses(memory), strict=True)
        best = [min(plain_ilqr(agent, start, goal, guess) for guess in guesses) for start, goal, guesses in each]
        costs["plain_cost"] = statistics.mean(best)

    times = [[1000 * timeit.timeit(side, number=1) for side in (batched, plain)] for _ in range(turns)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    return {"batched_ms": ours, "plain_ms": theirs, "ratio": theirs / ours, **costs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="of `dreamray train plane` or `pixel-pendulum`")
    agent = Agent.load(parser.parse_args().run)
    torch.set_num_threads(1)
    own = agent.config
    for name, changes in {"the run's": {}, "published": PUBLISHED}.items():
        agent.config = own.model_copy(update={"controller": own.controller.model_copy(update=changes)})
        for episodes in (1, 30):
            figures = {key: round(value, 2) for key, value in compare(agent, episodes).items()}
            print(json.dumps({"settings": name, "episodes": episodes, **figures}), flush=True)


if __name__ == "__main__":
    main()
