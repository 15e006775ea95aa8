"""Runs on real Ray actors, each started by the product itself."""

import contextlib
import ipaddress
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import ray
from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError

import dreamray
from dreamray.agents.workers import Payload
from dreamray.config.run import RunConfig
from dreamray.platform import session
from dreamray.platform.ray_workers import RayWorkers
from dreamray.platform.session import ray_session
from dreamray.training import overlap, pools
from dreamray.training.pools import WorkerPools

from helpers import (
    BARELY,
    FREQUENT,
    GUARDED,
    ONLINE,
    TINY,
    TOYS,
    agent_bytes,
    is_alive,
    random_agent,
    start_cli,
    toy,
    train_tiny,
    wait_until,
)


@pytest.mark.slow
def test_the_cartpole_preset_is_solved_and_ray_starts_only_once_the_run_has_proved_long(tmp_path, monkeypatch):
    sessions = []
    monkeypatch.setattr(session, "ray_session", lambda *words: sessions.append(words) or ray_session(*words))
    monkeypatch.setattr(pools, "SECONDS_WITHOUT_RAY", 1e9)
    short = train_tiny("cartpole", tmp_path / "short", workers=None)
    assert not sessions and short.result.rounds
    monkeypatch.setattr(pools, "SECONDS_WITHOUT_RAY", 1)
    assert dreamray.train("cartpole", out=tmp_path / "long", quiet=True).result.return_mean >= 475
    assert len(sessions) == 1


@pytest.mark.slow
def test_pixels_give_the_same_agent_on_any_number_of_workers(tmp_path):
    # Large enough for the CPU's narrow precision and for threads to matter.
    settings = ["dynamics.hidden=128", "threads=2", "dynamics.updates=10", "dynamics.later_updates=10", *GUARDED]
    runs = [train_tiny(toy("Beacon"), tmp_path / str(count), *settings, workers=count) for count in (0, 3)]
    assert agent_bytes(runs[0]) == agent_bytes(runs[1])
    assert runs[0].result.rounds == runs[1].result.rounds


@pytest.mark.parametrize(
    "settings", [FREQUENT, pytest.param(ONLINE, marks=pytest.mark.slow)], ids=["actor_critic", "a2c"]
)
def test_a_controller_that_trains_meanwhile_gives_the_same_agent_on_any_workers(tmp_path, monkeypatch, settings):
    monkeypatch.setattr(overlap, "LEAST_STEPS", 0)
    monkeypatch.setattr(overlap, "SMALL_CYCLE", 1)
    start, actors = RayWorkers.start, []

    def start_and_once_kill(workers, work):
        wait = start(workers, work)
        actors.append(next(call.actor for call in workers._calls.values() if call.ticket))
        if len(actors) == 2:
            ray.kill(actors[-1])
        return wait

    monkeypatch.setattr(RayWorkers, "start", start_and_once_kill)
    runs = [train_tiny("CartPole-v1", tmp_path / str(count), *settings, workers=count) for count in (0, 2)]
    assert len(actors) > 4 and agent_bytes(runs[0]) == agent_bytes(runs[1])
    assert runs[0].result.rounds == runs[1].result.rounds and runs[0].result.dream_steps == runs[1].result.dream_steps


def test_a_run_is_local_and_leaves_nothing_behind(tmp_path, cartpole_run):
    # Nothing that the shell has set may do the product's work for it.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    environment["RAY_ADDRESS"] = "127.0.0.1:9"  # someone else's Ray
    shared_memory = set()
    process = start_cli(
        "train", "cartpole", *TINY, "workers=2", "--out", tmp_path / "run", env=environment, cwd=tmp_path
    )
    commands, listeners, peers = {}, set(), set()
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError):
            for member in [process, *process.children(recursive=True)]:
                commands[member] = " ".join(member.cmdline()) or commands.get(member, "")
                shared_memory |= set(re.findall(r"/dev/shm/\S+", Path(f"/proc/{member.pid}/maps").read_text()))
                for connection in member.net_connections("inet"):
                    listeners |= {connection.laddr.ip} if connection.status == "LISTEN" else set()
                    peers |= {connection.raddr.ip} if connection.raddr else set()
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(0.1)
    assert process.returncode == 0, process.communicate()[1]
    assert listeners and any("raylet" in command for command in commands.values())
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listeners | peers), (
        listeners | peers
    )
    # The dashboard is the one process that probes cloud metadata and reports usage.
    assert not any("dashboard.py" in command for command in commands.values())
    assert not [command for member, command in commands.items() if is_alive(member)]
    scratch = [command.split()[-1] for command in commands.values() if "dreamray-reaper" in command]
    assert scratch and not any(Path(folder).exists() for folder in scratch)
    assert shared_memory and not any(Path(name).exists() for name in shared_memory)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert agent_bytes(tmp_path / "run") == agent_bytes(cartpole_run)


def send(processes, stop):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(stop)


def stop_as_slurm(process):
    send([process, *process.children(recursive=True)], signal.SIGTERM)


def kill_the_raylet(process):
    send([child for child in process.children() if child.name() == "raylet"], signal.SIGKILL)


@pytest.mark.parametrize(
    ("stop", "code", "last_line"),
    [
        pytest.param(lambda process: os.killpg(process.pid, signal.SIGINT), 130, "interrupted", id="ctrl-c"),
        pytest.param(psutil.Process.terminate, 130, "interrupted", id="kubernetes", marks=pytest.mark.slow),
        pytest.param(stop_as_slurm, 130, "interrupted", id="slurm", marks=pytest.mark.slow),
        pytest.param(psutil.Process.kill, -signal.SIGKILL, "killed", id="kill", marks=pytest.mark.slow),
        # Ray's native code may notice first and end the process, and then the reaper cannot name the raylet.
        pytest.param(kill_the_raylet, 1, "Ray('s raylet process)? died", id="ray dies", marks=pytest.mark.slow),
    ],
)
def test_a_stopped_run_says_so_leaves_no_process_and_resumes_to_the_same_agent(tmp_path, stop, code, last_line):
    slower = "controller.generations=60"
    process = start_cli("train", "cartpole", *TINY, slower, "workers=1", "--out", tmp_path / "stopped")
    wait_until((tmp_path / "stopped" / "agent.safetensors").exists)
    children = process.children(recursive=True)
    stop(process)
    errors = process.communicate(timeout=30)[1]
    assert "Traceback" not in errors and "SIGTERM received" not in errors, errors
    assert re.match(f"dreamray: .*{last_line}", errors.splitlines()[-1]), errors
    # Once the raylet is gone, Ray's native code may end the process before it can exit by itself.
    assert process.returncode == code or (stop is stop_as_slurm and process.returncode == 1)
    wait_until(lambda: not any(map(is_alive, children)), seconds=10)
    resumed, unbroken = (train_tiny("cartpole", tmp_path / name, slower) for name in ("stopped", "unbroken"))
    assert agent_bytes(resumed) == agent_bytes(unbroken)
    assert resumed.result.rounds == unbroken.result.rounds


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_long_episode_shows_its_progress(tmp_path, workers, capfd, monkeypatch):
    monkeypatch.setattr("dreamray.training.display._SECONDS_BETWEEN_LINES", 0.3)
    settings = [*TINY, *BARELY, f"workers={workers}", "env.batch=1", "env.max_steps=300", "evaluation.episodes=1"]
    slow = {"kwargs": {"length": 300, "once": str(tmp_path / "once")}}
    dreamray.train(toy("Sluggish"), *settings, out=tmp_path / "run", env=slow)
    steps = [int(step) for step in re.findall(r"at step (\d+) of an episode", capfd.readouterr().err)]
    assert len(set(steps)) > 1 and max(steps) <= 300


def test_a_kill_while_ray_starts_leaves_no_process(tmp_path):
    process = start_cli("train", "cartpole", "workers=2", "--out", tmp_path)

    def raylet_has_started_agents():
        with contextlib.suppress(psutil.Error):  # Ray also runs short-lived children
            return any(child.children() for child in process.children() if child.name() == "raylet")

    wait_until(raylet_has_started_agents)
    time.sleep(0.5)
    children = process.children(recursive=True)
    process.kill()
    process.wait()
    wait_until(lambda: not any(map(is_alive, children)), seconds=15)
    process.communicate()


def test_actors_are_other_processes_at_our_own_priority_and_a_lost_answer_is_asked_for_again(monkeypatch):
    with WorkerPools(RunConfig(env={"id": "CartPole-v1"}, workers=2)) as both:
        both.collectors.broadcast(Payload(random_agent()))
        tasks = [lambda pool, payload: time.sleep(0.1) or (os.getpid(), os.nice(0))] * 40
        pids, priorities = zip(*both.collectors.map(tasks), strict=True)
        losses, get = [OutOfMemoryError("full"), ObjectLostError("00", b"", ""), NodeDiedError("gone")], ray.get

        def lose_three_answers(ready):
            if (answer := get(ready)) == 2 * len(losses) > 0:
                raise losses.pop()
            return answer

        monkeypatch.setattr(ray, "get", lose_three_answers)
        for number in (6, 4, 2):
            assert list(both.collectors.map([lambda pool, payload, number=number: number])) == [number]
        assert not losses
    assert len(set(pids)) == 2 and os.getpid() not in pids
    assert set(priorities) == {os.nice(0)}


@pytest.mark.parametrize("fault", ["die", pytest.param("native_hang", marks=pytest.mark.slow)])
def test_a_lost_worker_costs_only_time(tmp_path, fault):
    once = tmp_path / "once"
    run = train_tiny(
        toy("Faulty"), tmp_path / "run", "env.timeout=1", workers=1, env={"kwargs": {"fault": fault, "once": str(once)}}
    )
    assert once.exists()
    assert run.result.rounds == train_tiny(toy("Counting"), tmp_path / "undisturbed").result.rounds


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "the gearbox jammed"),
        pytest.param("die", "died 3 time", marks=pytest.mark.slow),
        ("hang", "no answer"),
    ],
)
def test_an_env_that_keeps_failing_ends_the_run(tmp_path, fault, message):
    with pytest.raises(dreamray.RunError, match=message):
        train_tiny(toy("Faulty"), tmp_path, f"env.kwargs.fault={fault}", "env.retries=1", "env.timeout=0.5", workers=1)


@pytest.mark.slow
def test_a_ray_that_the_script_started_is_used_and_left_running(tmp_path):
    (tmp_path / "plugin.py").write_text(
        f"import sys\nsys.path.append({str(TOYS.parent)!r})\nfrom toy_models import Gru"
    )
    script = f"""
import gymnasium as gym, ray, dreamray
from gymnasium.envs.classic_control import CartPoleEnv
from dreamray.platform.session import ray_session

class Mine(CartPoleEnv):
    pass

gym.register("OnlyHere-v0", entry_point="__main__:Mine")
with ray_session(cpus=1, address=None):
    dreamray.train("OnlyHere-v0", *{TINY}, out="run", workers=None)
    assert ray.is_initialized() and ray.get(ray.remote(lambda: 7).remote()) == 7
    found = dreamray.check(lambda mode: Mine(render_mode=mode), "env.kwargs.mode=rgb_array", "dynamics.kind=plugin:Gru")
    assert "a Ray worker builds and plays it" in str(found)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=120)


@pytest.mark.slow
def test_a_ray_named_by_address_is_joined_and_left_running(tmp_path, cartpole_run):
    with ray_session(cpus=1, address=None):
        address = ray.get_runtime_context().gcs_address
        process = start_cli("train", "cartpole", *TINY, "workers=1", f"ray_address={address}", "--out", tmp_path)
        error = process.communicate(timeout=120)[1]
        assert process.returncode == 0, error
        assert len(ray._private.state.jobs()) == 2
        assert ray.get(ray.remote(lambda: 7).remote(), timeout=60) == 7
    assert agent_bytes(tmp_path) == agent_bytes(cartpole_run)


@pytest.mark.slow
def test_a_scripts_own_ray_works_before_and_after_a_private_one(tmp_path):
    script = """
from unittest import mock
import ray
from dreamray.core.reaper import Reaper
from dreamray.platform.session import _shut_down, ray_session

def works():
    assert ray.get(ray.remote(lambda: 7).remote(), timeout=30) == 7

def own_ray():
    with mock.patch("ray._private.node.Node.start_api_server"):  # which would probe cloud metadata
        ray.init(address="local", num_cpus=1, include_dashboard=False, _temp_dir=reaper.folder)
    works()
    _shut_down(reaper)

reaper = Reaper("/tmp")
own_ray()
with ray_session(cpus=1, address=None):
    works()
own_ray()
reaper.close()
"""
    private = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a" * 64}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | private, check=True, timeout=90)
