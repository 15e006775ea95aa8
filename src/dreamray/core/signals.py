"""Ending on SIGTERM, which Slurm and Kubernetes send, as on Ctrl-C."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

# Set from a SIGTERM until the command that it interrupted is over.
terminating = threading.Event()


def is_main_thread() -> bool:
    """Only that one can handle signals."""
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def interrupted_by_sigterm() -> Iterator[None]:
    """Unless the calling program has a handler of its own."""
    with contextlib.ExitStack() as stack:
        if is_main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _interrupt))
            stack.callback(terminating.clear)
        yield


def _interrupt(_: int, frame: FrameType | None) -> None:
    terminating.set()
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    (on_ctrl_c if callable(on_ctrl_c) else signal.default_int_handler)(signal.SIGINT, frame)
