"""Getting a Ray: a private one that ends with the run, or the one that the user named or started."""

import contextlib
import logging
import os
import secrets
import signal
from collections.abc import Iterator
from typing import Any
from unittest import mock

import psutil
import ray
import torch
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from dreamray.core.errors import InputError, describe
from dreamray.core.ray_jobs import is_ray_job
from dreamray.core.reaper import Reaper
from dreamray.core.signals import interrupted_by_sigterm, is_main_thread
from dreamray.core.threads import repeating
from dreamray.platform.watchdog import failing_with

_OBJECT_STORE_BYTES = 2**30
_WATCH_SECONDS = 0.05
# Ray's socket paths must fit 107 bytes, which a long TMPDIR would break.
_SHORT_TEMP_FOLDER = "/tmp"


@contextlib.contextmanager
def ray_session(cpus: int, address: str | None) -> Iterator[bool]:
    """Gives whether this is a private Ray, which has one node."""
    if ray.is_initialized():
        yield False
        return
    address = address or ("auto" if is_ray_job() else None)
    with interrupted_by_sigterm(), _joined(address) if address else _private(cpus):
        yield not address


def _init(**options: Any) -> None:
    """Ray would answer SIGTERM with a dump of its C++ stack, so the handler that was there is put back."""
    handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
    try:
        with mock.patch("ray._private.utils.set_sigterm_handler"):
            ray.init(logging_level=logging.ERROR, **options)
    finally:
        if is_main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextlib.contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        _init(address=address)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot join Ray at {address} ({describe(error)}); check ray_address") from error
    try:
        yield
    finally:
        ray.shutdown()  # only disconnects


@contextlib.contextmanager
def loopback_settings() -> Iterator[None]:
    """For a Ray that is started meanwhile."""
    environment = {
        # Despite its name, this keeps every listener on loopback, on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        # At Ray's default of 15, any other busy program starves the actors.
        "RAY_worker_niceness": "0",
        # A token of the run's own keeps other local users out, and Ray from writing one into the home folder.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, environment))
        # Ray keeps the first token it reads, and the calling script may start a Ray of its own before or after.
        AuthenticationTokenLoader.instance().reset_cache()
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)
        stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        # Under `uv run`, Ray would start workers in an empty copy of the project.
        stack.enter_context(mock.patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        yield


@contextlib.contextmanager
def _private(cpus: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        reaper = stack.enter_context(contextlib.closing(Reaper(_SHORT_TEMP_FOLDER, speaks=True)))
        stack.enter_context(loopback_settings())
        stack.callback(_shut_down, reaper)
        # The dashboard process asks the cloud metadata addresses where it runs, even when told not to start.
        with mock.patch("ray._private.node.Node.start_api_server"), _watching_the_start(reaper):
            _init(
                address="local",
                num_cpus=cpus,
                num_gpus=torch.cuda.device_count(),
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                _temp_dir=reaper.folder,
            )
        with failing_with(_vital_processes(reaper.folder), reaper):
            yield


@contextlib.contextmanager
def _watching_the_start(reaper: Reaper) -> Iterator[None]:
    """Tells the reaper of Ray's processes as they appear, since a kill may come before the start is over."""

    def watch() -> None:
        reaper.watch(_processes_in(reaper.folder))

    try:
        with repeating(watch, _WATCH_SECONDS):
            yield
    finally:
        watch()


def _vital_processes(folder: str) -> list[psutil.Process]:
    """The raylet ends a moment after one of its agents does."""
    vital = ("gcs_server", "raylet", "ray::DashboardAgent", "ray::RuntimeEnvAgent")
    return [process for process in _processes_in(folder) if process.name() in vital]


def _shut_down(reaper: Reaper) -> None:
    processes = _processes_in(reaper.folder)
    ray.shutdown()
    # Ray's agents outlive it by a minute.
    reaper.watch(processes)


def _processes_in(folder: str) -> set[psutil.Process]:
    """Our children that were started on Ray's folder, and all theirs."""
    found = set()
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if any(f"{folder}/session" in argument for argument in child.cmdline()):
                found |= {child, *child.children(recursive=True)}
    return found
