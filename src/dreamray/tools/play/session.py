"""One page's connection: what it sends, and the clock that steps its game."""

import asyncio
import contextlib
import time
from typing import Annotated, Any

import pydantic_core
from aiohttp import WSMsgType, web
from pydantic import Field, ValidationError

from dreamray.core.errors import InputError, RunError
from dreamray.core.settings import Settings
from dreamray.tools.play.controls import Controls
from dreamray.tools.play.game import Game

_SECONDS_BETWEEN_EPISODES = 1.2


class Wishes(Settings):
    """The page sends all of them whenever one changes."""

    held: frozenset[str] = frozenset()
    sliders: dict[int, Annotated[float, Field(ge=-1, le=1)]] = Field(default_factory=dict)
    temperature: float | None = Field(None, ge=0, le=100)
    agent: bool = False
    beside: bool = False
    paused: bool = True
    resets: int = 0


class Session:
    def __init__(self, socket: web.WebSocketResponse, game: Game, controls: Controls, seconds_a_step: float) -> None:
        self._socket, self._game, self._controls, self._interval = socket, game, controls, seconds_a_step
        self._wishes, self._changed = Wishes(), asyncio.Event()
        self._tapped = frozenset[str]()  # since the last step, so that a tap shorter than one still counts

    async def run(self) -> None:
        with contextlib.suppress(ValidationError):
            playing = asyncio.create_task(self._play_until_closed())
            try:
                await self._listen()
            finally:
                playing.cancel()

    async def _listen(self) -> None:
        async for message in self._socket:
            if message.type == WSMsgType.TEXT:
                self._wishes = Wishes.model_validate_json(message.data)
                self._tapped |= self._wishes.held
                self._changed.set()

    async def _play_until_closed(self) -> None:
        with contextlib.suppress(ConnectionError):
            await self._play()

    async def _play(self) -> None:
        game, shown, due = self._game, Wishes(), 0.0
        await self._send()
        while True:
            if shown.paused or self._changed.is_set():
                await self._changed.wait()
            else:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), max(0.001, due - time.monotonic()))
            self._changed.clear()
            before, shown, now = shown, self._wishes, time.monotonic()
            if shown.temperature is not None:
                game.temperature = shown.temperature
            # A new key takes the next step early. That step is not taken again, so the pace holds.
            is_due = now >= due - self._interval * (shown.held != before.held and not game.is_over)
            try:
                if (shown.resets, shown.beside) != (before.resets, before.beside) or (game.is_over and is_due):
                    game.reset(shown.beside)
                    due = time.monotonic() + self._interval
                    await self._send()
                elif is_due and not shown.paused:
                    action = game.step(
                        None if shown.agent else self._controls.action(shown.held or self._tapped, shown.sliders)
                    )
                    self._tapped = frozenset()
                    due = (due if due > now - self._interval else now) + self._interval
                    due += _SECONDS_BETWEEN_EPISODES * game.is_over
                    await self._send(action=self._controls.show(action))
            except (InputError, RunError) as error:
                game.reset(beside=False)
                await self._send(problem=str(error))

    async def _send(self, **more: Any) -> None:
        await self._socket.send_str(pydantic_core.to_json(self._game.view() | more, inf_nan_mode="null").decode())
