"""Ending a run with an error of our own when the private Ray dies."""

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator

import psutil

from dreamray.core.errors import INTERRUPTED, INTERRUPTED_CODE, RunError
from dreamray.core.reaper import Reaper
from dreamray.core.signals import is_main_thread, terminating
from dreamray.core.threads import repeating

_WATCH_SECONDS, _UNWINDING_SECONDS = 0.05, 10.0

# While this is set, a call to Ray would hang or end the process.
ray_is_dead = threading.Event()


class _RayDied(BaseException):
    """Not an Exception, so that nothing on its way takes it for a failure to retry."""


@contextlib.contextmanager
def failing_with(processes: Iterable[psutil.Process], reaper: Reaper) -> Iterator[None]:
    """Raises `RunError` as soon as one of these processes ends.

    Ray's native code may notice first, and end this process on the spot. The reaper then has the last word.
    """
    reaper.leave_word("dreamray: Ray died, or this process was killed or crashed; the same command resumes")
    if not is_main_thread():
        yield
        return
    names, message, give_up_at = {process: process.name().removeprefix("ray::") for process in processes}, "", math.inf

    def leave_word() -> None:
        reaper.leave_word(f"dreamray: {INTERRUPTED if terminating.is_set() else message}")

    def watch() -> None:
        nonlocal message, give_up_at
        if message:  # SIGTERM may be noticed after the deaths that it has caused.
            leave_word()
        if time.monotonic() > give_up_at:
            # The main thread is stuck in Ray, which would end the process in a minute.
            os._exit(INTERRUPTED_CODE if terminating.is_set() else 1)
        if not message and (dead := [name for process, name in names.items() if _has_ended(process)]):
            message = f"Ray's {dead[0]} process died, perhaps for want of memory; the same command resumes"
            give_up_at = time.monotonic() + _UNWINDING_SECONDS
            leave_word()
            ray_is_dead.set()
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)

    with contextlib.ExitStack() as stack:
        stack.callback(ray_is_dead.clear)
        stack.callback(signal.signal, signal.SIGUSR2, signal.signal(signal.SIGUSR2, _unwind))
        stack.enter_context(repeating(watch, _WATCH_SECONDS))
        try:
            yield
        except BaseException:
            if not message:
                raise
            # A scheduler signals all of a job's processes, so Ray's end may only be part of an interruption.
            raise (KeyboardInterrupt() if terminating.is_set() else RunError(message)) from None


def _unwind(*_: object) -> None:
    raise _RayDied


def _has_ended(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
