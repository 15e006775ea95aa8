"""A sweep whose storage is a real S3 server on loopback."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess

import psutil
import pytest
from pyarrow import fs

from dreamray.data.storage import Storage

from helpers import TINY, agent_bytes, start_cli, train_tiny, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's weed on PATH")]
KEY = "for-this-test"


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    for name, value in {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": KEY, "EC2_METADATA_DISABLED": "true"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    with contextlib.ExitStack() as held:
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    options = [f"-{name}={port}" for name, port in ports.items()]
    options += ["-ip=127.0.0.1", "-s3", "-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
    server = psutil.Popen(["weed", "server", f"-dir={tmp_path}", *options], cwd=tmp_path, stderr=subprocess.DEVNULL)
    query = f"?endpoint_override=127.0.0.1:{ports['s3.port']}&scheme=http&region=us-east-1"

    def is_up():
        with contextlib.suppress(OSError):
            fs.FileSystem.from_uri(f"s3://bucket{query}&allow_bucket_creation=true")[0].create_dir("bucket/first")
            return True

    try:
        wait_until(is_up)
        yield f"s3://bucket/sweep{query}"
    finally:
        server.kill()
        server.wait()


def test_a_sweep_resumes_from_its_bucket_to_the_agents_of_separate_runs(tmp_path, bucket):
    (tmp_path / "heat.toml").write_text("source = 'cartpole'\n[grid]\ndream.temperature = [0.5, 2]")
    settings, storage = ["rounds=3", "controller.generations=40"], Storage.at(bucket)
    words = ["sweep", tmp_path / "heat.toml", *TINY, *settings, "--out", bucket]
    process = start_cli(*words)
    wait_until(lambda: process.poll() is not None or storage.exists("trials/0000.json"), seconds=150)
    os.killpg(process.pid, signal.SIGKILL)
    assert not storage.exists("results.json"), process.communicate()
    process.communicate()
    table, errors = (process := start_cli(*words)).communicate(timeout=200)
    assert process.returncode == 0 and "resuming" in errors and "trial 0000 round 1" not in errors, errors
    assert "s3://bucket/sweep/best.toml" in table and storage.exists("best.toml")
    assert [row["trials"].popitem()[1] for row in json.loads(storage.read("results.json"))] == ["finished"] * 2
    alone = train_tiny("cartpole", tmp_path / "alone", *settings, "dream.temperature=0.5")
    assert storage.read("trials/0000/agent.safetensors") == agent_bytes(alone)
