"""One learner's task: dream with the actor, and improve it and the critic on what happened."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dreamray.agents.actor_critic import ActorCritic
from dreamray.agents.config import ActorCriticConfig
from dreamray.agents.rehearsal import Rehearsal
from dreamray.agents.rollout import MIN_SURVIVAL, rollout
from dreamray.agents.workers import Payload
from dreamray.core.devices import moved
from dreamray.core.optimiser import AdamW
from dreamray.core.trainer import Metrics
from dreamray.envs.pool import EnvPool

_CLIP = 0.2
_MAX_GRADIENT_NORM = 1.0


class Improved(NamedTuple):
    weights: dict[str, Tensor]
    moments: dict[str, Tensor]
    steps: int
    metrics: Metrics


class _Samples(NamedTuple):
    inputs: Tensor
    habits: Tensor
    draws: Tensor
    log_prob: Tensor
    advantage: Tensor
    target: Tensor  # of the critic, in its units
    weight: Tensor  # the chance of being alive, with a mean of 1


@dataclass(frozen=True)
class PolicyGradientTask:
    """One iteration for each learning rate. The task carries all its state, so it can run anywhere, or again."""

    config: ActorCriticConfig
    weights: dict[str, Tensor]
    moments: dict[str, Tensor]
    rates: list[float]
    seed: int

    def __call__(self, pool: EnvPool, payload: Payload) -> Improved:
        agent, config, rng = payload.agent, self.config, np.random.default_rng(self.seed)
        with torch.random.fork_rng(devices=[]):
            network = ActorCritic(agent, config).to(agent.device)
        network.load_state_dict(self.weights)
        optimizer = AdamW(network.parameters(), memory=0.99)
        optimizer.load(self.moments)
        dream = payload.dream(horizon=min(config.horizon, int(agent.episode_steps)))
        rehearsal, steps = Rehearsal(agent, dream, network, config.rows), 0
        for rate in self.rates:
            played = rollout(rehearsal, rehearsal, rng.integers(2**62, size=config.rows).tolist(), cuda_graph=False)
            steps += played.steps
            samples = _samples(rehearsal, network, config)
            for _ in range(config.epochs):
                order = torch.from_numpy(rng.permutation(len(samples.weight))).to(agent.device)
                for chosen in order.chunk(config.minibatches):
                    batch = _Samples(*(part.index_select(0, chosen) for part in samples))
                    terms = _find_gradients(network, batch, config.entropy)
                    optimizer.step(rate)
        metrics = {"return": float(played.returns.mean())} | {name: float(value) for name, value in terms.items()}
        return Improved(moved(dict(network.state_dict()), "cpu"), optimizer.save(), steps, metrics)


def advantages(rewards: Tensor, carries: Tensor, values: Tensor, valid: Tensor, trace_decay: float) -> Tensor:
    """Generalised advantages `[T, B]`. `carries` is the discount times the chance of going on; `values` has T+1."""
    result = (rewards + carries * values[1:] - values[:-1]) * valid
    for step in reversed(range(len(result) - 1)):
        result[step].addcmul_(carries[step], result[step + 1], value=trace_decay)
    return result


@torch.no_grad()
def _samples(dreamed: Rehearsal, network: ActorCritic, config: ActorCriticConfig) -> _Samples:
    goes_on = 1 - dreamed.p_end
    alive = torch.cat([torch.ones_like(goes_on[:1]), goes_on[:-1].cumprod(0)])
    valid = alive >= MIN_SURVIVAL
    centre, scale = network.value_units()
    values = network.critic(dreamed.inputs).squeeze(2) * scale + centre
    advantage = advantages(dreamed.rewards, config.discount * goes_on, values, valid, config.trace_decay)
    kept = valid.flatten().nonzero().squeeze(1)
    inputs, habits, outputs, draws, advantage, values, alive = (
        part.flatten(0, 1).index_select(0, kept)
        for part in (dreamed.inputs, dreamed.habits, dreamed.outputs, dreamed.draws, advantage, values, alive)
    )
    returns = values + advantage
    network.note_returns(returns)
    centre, scale = network.value_units()
    advantage = (advantage - advantage.mean()) / advantage.std(correction=0).clamp(min=1e-6 * scale)
    log_prob, _ = network.judge(outputs, draws)
    return _Samples(inputs, habits, draws, log_prob, advantage, (returns - centre) / scale, alive / alive.mean())


@torch.enable_grad()
def _find_gradients(network: ActorCritic, batch: _Samples, entropy_weight: float) -> dict[str, Tensor]:
    log_prob, freedom = network.judge(network.actor(batch.inputs) + batch.habits, batch.draws)
    ratio = (log_prob - batch.log_prob).clamp(max=5).exp()
    gain = torch.minimum(ratio * batch.advantage, ratio.clamp(1 - _CLIP, 1 + _CLIP) * batch.advantage)
    error = (network.critic(batch.inputs).squeeze(1) - batch.target).square()
    ((error - gain - entropy_weight * freedom) * batch.weight).mean().backward()
    nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM, foreach=True)
    return {"entropy": freedom.detach().mean(), "critic": error.detach().mean()}
