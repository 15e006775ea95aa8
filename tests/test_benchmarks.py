import runpy
from pathlib import Path

import torch


def test_both_sides_of_the_dream_benchmark_do_the_whole_workload():
    benchmark = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "dream_speed.py"))
    agent = benchmark["make_agent"](*benchmark["SIZES"]["small"])
    weights = torch.randn(64, len(agent.controller.weights))
    assert benchmark["product"](agent, weights, 3, "fp32") == benchmark["plain"](agent, weights, 3, 16) == 64 * 16 * 3
