"""Several Ray nodes on one machine."""

import json
import shutil
import threading
from pathlib import Path

import jsonschema
import psutil
import pytest
import ray
import yaml

import dreamray
from dreamray.platform import capacity
from dreamray.training import pools
from dreamray.training.display import Display
from dreamray.training.logger import Logger

from helpers import TINY, agent_bytes, toy, train_tiny, wait_until, witnessed, write_own_env

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
HEAD = {"num_cpus": 0, "include_dashboard": False}


def at_first_step(monkeypatch, actions):
    """Do each action once, after the first step of its `(round, stage)`."""
    scalars = Logger.scalars

    def scalars_then_act(logger, stage, round_number, *rest):
        scalars(logger, stage, round_number, *rest)
        actions.pop((round_number, stage), lambda: None)()

    monkeypatch.setattr(Logger, "scalars", scalars_then_act)
    return actions


def kill_actors(title):
    actors = [child for child in psutil.Process().children(recursive=True) if child.name().startswith(title[:15])]
    assert actors
    for actor in actors:
        actor.kill()


@pytest.mark.slow
def test_nodes_that_come_and_go_cost_only_time(tmp_path, cluster, monkeypatch):
    settings = ["controller.kind=cma", "controller.generations=100", f"env.kwargs.log={tmp_path / 'log'}"]
    first = cluster.add_node(num_cpus=2)
    monkeypatch.setattr(capacity, "_FIRST_NOTICE_SECONDS", 1)
    monkeypatch.setattr(capacity, "_SECONDS_BETWEEN_NOTICES", 3)

    def add_a_node_when_told(display, text):
        if "waiting for a worker" in text and "0 of 0 CPUs" in text:
            cluster.add_node(num_cpus=1)

    monkeypatch.setattr(Display, "say", add_a_node_when_told)
    # From another thread, so that tasks are under way.
    at_first_step(monkeypatch, {(1, "controller"): threading.Thread(target=cluster.remove_node, args=[first]).start})
    run = train_tiny(toy("Witness"), tmp_path / "run", *settings, workers=None, ray_address=cluster.address)
    assert len({seen["node"] for seen in witnessed(tmp_path / "log")} - {None}) == 2
    assert agent_bytes(run) == agent_bytes(train_tiny(toy("Witness"), tmp_path / "undisturbed", *settings))


@pytest.mark.slow
def test_a_node_that_joins_gets_work_and_the_envs_files(tmp_path, cluster, monkeypatch):
    monkeypatch.chdir(write_own_env(tmp_path / "job"))
    first = cluster.add_node(num_cpus=1)
    settings = [f"env.kwargs.log={tmp_path / 'log'}", "env.kwargs.pause=0.02", "collect.later_steps=3000"]

    def join_with_no_shared_disk():
        shutil.rmtree(tmp_path / "job" / "envs")
        cluster.add_node(num_cpus=1)

    at_first_step(monkeypatch, {(1, "select"): join_with_no_shared_disk})
    train_tiny("envs/robot.py:make", tmp_path / "run", *settings, workers=None, ray_address=cluster.address)
    assert len({seen["node"] for seen in witnessed(tmp_path / "log")} - {None, first.node_id}) == 1


@pytest.mark.slow
def test_gpu_actors_fit_and_dream_and_killing_any_actor_costs_only_time(tmp_path, cluster, monkeypatch):
    cluster.add_node(num_cpus=1, num_gpus=1)
    # The GPU is only declared, so its actor computes on the CPU, and must then give the CPU's result.
    monkeypatch.setattr(pools, "GPU", "cpu")
    monkeypatch.setattr(capacity, "has_usable_gpus", lambda *_: True)
    settings = [f"env.kwargs.log={tmp_path / 'log'}", "gpus=0.25", "collect.steps=400"]
    undisturbed = train_tiny(toy("Witness"), tmp_path / "undisturbed", *settings, device="cpu")
    (tmp_path / "log").unlink()

    def check_requests_and_kill():
        wait_until(lambda: (free := ray.available_resources()).get("GPU") == 0.75 and not free.get("CPU"), 10)
        kill_actors("ray::_Worker")

    stages = [(1, "dynamics"), (2, "controller")]
    actions = {(1, "collect"): lambda: kill_actors("ray::_Worker")} | dict.fromkeys(stages, check_requests_and_kill)
    left = at_first_step(monkeypatch, actions)
    run = train_tiny(toy("Witness"), tmp_path / "run", *settings, workers=1, ray_address=cluster.address)
    assert not left and agent_bytes(run) == agent_bytes(undisturbed)
    assert {seen["gpus"] for seen in witnessed(tmp_path / "log") if seen["node"]} == {""}


@pytest.mark.slow
def test_rllib_finishes_after_losing_a_node(tmp_path, cluster, monkeypatch):
    doomed, _ = cluster.add_node(num_cpus=1), cluster.add_node(num_cpus=1)
    left = at_first_step(monkeypatch, {(1, "controller"): lambda: cluster.remove_node(doomed)})
    controller = {
        "kind": "rllib",
        "steps": 1500,
        "options": {"train_batch_size_per_learner": 512, "minibatch_size": 256},
    }
    where = {"workers": None, "ray_address": cluster.address, "out": tmp_path}
    run = dreamray.train("cartpole", *TINY, rounds=1, controller=controller, quiet=True, **where)
    assert not left and run.result.dream_steps >= 1500


def test_what_the_cluster_can_never_give_is_refused_with_the_numbers(tmp_path, cluster):
    cluster.add_node(num_cpus=2, num_gpus=1)
    for settings, message in [
        ({"workers": 3}, r"workers=3 needs 3 CPU\(s\) and this Ray has 2 at most"),
        ({"workers": 1, "device": "auto", "gpus": 2}, r"gpus=2 needs 2 GPU\(s\) and this Ray has 1 at most"),
    ]:
        with pytest.raises(dreamray.InputError, match=message):
            train_tiny("cartpole", tmp_path, ray_address=cluster.address, **settings)
    (tmp_path / "sweep.toml").write_text("source = 'cartpole'\n[grid]\nworkers = [1, 5]")
    with pytest.raises(dreamray.InputError, match=r"workers=5 needs 5 CPU\(s\) and this Ray has 2 at most"):
        dreamray.sweep(tmp_path / "sweep.toml", out=tmp_path / "sweep", ray_address=cluster.address)


@pytest.mark.slow
def test_trials_are_packed_onto_declared_gpus(tmp_path, cluster):
    cluster.add_node(num_cpus=3, num_gpus=1)
    (tmp_path / "sweep.toml").write_text(f"source = '{toy('Witness')}'\nseeds = 3")
    kwargs = {"log": str(tmp_path / "log"), "company": 2}  # goes on only once two trials run at once
    where = {"out": tmp_path / "sweep", "ray_address": cluster.address}
    dreamray.sweep(
        tmp_path / "sweep.toml",
        *TINY,
        "device=auto",
        "gpus=0.5",
        "rounds=1",
        env={"kwargs": kwargs},
        quiet=True,
        **where,
    )
    in_trials = [seen for seen in witnessed(tmp_path / "log") if seen["node"]]
    # There are CPUs for three, so only the GPU can have made the third wait for another's process.
    assert len({seen["pid"] for seen in in_trials}) == 2 and {seen["gpus"] for seen in in_trials} == {"0"}


@pytest.mark.parametrize("name", ["own-machines", "aws"])
def test_a_cluster_file_fits_rays_schema_and_mounts_what_exists(name):
    config = yaml.safe_load((EXPERIMENTS / "clusters" / f"{name}.yaml").read_text())
    schema = json.loads((Path(ray.__file__).parent / "autoscaler" / "ray-schema.json").read_text())
    jsonschema.validate(config, schema)
    assert all((EXPERIMENTS.parent / path).exists() for path in config["file_mounts"].values())
