"""What a cluster can give: refusing what it never can, and saying so while it cannot yet."""

import time
from collections import Counter
from collections.abc import Callable, Mapping

import ray

from dreamray.core.devices import cuda_works
from dreamray.core.errors import InputError
from dreamray.platform import autoscaler

Say = Callable[[str], None]

_FIRST_NOTICE_SECONDS = 15.0
_SECONDS_BETWEEN_NOTICES = 30.0
# An autoscaler looks at the demand every five seconds.
_AUTOSCALER_SECONDS = 15.0
_NONE = autoscaler.Reach(0, 0)


def present() -> Mapping[str, float]:
    """The resources of the nodes that are up, or of the Tune trial that this process belongs to."""
    if group := ray.util.get_current_placement_group():
        return sum(map(Counter, group.bundle_specs), Counter())
    return Counter(ray.cluster_resources())


def possible(resource: str) -> float:
    """As `present`, with all that an autoscaler is known to be able to add."""
    return max(present()[resource], (_reach(resource) or _NONE).total)


def require(resource: str, amount: float, asked_by: str, fix: str, on_one_node: bool = False) -> None:
    """Under an autoscaler whose limits are unknown, nothing is refused."""
    if not amount or (reach := _reach(resource)) is None:
        return
    most, where = max(present()[resource], reach.total), "this Ray"
    if on_one_node and amount > 1:
        nodes = (node["Resources"].get(resource, 0) for node in ray.nodes() if node["Alive"])
        most, where = max(reach.on_one_node, *nodes), "one node"
    if amount > most:
        raise InputError(f"{asked_by} needs {amount:g} {resource}(s) and {where} has {most:g} at most; {fix}")


def may_have_gpus() -> bool:
    """An autoscaler whose limits are unknown is asked for a GPU, and shows by its next move whether it has any."""
    if possible("GPU") or _reach("GPU") is not None:
        return possible("GPU") > 0
    demand, give_up_at = ray.util.placement_group([{"GPU": 1}]), time.monotonic() + _AUTOSCALER_SECONDS
    try:
        while not (present()["GPU"] or autoscaler.is_adding_nodes()):
            if time.monotonic() > give_up_at:
                return False
            time.sleep(0.5)
        return True
    finally:
        ray.util.remove_placement_group(demand)


def has_usable_gpus(device: str, gpus: float, say: Say) -> bool:
    """Whether `device` means GPUs here. A node may declare a GPU that its torch cannot use, so one is asked."""
    if device == "cpu" or (device == "auto" and not may_have_gpus()):
        return False
    require("GPU", gpus, f"device={device} with gpus={gpus:g}", "lower gpus, or set device=cpu")
    answer = ray.remote(num_cpus=0, num_gpus=min(1, gpus))(cuda_works).remote()
    waiting = Waiting("a GPU", say)
    while not ray.wait([answer], timeout=1)[0]:
        waiting.go_on()
    if not ray.get(answer) and device == "cuda":
        raise InputError("torch cannot use the GPU that Ray gave it; install a CUDA build of torch, or set device=cpu")
    return bool(ray.get(answer))


def _reach(resource: str) -> autoscaler.Reach | None:
    return _NONE if ray.util.get_current_placement_group() else autoscaler.reach(resource)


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
