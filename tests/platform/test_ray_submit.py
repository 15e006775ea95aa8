"""The real cluster launcher, through an sshd that lives in namespaces of its own and ends with them."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from helpers import NAMESPACES, TINY, has_namespaces, witnessed, write_own_env

ROOT = Path(__file__).parents[2]

# /mnt is the test's folder, by a path short enough for Ray's sockets.
SCRIPT = r"""
set -eux
ip link set lo up
mount --bind "$PWD" /mnt
mount -t tmpfs none /run
mkdir /run/sshd
echo 'root:x:0:0::/mnt/head:/bin/bash' >/mnt/passwd
grep -v ^root: /etc/passwd >>/mnt/passwd
mount --bind /mnt/passwd /etc/passwd
ssh-keygen -q -t ed25519 -N '' -f /mnt/key
/usr/sbin/sshd -f /dev/null -h /mnt/key -o ListenAddress=127.0.0.1 -o AuthorizedKeysFile=/mnt/key.pub \
    -o StrictModes=no -o UsePAM=yes -o PasswordAuthentication=no -o PidFile=none

cd /mnt/job
export HOME=/mnt/laptop TMPDIR=/mnt/laptop
ray up --yes --disable-usage-stats /mnt/cluster.yaml

# A second node, which sees neither the head's copy of the job nor the original.
(cd / && HOME=/mnt/head TMPDIR=/mnt/ray unshare --mount sh -c '
    mount -t tmpfs none /mnt/head/job && mount -t tmpfs none /mnt/job &&
    RAY_AUTH_MODE=token ray start --address=127.0.0.1:6379 --num-cpus=1')

submit() { ray submit /mnt/cluster.yaml "$SUBMIT" -- "$@"; }
submit envs/robot.py:make $TINY workers=1 "'env.kwargs.log=/mnt/two \"words\"'"
ray rsync-down /mnt/cluster.yaml '~/job/runs/' runs/
if submit sweep.toml $TINY >/mnt/refusal.txt 2>&1; then exit 1; fi
submit sweep.toml $TINY rounds=1 --out /mnt/shared
"""


def can_run():
    return all(map(shutil.which, ["/usr/sbin/sshd", "ssh", "rsync"])) and has_namespaces()


@pytest.mark.skipif(not can_run(), reason="needs root with namespaces, sshd, rsync and ip")
def test_ray_submit_runs_and_sweeps_on_a_node_that_shares_no_disk(tmp_path):
    job = write_own_env(tmp_path / "job")
    (job / "sweep.toml").write_text("source = 'envs/robot.py:make'\n[grid]\ndream.temperature = [1, 2]")
    for folder in ("head", "laptop", "ray"):
        (tmp_path / folder).mkdir()
    path = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
    quiet = {"PATH": path, "RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}
    exports = [f"export {name}={shlex.quote(value)}\n" for name, value in (quiet | {"RAY_TMPDIR": "/mnt/ray"}).items()]
    (tmp_path / "head" / ".bashrc").write_text("".join(exports))

    config = yaml.safe_load((ROOT / "experiments" / "clusters" / "own-machines.yaml").read_text())
    config["provider"] |= {"head_ip": "127.0.0.1", "worker_ips": []}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": "/mnt/key"}
    # dreamray is installed already, and the first start command would end Rays that are not this test's.
    config |= {"setup_commands": [], "file_mounts": {"~/job": config["file_mounts"]["~/job"]}}
    config["head_start_ray_commands"] = [config["head_start_ray_commands"][-1] + " --num-cpus=0"]
    config["worker_start_ray_commands"] = config["worker_start_ray_commands"][-1:]
    assert "stop" not in str(config)
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(config))

    words = {"TINY": " ".join(word for word in TINY if "[" not in word), "SUBMIT": str(ROOT / "experiments/submit.py")}
    with (tmp_path / "output.txt").open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        done = subprocess.run(
            [*NAMESPACES, "bash", "-c", SCRIPT], cwd=tmp_path, env=quiet | words, timeout=400, **streams
        )
    assert done.returncode == 0, (tmp_path / "output.txt").read_text()[-6000:]

    assert json.loads((job / "runs" / "make" / "result.json").read_text())["episodes"] == 4
    assert {seen["folder"].startswith("/mnt/head") for seen in witnessed(tmp_path / 'two "words"') if seen["node"]} == {
        False
    }
    assert "1 of 2 nodes" in (tmp_path / "refusal.txt").read_text()
    assert (tmp_path / "shared" / "best.toml").exists()
