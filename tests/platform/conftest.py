import contextlib
import os
from unittest import mock

import pytest
from ray.cluster_utils import Cluster

from dreamray.core.reaper import Reaper
from dreamray.platform.session import loopback_settings


@pytest.fixture(scope="module")
def _head(tmp_path_factory, request):
    home = tmp_path_factory.mktemp("home")
    # With this file, the dashboard does not ask the cloud metadata addresses where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with contextlib.closing(Reaper("/tmp")) as scratch, loopback_settings():
        private = {"HOME": str(home), "RAY_TMPDIR": scratch.folder, "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}
        with mock.patch.dict(os.environ, private):
            cluster = Cluster(initialize_head=True, head_node_args=request.module.HEAD)
            yield cluster
            cluster.shutdown()


@pytest.fixture
def cluster(_head):
    """A head as the module's `HEAD` describes it. The nodes that a test adds are removed after it."""
    yield _head
    for node in list(_head.worker_nodes):
        _head.remove_node(node)
