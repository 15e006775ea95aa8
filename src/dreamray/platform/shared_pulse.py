"""Bringing the pulse of actors' episodes to the driver, through Ray's key-value store."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

from ray.exceptions import RayError
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from dreamray.core.pulse import pulse
from dreamray.core.threads import repeating

_SECONDS = 1.0


@dataclass(frozen=True)
class SharedPulse:
    """Every call has a timeout, since one to a Ray that has died cannot be interrupted."""

    key: bytes = field(default_factory=lambda: f"dreamray-pulse-{uuid.uuid4().hex}".encode())

    @contextlib.contextmanager
    def sending(self) -> Iterator[None]:
        """In an actor, around a task. A short task sends nothing."""
        store, pulse.episode_steps, has_sent = internal_kv_get_gcs_client(), 0, False

        def send() -> None:
            nonlocal has_sent
            if pulse.episode_steps:
                has_sent = True
                with contextlib.suppress(RayError):
                    store.internal_kv_put(self.key, b"%d" % pulse.episode_steps, True, timeout=_SECONDS)

        with repeating(send, _SECONDS):
            yield
        if has_sent:
            with contextlib.suppress(RayError):
                store.internal_kv_del(self.key, False, timeout=_SECONDS)

    def receive(self) -> None:
        with contextlib.suppress(RayError):
            pulse.episode_steps = int(internal_kv_get_gcs_client().internal_kv_get(self.key, timeout=_SECONDS) or 0)
