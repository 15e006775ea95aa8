"""The batched dream against one episode at a time, written plainly."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dreamray.agents.network import Population
from dreamray.agents.rollout import MIN_SURVIVAL, rollout
from dreamray.core.seeds import first_rng_key, uniform
from dreamray.core.spaces import BoxSpec, DiscreteSpec
from dreamray.envs.dream import LockstepDream

from helpers import random_agent, vector_spec

PEDALS = BoxSpec(shape=(2,), dtype="float32", low=(-1,), high=(1,))


def plain_action(agent, weights, features):
    controller, space, hidden = (agent.controller, agent.config.spec.action, agent.config.controller.hidden)
    values = (features - controller.centre) / controller.scale
    if hidden:
        layer = weights[: hidden * (len(values) + 1)].view(hidden, -1)
        values, weights = (
            torch.tanh(layer[:, :-1] @ values + layer[:, -1]) / math.sqrt(hidden),
            weights[layer.numel() :],
        )
    layer = weights.view(-1, len(values) + 1)
    output = layer[:, :-1] @ values + layer[:, -1]
    if isinstance(space, BoxSpec):
        return torch.tanh(output)
    return torch.eye(space.size)[int(output > 0) if space.size == 2 else output.argmax()]


@torch.no_grad()
def plain_episode(agent, weights, seed, temperature):
    model, config, rng_key = agent.dynamics, agent.config.dynamics, first_rng_key([seed])
    z = agent.first_codes[rng_key[0] % len(agent.first_codes)]
    h = c = torch.zeros(1, config.hidden)
    total, survival = 0.0, 1.0
    for step in range(int(agent.episode_steps)):
        features = torch.cat([z, h[0], c[0].clamp(-3, 3)][: len(config.features)])
        inputs = torch.cat([z, plain_action(agent, weights, features)])
        if config.hidden:
            _, (h, c) = model.lstm(torch.cat([model.stem(z), inputs[len(z) :]])[None], (h, c))
        for_mixture = for_outcome = h[0]
        if config.head:
            units = torch.nn.functional.relu6(model.head(torch.cat([inputs, h[0]])))
            for_mixture, for_outcome = units[: config.head], units[config.head :]
        logits, mean, log_std = (part[0] for part in model.mixture.split(model.mixture_output(for_mixture)[None]))
        draws = torch.from_numpy(uniform(rng_key + step, model.noise_size + 1))[0, 1:]
        gumbel = -torch.log(-torch.log(draws[: logits.numel()])).view_as(logits)
        normal = torch.distributions.Normal(0, 1).icdf(draws[logits.numel() :])
        chosen = (logits / temperature + gumbel).argmax(0).expand(len(z)), torch.arange(len(z))
        change = mean[chosen] + log_std[chosen].clamp(-5, 2).exp() * math.sqrt(temperature) * normal
        unconfined = z + change * model.change_scale
        z, outcome = unconfined.clamp(*model.code_range), model.outcome_output(for_outcome)
        reward, last_reward = (outcome[[0, 2]] * model.reward_scale + model.reward_centre).clamp(*model.reward_range)
        p_end = float(outcome[1].sigmoid())
        total += survival * float((1 - p_end) * reward + p_end * last_reward)
        survival *= 1 - p_end
        if survival < MIN_SURVIVAL:
            break
    return total, step + 1


@given(
    seed=st.integers(0, 1000),
    action=st.sampled_from([DiscreteSpec(n=2), DiscreteSpec(n=4), PEDALS]),
    sizes=st.sampled_from([{"head": 0}, {"head": 12}, {"head": 12, "stem": 7}, {"head": 12, "hidden": 0}]),
    lockstep=st.booleans(),
    joint=st.booleans(),
    features=st.sampled_from(["z", "zh", "zhc"]),
    hidden=st.sampled_from([0, 5]),
    temperature=st.sampled_from([0.3, 1.15]),
)
def test_the_batched_dream_equals_the_plain_one(seed, action, sizes, lockstep, joint, features, hidden, temperature):
    dynamics = {"hidden": 10, "joint_mixture": joint, "features": features} | sizes
    agent = random_agent(vector_spec(3, action), seed, dynamics=dynamics, controller={"hidden": hidden})
    agent.controller.calibrate(torch.randn(9, agent.dynamics.feature_size))
    with torch.no_grad():
        # Rows then end at different times, so that some are dropped on the way.
        agent.dynamics.outcome_output.bias[1] = -1.2
        agent.dynamics.outcome_output.weight[1] *= 4
        agent.dynamics.change_scale.uniform_(0.2, 0.6)
        agent.dynamics.code_range /= 2
        agent.dynamics.reward_scale.uniform_(0.5, 1)
        agent.dynamics.reward_centre.uniform_(-0.5, 0.5)
    weights, seeds = torch.randn(3, len(agent.controller.weights)), [seed, 17, 4000]
    dream = agent.dream(temperature=temperature)
    returns, steps = rollout(
        LockstepDream(dream) if lockstep else dream, Population(agent.controller, agent.dynamics, weights), seeds * 3
    )
    plain = [plain_episode(agent, candidate, seed, temperature) for candidate in weights for seed in seeds]
    np.testing.assert_allclose(returns, [total for total, _ in plain], atol=2e-3)
    assert steps == sum(length for _, length in plain)


def test_noise_drawn_ahead_is_that_of_each_step_across_its_blocks():
    agent, seeds = random_agent(), list(range(150)) * 2  # 6 steps a block
    plain, ahead = (
        rollout(world, Population(agent.controller, agent.dynamics), seeds)
        for world in (agent.dream(), LockstepDream(agent.dream()))
    )
    torch.testing.assert_close(ahead.returns, plain.returns)


def test_finished_rows_are_dropped():
    agent, sizes = random_agent(), []
    with torch.no_grad():
        agent.dynamics.outcome_output.bias[1] = -1.5
    policy = Population(agent.controller, agent.dynamics)
    act = policy.act
    policy.act = lambda state, memory: sizes.append(len(state["z"])) or act(state, memory)
    steps = rollout(agent.dream(sample_endings=True), policy, range(200)).steps
    assert sum(sizes) <= 1.25 * steps < 0.5 * 200 * len(sizes)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_narrow_precisions_keep_returns_and_the_ranking(precision):
    agent = random_agent(vector_spec(16, PEDALS), dynamics={"hidden": 192, "head": 0})
    agent.dynamics.change_scale.fill_(0.3)
    with torch.no_grad():
        agent.dynamics.lstm.weight_ih_l0[:, 16:] *= 8  # so that actions matter, as in a trained model
    weights, seeds = 0.5 * torch.randn(12, len(agent.controller.weights)), [0, 1] * 12
    fitness = {}
    for agent.dynamics.precision in ("fp32", precision):
        returns = rollout(agent.dream(), Population(agent.controller, agent.dynamics, weights), seeds).returns
        fitness[agent.dynamics.precision] = returns.view(12, 2).mean(1)
    error = (fitness[precision] - fitness["fp32"]).abs().max()
    assert 0 < error < 0.1 * fitness["fp32"].std()


def test_one_output_is_cut_into_bands_in_the_given_order():
    agent = random_agent(dynamics={"features": "z"}, controller={"action_order": [2, 0, 1]})
    layers = agent.controller.layers(torch.tensor([[1.0, 0, 0, 0]]))
    features = torch.tensor([-20, -0.4, -0.3, 0.3, 0.4, 20]).view(1, 6, 1).repeat(1, 1, 3)
    assert agent.controller.to_action(agent.controller.outputs(layers, features)).argmax(1).tolist() == [
        2,
        2,
        0,
        0,
        1,
        1,
    ]
