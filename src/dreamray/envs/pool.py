"""Long-lived copies of an env, rebuilt after one has failed."""

import contextlib
import traceback
from collections.abc import Callable

import gymnasium as gym

from dreamray.core.errors import EnvError, InputError, describe
from dreamray.envs.deadline import Deadline, Hung
from dreamray.envs.making import EnvMaker

# Making and resetting may load a simulator.
_SLOW_CALL_FACTOR = 4


class _EnvFailure(Exception):
    """Wraps what an env raised, to tell it from our own errors."""


class EnvPool:
    def __init__(self, maker: EnvMaker, disposable: bool = False) -> None:
        self.config = maker.config
        self._maker = maker
        self._envs: list[gym.Env] = []
        self._deadline = Deadline(disposable)

    def retrying[Result](self, play: Callable[[], Result]) -> Result:
        """Run `play`, again with new envs if one fails. It must be seeded, so that a retry gives the same."""
        return self._attempt(play, self.config.retries + 1)

    def once[Result](self, play: Callable[[], Result]) -> Result:
        """For a call that depends on those before it."""
        return self._attempt(play, 1)

    def _attempt[Result](self, play: Callable[[], Result], attempts: int) -> Result:
        for _ in range(attempts):
            try:
                with self._deadline.watching():
                    return play()
            except (_EnvFailure, Hung) as failure:
                cause = failure.__cause__ or failure
                self.close()
        frames = [f for f in traceback.extract_tb(cause.__traceback__) if not f.filename.endswith("deadline.py")]
        how_often = f" {attempts} times in a row" * (attempts > 1)
        raise EnvError(
            f"{self.config.id} failed{how_often}: {describe(cause)} (at {frames[-1].filename}:{frames[-1].lineno})"
        ) from cause

    def envs(self, count: int) -> list[gym.Env]:
        assert count == 1 or not self.config.rig
        while len(self._envs) < count:
            self._envs.append(self.call(self._maker, slow=True))
        return self._envs[:count]

    def call[Result](self, function: Callable[..., Result], *args: object, slow: bool = False) -> Result:
        """Run an env's own code, under the deadline."""
        self._deadline.allow(self.config.timeout * (_SLOW_CALL_FACTOR if slow else 1))
        try:
            return function(*args)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise _EnvFailure from error
        finally:
            self._deadline.is_waiting = False

    def close(self) -> None:
        with self._deadline.watching():
            while self._envs:
                # An env that has failed may fail to close; the first error is the one to report.
                with contextlib.suppress(_EnvFailure, Hung):
                    self.call(self._envs.pop().close)
