"""Threads: torch's count, which float sums depend on, and one that keeps watch."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    # Setting the count, even to what it is, empties oneDNN's cache of kernels.
    if (before := torch.get_num_threads()) == count:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def repeating(call: Callable[[], object], seconds: float) -> Iterator[None]:
    """Calls in another thread, every so many seconds."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            call()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
