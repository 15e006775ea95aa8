"""Turning an env that hangs into one that raises."""

import faulthandler
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from dreamray.core.signals import is_main_thread

_GRACE_SECONDS = 5.0


class Hung(BaseException):
    """Not an Exception, so that an env's own retry loop does not swallow it."""


class Deadline:
    """Raises `Hung` inside the code that overruns it.

    Native code that never returns to Python cannot be interrupted. A `disposable` process, one that gets
    restarted, then prints its stack and exits.
    """

    def __init__(self, disposable: bool = False) -> None:
        self._disposable = disposable
        self._armed = False
        self.is_waiting = False  # for the env, and not for our own work between its steps
        self._seconds = 0.0
        self._last_restart = 0.0

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._armed = is_main_thread()
        if self._armed:
            callers_timer = signal.setitimer(signal.ITIMER_REAL, 0)
            callers_handler = signal.signal(signal.SIGALRM, self._expire)
        try:
            yield
        finally:
            if self._armed:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.signal(signal.SIGALRM, callers_handler or signal.SIG_DFL)
                signal.setitimer(signal.ITIMER_REAL, *callers_timer)
            if self._disposable:
                faulthandler.cancel_dump_traceback_later()
            self._armed, self._seconds = False, 0.0

    def allow(self, seconds: float) -> None:
        """Restart the clock. Cheap enough to call before every step."""
        self.is_waiting = True
        now, slack = time.monotonic(), seconds / 20
        if seconds == self._seconds and now - self._last_restart < slack:
            return
        self._seconds, self._last_restart = seconds, now
        if self._armed:
            signal.setitimer(signal.ITIMER_REAL, seconds + slack)
        if self._disposable and sys.__stderr__:
            faulthandler.dump_traceback_later(seconds + slack + _GRACE_SECONDS, exit=True, file=sys.__stderr__)

    def _expire(self, signal_number: int, frame: FrameType | None) -> None:
        if self.is_waiting:
            raise Hung(f"no answer in {self._seconds:g} s (see env.timeout)")
        if self._disposable:
            faulthandler.cancel_dump_traceback_later()
