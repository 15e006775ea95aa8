import runpy
from pathlib import Path

import pytest

import dreamray
from dreamray.agents.agent import Agent

ROOT = Path(__file__).parents[1]
AGENT = ROOT / "experiments" / "agents" / "take-cover.safetensors"


def test_it_still_plays_well():
    pytest.importorskip("vizdoom")
    # Over 16 episodes the standard error is about 140; random play survives 330 tics.
    assert dreamray.evaluate(AGENT, episodes=16, quiet=True).return_mean > 900
    assert AGENT.stat().st_size <= 10**7


def test_the_racing_agent_still_gets_round():
    pytest.importorskip("Box2D")
    assert dreamray.evaluate(AGENT.with_name("car-racing.safetensors"), episodes=1, quiet=True).return_mean > 700


def test_int8_keeps_the_returns_and_the_ranking_in_its_dream():
    compare = runpy.run_path(str(ROOT / "benchmarks" / "dream_precision.py"))["compare"]
    figures = compare(Agent.load(AGENT), "int8", candidates=12, episodes=16)
    assert figures["int8_mean_return"] == pytest.approx(figures["fp32_mean_return"], rel=0.05)
    assert figures["int8_rank_correlation"] > figures["fp32_other_seeds_rank_correlation"] - 0.1
