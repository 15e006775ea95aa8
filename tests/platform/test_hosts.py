"""Separate hosts: network namespaces on a bridge, each with its own Ray node and files. They end with the test."""

import subprocess
import sys
from pathlib import Path

import pytest

from helpers import NAMESPACES, agent_bytes, has_namespaces, train_tiny, witnessed, write_own_env

SETTINGS = ["controller.kind=cma", "controller.generations=60", "collect.steps=400"]
# /mnt is the test's folder, by a path short enough for Ray's sockets.
SCRIPT = r"""
set -eux
ip link set lo up
mount --bind "$PWD" /mnt
mount -t tmpfs none /run
ip link add lan type bridge
ip address add 192.0.2.1/24 dev lan
ip link set lan up
echo 'provider: {type: local}' >/mnt/ray_bootstrap_config.yaml
ray start --head --node-ip-address=192.0.2.1 --num-cpus=1 --include-dashboard=false --disable-usage-stats
for n in 2 3; do
  ip netns add host$n
  ip link add cable$n type veth peer name eth0 netns host$n
  ip link set cable$n master lan up
  ip netns exec host$n sh -ec "
    ip link set lo up && ip address add 192.0.2.$n/24 dev eth0 && ip link set eth0 up
    mount -t tmpfs none /mnt/job && mount -t tmpfs none /mnt/ray && cd /
    ray start --address=192.0.2.1:6379 --node-ip-address=192.0.2.$n --num-cpus=1"
done
cd /mnt/job
python -c "$DRIVER"
"""
DRIVER = f"""
import subprocess, ray
from dreamray.training.logger import Logger
from helpers import train_tiny

faults = {{1: "kill -9 $(ip netns pids host2)", 2: "ip link set cable3 down"}}
scalars = Logger.scalars

def scalars_then_fail(logger, stage, round_number, *rest):
    scalars(logger, stage, round_number, *rest)
    if stage == "controller" and round_number in faults:
        subprocess.run(faults.pop(round_number), shell=True, check=True)

Logger.scalars = scalars_then_fail
ray.init("192.0.2.1:6379", _node_ip_address="192.0.2.1")
env = {{"kwargs": {{"log": "/mnt/log", "company": 3}}}}
train_tiny("envs/robot.py:make", "/mnt/run", *{SETTINGS}, workers=None, env=env)
assert not faults and [node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]] == ["192.0.2.1"]
"""


@pytest.mark.slow
@pytest.mark.skipif(not has_namespaces(), reason="needs root with namespaces, and ip")
def test_a_killed_host_and_a_cut_link_cost_only_time(tmp_path, monkeypatch):
    monkeypatch.chdir(write_own_env(tmp_path / "job"))
    (tmp_path / "ray").mkdir()
    env = {"PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/mnt", "DRIVER": DRIVER}
    env |= {"PYTHONPATH": ":".join(sys.path), "RAY_TMPDIR": "/mnt/ray", "RAY_AUTH_MODE": "token"}
    env |= {"RAY_AUTH_TOKEN": "a" * 64, "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}
    # Ray would take a minute to give a silent node up.
    env |= {"RAY_health_check_period_ms": "500", "RAY_health_check_timeout_ms": "3000"}
    with (tmp_path / "output.txt").open("w") as output:
        command = [*NAMESPACES, "bash", "-c", SCRIPT]
        done = subprocess.run(command, cwd=tmp_path, env=env, timeout=400, stdout=output, stderr=output)
    assert done.returncode == 0, (tmp_path / "output.txt").read_text()[-6000:]
    assert len({seen["node"] for seen in witnessed(tmp_path / "log")} - {None}) == 3
    undisturbed = train_tiny("envs/robot.py:make", tmp_path / "undisturbed", *SETTINGS)
    assert weights(tmp_path / "run") == weights(undisturbed)


def weights(run):
    """Without the header, which names the env's file."""
    content = agent_bytes(run)
    return content[8 + int.from_bytes(content[:8], "little") :]
