"""What a cluster can give: refusing what it never can, and saying so while it cannot yet."""

import time
from collections import Counter
from collections.abc import Callable, Mapping

import ray
import torch
from ray._private.state import state

from dreamray.core.errors import InputError

Say = Callable[[str], None]

_FIRST_NOTICE_SECONDS = 15.0
_SECONDS_BETWEEN_NOTICES = 30.0


def present() -> Mapping[str, float]:
    """The resources of the nodes that are up, or of the Tune trial that this process belongs to."""
    if group := ray.util.get_current_placement_group():
        return sum(map(Counter, group.bundle_specs), Counter())
    return Counter(ray.cluster_resources())


def possible(resource: str) -> float:
    """As `present`, with all that an autoscaler may add."""
    largest = None if ray.util.get_current_placement_group() else state.get_max_resources_from_cluster_config()
    return max(present()[resource], (largest or {}).get(resource, 0))


def require(resource: str, amount: float, asked_by: str, fix: str, on_one_node: bool = False) -> None:
    most, where = possible(resource), "this Ray"
    if on_one_node and amount > 1 and most == present()[resource]:  # no node can be added
        most, where = max(node["Resources"].get(resource, 0) for node in ray.nodes() if node["Alive"]), "one node"
    if amount > most:
        raise InputError(f"{asked_by} needs {amount:g} {resource}(s) and {where} has {most:g} at most; {fix}")


def has_usable_gpus(device: str, gpus: float, say: Say) -> bool:
    """Whether `device` means GPUs here. A node may declare a GPU that its torch cannot use, so one is asked."""
    if device == "cpu" or (device == "auto" and not possible("GPU")):
        return False
    require("GPU", gpus, f"device={device} with gpus={gpus:g}", "lower gpus, or set device=cpu")
    answer = ray.remote(num_cpus=0, num_gpus=min(1, gpus))(_sees_cuda).remote()
    waiting = Waiting("a GPU", say)
    while not ray.wait([answer], timeout=1)[0]:
        waiting.go_on()
    if not ray.get(answer) and device == "cuda":
        raise InputError("torch cannot use the GPU that Ray gave it; install a CUDA build of torch, or set device=cpu")
    return bool(ray.get(answer))


def _sees_cuda() -> bool:
    return torch.cuda.is_available()


class Waiting:
    """Call `go_on` often while waiting for resources."""

    def __init__(self, what: str, say: Say) -> None:
        self._what, self._say = what, say
        self.restart()

    def restart(self) -> None:
        self._began = time.monotonic()
        self._notice_due = self._began + _FIRST_NOTICE_SECONDS

    def go_on(self) -> None:
        if (now := time.monotonic()) >= self._notice_due:
            free, total = Counter(ray.available_resources()), Counter(ray.cluster_resources())
            counts = " and ".join(f"{free[name]:g} of {total[name]:g} {name}s" for name in ("CPU", "GPU"))
            self._say(f"waiting for {self._what} for {now - self._began:.0f} s now; Ray has {counts} free")
            self._notice_due = now + _SECONDS_BETWEEN_NOTICES
