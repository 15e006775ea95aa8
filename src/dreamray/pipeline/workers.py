"""Choosing where tasks run."""

import os

from dreamray.envs.config import EnvConfig
from dreamray.envs.making import EnvMaker
from dreamray.training.workers import InProcessWorkers, Workers


def open_workers(env: EnvConfig, count: int | None, ray_address: str | None = None) -> Workers:
    """`count` Ray actors, one a core if None, or this process if 0. The caller closes them."""
    maker = EnvMaker.find(env)
    if count == 0:
        return InProcessWorkers(maker)
    from dreamray.platform.ray_workers import RayWorkers

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return RayWorkers(maker, count or cores, ray_address)
