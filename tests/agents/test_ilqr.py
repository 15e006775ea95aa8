import runpy
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import pytest
import torch

from dreamray.agents.lqr import Ilqr
from dreamray.core.spaces import BoxSpec

from helpers import random_agent, vector_spec

HORIZON, ACTION_COST = 8, 0.3
problems = st.integers(0, 999), st.integers(1, 4), st.integers(1, 3)


def linear(seed, size, actions):
    torch.manual_seed(seed)
    a, b = (torch.eye(size) + 0.2 * torch.randn(size, size)).double(), torch.randn(size, actions).double()
    slopes = torch.cat([a, b], dim=1)
    return (
        a,
        b,
        Ilqr(lambda s, u: {"z": s["z"] @ a.T + u @ b.T}, lambda s, u: slopes.expand(len(u), -1, -1), ACTION_COST),
    )


@hypothesis.given(*problems)
def test_one_iteration_on_a_linear_system_gives_the_riccati_solution(seed, size, actions):
    a, b, ilqr = linear(seed, size, actions)
    value, gains = torch.eye(size).double(), []
    for _ in range(HORIZON):
        gains.insert(
            0, torch.linalg.solve(ACTION_COST * torch.eye(actions).double() + b.T @ value @ b, b.T @ value @ a)
        )
        value = torch.eye(size) + a.T @ value @ (a - b @ gains[0])
    z = start = 0.01 * torch.randn(3, size).double()
    paths = ilqr.plan({"z": start}, 0 * start, 0.01 * torch.randn(3, HORIZON, actions).double(), iterations=1)
    for step, gain in enumerate(gains):
        torch.testing.assert_close(paths.actions[:, step], -z @ gain.T)
        z = z @ (a - b @ gain).T


@hypothesis.given(*problems)
def test_against_the_limits_it_comes_near_what_projected_descent_finds(seed, size, actions):
    a, b, ilqr = linear(seed, size, actions)
    start, goal = 4 * torch.randn(2, 1, size).double()
    paths = ilqr.plan({"z": start}, goal, torch.zeros(1, HORIZON, actions).double(), iterations=12)
    powers = [a.matrix_power(n) for n in range(HORIZON + 1)]
    effect = torch.vstack(
        [torch.hstack([powers[t - s] @ b * (s <= t) for s in range(HORIZON)]) for t in range(HORIZON)]
    )
    miss = torch.cat([power @ start[0] - goal[0] for power in powers[1:]])
    curvature = effect.T @ effect + ACTION_COST * torch.eye(HORIZON * actions)
    rate, best = 1 / torch.linalg.matrix_norm(curvature, 2), torch.zeros(HORIZON * actions).double()
    for _ in range(300):
        best = (best - rate * (curvature @ best + effect.T @ miss)).clamp(-1, 1)
    assert paths.actions.abs().max() <= 1
    assert paths.cost <= 1.05 * ((effect @ best + miss).square().sum() + ACTION_COST * best.square().sum())


def planning_agent(kind):
    spec = vector_spec(action=BoxSpec(shape=(2,), dtype="float32", low=(-1,), high=(1,)))
    return random_agent(spec, dynamics={"kind": kind}, controller={"kind": "ilqr", "horizon": 5})


@pytest.mark.parametrize("kind", ["e2c", "mdn_rnn", "world_machine"])
@torch.inference_mode()
def test_every_model_is_planned_in_and_an_episode_s_plan_is_its_own(kind):
    agent = planning_agent(kind)
    planner, start = agent.controller.policy(agent.dynamics), agent.dynamics.start
    together = planner.plan(state := start(agent.first_codes), planner.initial(7))
    alone = planner.plan(start(agent.first_codes[2:3]), planner.initial(1))
    torch.testing.assert_close(together.cost[2:3], alone.cost, rtol=1e-2, atol=0)
    assert all(torch.equal(state[key], value) for key, value in start(agent.first_codes).items())
    unimproved = planner._ilqr.plan(state, torch.zeros(7, 3), torch.zeros(7, 5, 2), iterations=0)
    assert (together.cost < unimproved.cost).all()


def test_it_plans_as_well_as_the_plain_ilqr_that_it_is_timed_against():
    compare = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "planning_speed.py"))["compare"]
    figures = compare(planning_agent("e2c"), episodes=3, turns=1)
    assert figures["batched_cost"] == pytest.approx(figures["plain_cost"], rel=0.05)
