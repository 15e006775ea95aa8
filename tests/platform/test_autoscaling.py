"""Ray's real autoscaler, whose fake provider starts nodes on this machine."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import ray
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider

import dreamray
from dreamray.core.reaper import Reaper
from dreamray.platform import autoscaler, capacity
from dreamray.platform.session import loopback_settings, ray_session

from helpers import agent_bytes, train_tiny

NODE_TYPES = {
    "ray.head.default": {"resources": {"CPU": 0}, "max_workers": 0},
    "cpu": {"resources": {"CPU": 1}, "max_workers": 2},
    "gpu": {"resources": {"CPU": 0, "GPU": 1}, "max_workers": 1},
}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Ray's own `AutoscalingCluster` would end every Ray on the machine, so the head is started here."""
    home = tmp_path_factory.mktemp("home")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Ray's wheel lacks the defaults that the provider's own name would load.
    provider = {"type": "external", "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider"}
    provider |= {"gcs_address": f"127.0.0.1:{port}", "head_node_id": FAKE_HEAD_NODE_ID}
    provider |= {"use_node_id_as_ip": True, "disable_node_updaters": True, "disable_launch_config_check": True}
    types = {name: {"node_config": {}, "min_workers": 0, **own} for name, own in NODE_TYPES.items()}
    config = {"cluster_name": "fake", "max_workers": 3, "provider": provider | {"launch_multiple": True}, "auth": {}}
    config |= {"available_node_types": types, "head_node_type": "ray.head.default", "idle_timeout_minutes": 10}
    config |= {f"{name}_commands": [] for name in ("setup", "head_setup", "worker_setup", "initialization")}
    config |= {"head_start_ray_commands": [], "worker_start_ray_commands": [], "file_mounts": {}}
    config |= {"cluster_synced_files": []}
    (home / "fake.yaml").write_text(json.dumps(config))
    # With this file, the dashboard does not ask the cloud metadata addresses where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with contextlib.closing(Reaper("/tmp")) as scratch, loopback_settings():
        own = {"HOME": str(home), "RAY_TMPDIR": scratch.folder, "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}
        own |= {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        own |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], FAKE_HEAD_NODE_ID)
        words = ["start", "--head", "--block", f"--port={port}", "--num-cpus=0", "--include-dashboard=false"]
        words += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"]
        command = [Path(sys.executable).with_name("ray"), *words, f"--autoscaling-config={home / 'fake.yaml'}"]
        head = psutil.Popen(command, env=os.environ | own | {"PYTHONUNBUFFERED": "1"}, stdout=subprocess.PIPE)
        try:
            assert any(b"--block" in line for line in head.stdout)
            yield f"127.0.0.1:{port}"
        finally:
            scratch.watch([head, *head.children(recursive=True)])


def test_a_cluster_with_no_worker_grows_for_a_run_and_refuses_what_it_never_can(tmp_path, address, cartpole_run):
    with pytest.raises(dreamray.InputError, match=r"workers=3 needs 3 CPU\(s\) and this Ray has 2 at most"):
        train_tiny("cartpole", tmp_path, workers=3, ray_address=address)
    assert agent_bytes(train_tiny("cartpole", tmp_path, workers=2, ray_address=address)) == agent_bytes(cartpole_run)


def test_a_gpu_that_can_be_added_counts_even_if_the_autoscaler_is_out_of_sight(address, monkeypatch):
    with ray_session(0, address):
        assert capacity.possible("GPU") == 1 and not ray.cluster_resources().get("GPU")
        monkeypatch.setattr(autoscaler, "_monitor_options", lambda: None)
        capacity.require("CPU", 1000, "a large run", "ask for less")
        assert not capacity.possible("GPU") and capacity.may_have_gpus()
