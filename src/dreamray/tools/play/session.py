"""One page's connection: what it sends, and the clock that steps its game."""

import asyncio
import contextlib
import itertools
import math
import time
from typing import Annotated, Any

import pydantic_core
from aiohttp import WSMsgType, web
from pydantic import Field, ValidationError

from dreamray.core.errors import InputError, RunError
from dreamray.core.settings import Settings
from dreamray.tools.play.controls import Controls
from dreamray.tools.play.game import Game
from dreamray.tools.play.real_env import Answer, RealEnv

_SECONDS_BETWEEN_EPISODES = 1.2
# The dream waits so long for the real env's reset before it goes on meanwhile, and for a step before it gives up.
_RESET_SECONDS, _STEP_SECONDS = 0.5, 3.0


class Wishes(Settings):
    """The page sends all of them whenever one changes. The last two count presses."""

    held: frozenset[str] = frozenset()
    sliders: dict[int, Annotated[float, Field(ge=-1, le=1)]] = Field(default_factory=dict)
    temperature: float | None = Field(None, ge=0, le=100)
    speed: float = Field(1, ge=0.01, le=10_000)
    agent: bool = False
    beside: bool = False
    sees_real: bool = False
    paused: bool = True
    resets: int = 0
    steps: int = 0


class Session:
    def __init__(self, socket: web.WebSocketResponse, game: Game, controls: Controls, real: RealEnv | None) -> None:
        self._socket, self._game, self._controls, self._real = socket, game, controls, real
        self._wishes, self._changed, self._seeds = Wishes(), asyncio.Event(), itertools.count(1)
        self._tapped = frozenset[str]()  # since the last step, so that a tap shorter than one still counts
        self._presses: list[Wishes] = []  # Each asks for one step, with the keys that were down at that time.
        self._opening: asyncio.Task[Answer] | None = None  # the real env's reset, while it is under way
        self._seed, self._due = 0, 0.0

    async def run(self) -> None:
        with contextlib.suppress(ValidationError):
            playing = asyncio.create_task(self._play_until_closed())
            try:
                await self._listen()
            finally:
                playing.cancel()
                self._give_up_opening()

    async def _listen(self) -> None:
        async for message in self._socket:
            if message.type == WSMsgType.TEXT:
                before, self._wishes = self._wishes, Wishes.model_validate_json(message.data)
                if self._wishes.steps > before.steps:
                    self._presses.append(self._wishes)
                else:
                    self._tapped |= self._wishes.held
                self._changed.set()

    async def _play_until_closed(self) -> None:
        shown = Wishes()
        try:
            await self._send()
            while True:
                with contextlib.suppress(TimeoutError):
                    wait = None if shown.paused else max(0.001, self._due - time.monotonic())
                    await asyncio.wait_for(self._changed.wait(), wait)
                self._changed.clear()
                before, shown = shown, self._wishes
                try:
                    await self._turn(before, shown)
                except (InputError, RunError) as error:
                    self._game.lose_real()
                    await self._send(problem=f"The real env is off, and the dream goes on: {error}.")
        except ConnectionError:
            pass
        finally:
            # The page must not go on claiming to play.
            await self._socket.close()

    async def _turn(self, before: Wishes, wishes: Wishes) -> None:
        game, now, interval = self._game, time.monotonic(), 1 / wishes.speed
        game.sees_real = wishes.sees_real
        if wishes.temperature is not None:
            game.temperature = wishes.temperature
        if wishes.speed > before.speed:
            self._due = min(self._due, now + interval)
        # A new key takes the next step early. That step is not taken again, so the pace holds.
        is_due = not wishes.paused and now >= self._due - interval * (wishes.held != before.held and not game.is_over)
        steps, self._presses = self._presses[: math.ceil(wishes.speed)] or [wishes] * is_due, []
        is_opened = self._opening and self._opening.done()
        if wishes.resets != before.resets or wishes.beside > before.beside or is_opened or (game.is_over and steps):
            await self._reset(wishes.beside)
            self._due = time.monotonic() + interval
            return
        if wishes.beside < before.beside:
            self._give_up_opening()
            game.lose_real()
            await self._send()
        for step in steps:
            self._due = (self._due if now - interval < self._due and is_due else now) + interval
            await self._step(step)
            if game.is_over:
                self._due += _SECONDS_BETWEEN_EPISODES
                break

    async def _reset(self, beside: bool) -> None:
        if not self._opening:
            self._seed = next(self._seeds)
            if beside and self._real:
                self._opening = asyncio.create_task(self._real.reset(self._seed))
                await asyncio.wait([self._opening], timeout=_RESET_SECONDS)
        opening, answer = self._opening, None
        if opening and opening.done():
            self._opening, answer = None, opening.result()
        elif opening:
            opening.add_done_callback(lambda _: self._changed.set())
        self._game.reset(self._seed, answer)
        await self._send()

    async def _step(self, wishes: Wishes) -> None:
        held, self._tapped = wishes.held or self._tapped, frozenset()
        action = self._game.step(None if wishes.agent else self._controls.action(held, wishes.sliders))
        if self._real and self._game.real_goes_on:
            try:
                self._game.follow(action, await asyncio.wait_for(self._real.step(action.numpy()), _STEP_SECONDS))
            except TimeoutError as error:
                raise RunError(f"it gave no answer to a step in {_STEP_SECONDS:g} s") from error
        await self._send(action=self._controls.show(action))

    def _give_up_opening(self) -> None:
        if self._opening:
            self._opening.cancel()
        self._opening = None

    async def _send(self, **more: Any) -> None:
        frame = self._game.view() | {"awaitsReal": self._opening is not None} | more
        await self._socket.send_str(pydantic_core.to_json(frame, inf_nan_mode="null").decode())
