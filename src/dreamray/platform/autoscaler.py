"""What a cluster's autoscaler may add. Ray does not publish its limits, so they are read from its own config."""

import json
import math
from pathlib import Path
from typing import NamedTuple

import psutil
import ray
import yaml
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.core.generated.autoscaler_pb2 import AutoscalingState, GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental.internal_kv import internal_kv_get_gcs_client

_SECONDS = 10


class Reach(NamedTuple):
    """Of one resource, when the cluster has grown as far as it may."""

    total: float
    on_one_node: float


def reach(resource: str) -> Reach | None:
    """None if an autoscaler runs out of sight, as KubeRay's does. With no autoscaler, both numbers are 0."""
    if (options := _monitor_options()) is None:
        return None if _has_reported() else Reach(0, 0)
    if "--autoscaling-config" not in options:
        return Reach(0, 0)
    config = yaml.safe_load(Path(options["--autoscaling-config"]).expanduser().read_bytes())
    types, room = config.get("available_node_types", {}), config.get("max_workers", math.inf)

    def amount(node_type: dict) -> float:
        # Every node has CPUs, though a list of machines does not say how many.
        return (node_type.get("resources") or {}).get(resource, math.inf if resource == "CPU" else 0)

    total = largest = amount(types.get(config.get("head_node_type"), {}))
    for node_type in sorted(types.values(), key=amount, reverse=True):
        if count := min(room, node_type.get("max_workers", room)):
            added = amount(node_type) and count * amount(node_type)
            total, largest, room = total + added, max(largest, amount(node_type)), room - count if count < room else 0
    return Reach(total, largest)


def is_adding_nodes() -> bool:
    state = _state()
    return bool(state.pending_instances or state.pending_instance_requests)


def _monitor_options() -> dict[str, str] | None:
    """Of this cluster's monitor process, which holds the autoscaler, if it runs on this machine."""
    session = ray.get_runtime_context().get_session_name()
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if any(word.endswith("/monitor.py") and "autoscaler" in word for word in words):
            options = dict(word.partition("=")[::2] for word in words)
            if session in options.get("--logs-dir", ""):
                return options
    return None


def _has_reported() -> bool:
    """Ray's first autoscaler and its second each have a place of their own for that."""
    status = internal_kv_get_gcs_client().internal_kv_get(DEBUG_AUTOSCALING_STATUS.encode(), timeout=_SECONDS)
    return "autoscaler_report" in json.loads(status or "{}") or _state().autoscaler_state_version > 0


def _state() -> AutoscalingState:
    reply = internal_kv_get_gcs_client().get_cluster_status(timeout_s=_SECONDS)
    return GetClusterStatusReply.FromString(reply).autoscaling_state
