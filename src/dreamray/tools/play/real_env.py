"""The real env in a process of its own, so that the dream outlives its crash or its hang."""

import asyncio
import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from dreamray.core.errors import RunError
from dreamray.core.protocols import State
from dreamray.core.spaces import EnvSpec
from dreamray.envs.config import EnvConfig
from dreamray.envs.functions import named
from dreamray.envs.making import EnvMaker
from dreamray.envs.pool import EnvPool
from dreamray.envs.real import RealWorld

_CLOSING_SECONDS = 3.0


class Answer(NamedTuple):
    arrays: dict[str, np.ndarray]
    reward: float = 0.0
    has_ended: bool = False
    is_stopped: bool = False

    @property
    def state(self) -> State:
        return {key: torch.from_numpy(values) for key, values in self.arrays.items()}


@dataclass
class RealEnv:
    config: EnvConfig
    spec: EnvSpec
    with_goals: bool
    _process: ProcessPoolExecutor | None = None
    _last: Future | None = None

    async def reset(self, seed: int) -> Answer:
        if self._last and not self._last.done():
            self._kill()
        return await self._ask(_Host.reset, seed)

    async def step(self, action: np.ndarray) -> Answer:
        return await self._ask(_Host.step, action)

    def close(self) -> None:
        if self._process:
            with contextlib.suppress(BrokenProcessPool, TimeoutError):
                self._process.submit(_on_the_host, _Host.close).result(_CLOSING_SECONDS)
        self._kill()

    async def _ask(self, method: Callable[..., Answer], argument: Any) -> Answer:
        arguments = self.config, self.spec, self.with_goals
        self._process = self._process or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _begin, arguments)
        try:
            self._last = self._process.submit(_on_the_host, method, argument)
            return await asyncio.wrap_future(self._last)
        except BrokenProcessPool as error:
            self._kill()
            raise RunError(f"{self.config.id} has crashed") from error

    def _kill(self) -> None:
        if self._process:
            self._process.kill_workers()
        self._process = self._last = None


class _Host:
    def __init__(self, config: EnvConfig, spec: EnvSpec, with_goals: bool) -> None:
        self._pool, self._spec, self._with_goals = EnvPool(EnvMaker.find(config)), spec, with_goals
        self._closing = contextlib.ExitStack()
        self._closing.enter_context(named(config.id))  # This closes a rig.
        self._closing.callback(self._pool.close)

    def reset(self, seed: int) -> Answer:
        self._world = RealWorld(self._pool, self._spec, with_goals=self._with_goals)
        self._state = self._pool.once(lambda: self._world.reset([seed]))
        return Answer(self._arrays())

    def step(self, action: np.ndarray) -> Answer:
        self._state, reward, p_end = self._pool.once(lambda: self._world.step(self._state, torch.from_numpy(action)))
        return Answer(self._arrays(), float(reward), bool(p_end), bool(self._world.stopped(self._state)))

    def close(self) -> None:
        self._closing.close()

    def _arrays(self) -> dict[str, np.ndarray]:
        return {key: values.numpy() for key, values in self._state.items()}


_hosts: list[_Host] = []


def _begin(*arguments: Any) -> None:
    """Ctrl-C is the server's to answer, and this process ends with it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    _hosts.append(_Host(*arguments))


def _end_with_the_server() -> None:
    if server := multiprocessing.parent_process():
        server.join()
    os._exit(1)


def _on_the_host(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(_hosts[0], *arguments)
