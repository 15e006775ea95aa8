"""Dream steps per CPU second, on one thread: dreamray's dream beside a jitted JAX loop and two plain torch ones.

The workload is 64 linear controllers x 16 episodes in an MDN-RNN with 5 mixture components and the paper's
linear heads, where no episode ends. All sides use the same weights, and take turns so that drift hits them alike.
Needs `pip install jax`.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, distributions

from dreamray.agents.agent import Agent, AgentSpec
from dreamray.agents.cma import CmaConfig
from dreamray.agents.tasks import DreamTask, score_population
from dreamray.agents.workers import InProcessWorkers, Payload
from dreamray.core.spaces import BoxSpec, EnvSpec
from dreamray.envs.config import EnvConfig
from dreamray.envs.making import EnvMaker
from dreamray.models.config import Precision

SIZES = {"paper": (64, 512), "small": (32, 128)}  # of z and of the LSTM
CANDIDATES, EPISODES, ACTIONS, TEMPERATURE = 64, 16, 3, 1.15


def make_agent(code_size: int, hidden: int) -> Agent:
    torch.manual_seed(0)
    screen = BoxSpec(shape=(64, 64, 3), dtype="uint8", low=(0,), high=(255,))
    action = BoxSpec(shape=(ACTIONS,), dtype="float32", low=(-1,), high=(1,))
    agent_spec = {
        "spec": EnvSpec(observation=screen, action=action, shapes={"obs": (64, 64, 3)}),
        "env": {"id": "none"},
        "codec": {"code_size": code_size},
        "dynamics": {
            "kind": "mdn_rnn",
            "hidden": hidden,
            "head": 0,
            "mixtures": 5,
            "joint_mixture": False,
            "features": "zh",
        },
        "controller": CmaConfig.DEFAULTS["images"]["controller"] | {"kind": "cma"},
        "dream": {"temperature": TEMPERATURE},
    }
    agent = Agent(AgentSpec.model_validate(agent_spec))
    agent.first_codes = torch.randn(EPISODES, code_size)
    agent.dynamics.change_scale.fill_(0.1)
    with torch.no_grad():
        agent.dynamics.outcome_output.bias[1] = -30
    return agent


def product(agent: Agent, weights: Tensor, steps: int, precision: Precision, task_rows: int = 0) -> int:
    """A generation as training scores it: the same tasks, rollout and noise."""
    agent.dynamics.precision = precision
    workers = InProcessWorkers(EnvMaker(EnvConfig(id="none"), None))
    workers.broadcast(Payload(agent))
    make_task, rows = partial(DreamTask, horizon=steps), task_rows or agent.config.controller.task_rows
    return score_population(workers, make_task, rows, weights.numpy(), list(range(EPISODES))).steps


@torch.inference_mode()
def plain(agent: Agent, weights: Tensor, steps: int, episodes: int) -> int:
    """The loop as one would first write it: LSTMCell, torch.distributions, and noise for every row."""
    model = agent.dynamics
    cell = torch.nn.LSTMCell(model.lstm.input_size, model.lstm.hidden_size, device="meta")
    cell.load_state_dict(
        {key.removesuffix("_l0"): value for key, value in model.lstm.state_dict().items()}, assign=True
    )
    matrix, bias = weights.view(len(weights), ACTIONS, -1).mT.split([model.feature_size, 1], dim=1)
    rows = len(weights) * episodes
    z = agent.first_codes[:episodes].repeat(len(weights), 1)
    h, c = torch.zeros(2, rows, cell.hidden_size)
    returns, survival = torch.zeros(rows), torch.ones(rows)
    for _ in range(steps):
        features = torch.cat([z, h], dim=1).view(len(weights), episodes, -1)
        action = torch.tanh(features @ matrix + bias).view(rows, ACTIONS)
        h, c = cell(torch.cat([z, action], dim=1), (h, c))
        logits, mean, log_std = (part.mT for part in model.mixture.split(model.mixture_output(h)))
        chosen = distributions.Categorical(logits=logits / TEMPERATURE, validate_args=False).sample().unsqueeze(2)
        std = log_std.gather(2, chosen).exp() * TEMPERATURE**0.5
        change = distributions.Normal(mean.gather(2, chosen), std, validate_args=False).sample().squeeze(2)
        z = z + change * model.change_scale
        reward, end, _ = model.outcome_output(h).unbind(1)
        returns += survival * reward
        survival *= 1 - end.sigmoid()
    return rows * steps


def measure(size: str, steps: int, repeats: int) -> dict[str, str | float]:
    import jax_dream

    agent = make_agent(*SIZES[size])
    precision = agent.dynamics.precision
    weights = 0.1 * torch.randn(CANDIDATES, len(agent.controller.weights))
    scan = jax_dream.generation(agent, weights, agent.dynamics.start(agent.first_codes), steps)
    sides: dict[str, Callable[[], int]] = {
        "steps_per_cpu_second": partial(product, agent, weights, steps, precision),
        "one_task_steps_per_cpu_second": partial(product, agent, weights, steps, precision, CANDIDATES * EPISODES),
        "jax_steps_per_cpu_second": lambda: scan().size * steps,
        "fp32_steps_per_cpu_second": partial(product, agent, weights, steps, "fp32"),
        "plain_batched_steps_per_cpu_second": partial(plain, agent, weights, steps, EPISODES),
        "one_episode_steps_per_cpu_second": partial(plain, agent, weights[:1], 10 * steps, 1),
    }
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(repeats + 1):
        for name, side in sides.items():
            began = time.process_time()
            rates[name].append(side() / (time.process_time() - began))
    # The first turn warms up.
    medians = {name: round(statistics.median(values[1:])) for name, values in rates.items()}
    speedups = {
        f"speedup_over_{side}": round(medians["steps_per_cpu_second"] / medians[f"{side}_steps_per_cpu_second"], 2)
        for side in ("jax", "plain_batched")
    }
    return {"size": size, "precision": precision, **medians, **speedups}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="paper")
    parser.add_argument("--steps", type=int, default=40, help="of each episode")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    figures = measure(arguments.size, arguments.steps, arguments.repeats)
    print(json.dumps(figures) if arguments.json else "\n".join(f"{name:<38}{value}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
