"""`dreamray play`: a page on loopback, which only the holder of its address can drive."""

import contextlib
import os
import secrets
import socket
import sys
import threading
import webbrowser
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from aiohttp import web

from dreamray.agents.agent import Agent
from dreamray.agents.moments import beside_its_log, replaying_dream
from dreamray.core.errors import InputError, RunError
from dreamray.core.threads import torch_threads
from dreamray.envs.dream import Dream
from dreamray.envs.functions import named
from dreamray.envs.making import EnvMaker
from dreamray.envs.pool import EnvPool
from dreamray.tools.evaluation import choose_env
from dreamray.tools.play.controls import Controls
from dreamray.tools.play.game import Game
from dreamray.tools.play.painter import Painter
from dreamray.tools.play.real_env import RealEnv
from dreamray.tools.play.session import Session
from dreamray.tools.video import frames_a_second

_STATIC = Path(__file__).with_name("static")
_HOST = "127.0.0.1"
# A forwarded port may have another number, so only the name is checked.
_OWN_NAMES = (_HOST, "localhost")
_MOST_MESSAGE_BYTES = 10_000
_USUAL_PORT = 8642
_EASY_STEPS_A_SECOND = 5
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def serve(run: str | os.PathLike[str], port: int = 0, env: str | None = None, opens_browser: bool = False) -> None:
    """Until interrupted."""
    if not 0 <= port < 2**16:
        raise InputError(f"--port is {port}; give one from 1 to 65535")
    # Pygame would open a sound device to draw, and complain where there is none.
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    agent = Agent.load(run)
    listener = _listen(port)
    with listener, contextlib.ExitStack() as closing, torch_threads(1):
        table = _Table.lay(agent, Path(run).expanduser(), env, closing)
        secret = secrets.token_urlsafe(16)
        address = f"http://{_HOST}:{listener.getsockname()[1]}/{secret}/"
        print(f"the dream is at {address}\nCtrl-C stops it", file=sys.stderr, flush=True)
        if opens_browser and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        web.run_app(_application(table, secret), sock=listener, print=None, access_log=None, shutdown_timeout=0.2)


def _listen(port: int) -> socket.socket:
    """By default the port stays the same where it can, so that an old tab is told the way after a restart."""
    try:
        return socket.create_server((_HOST, port or _USUAL_PORT))
    except OSError as error:
        if not port:
            return socket.create_server((_HOST, 0))
        cause = os.strerror(error.errno or 0)
        raise InputError(f"cannot listen on port {port} ({cause}); give another --port") from error


@dataclass
class _Table:
    """One player at a time, since there is one real env. A new page takes over."""

    agent: Agent
    title: str
    real: RealEnv | None = None
    why_no_env: str | None = None
    paint: Callable[[np.ndarray], np.ndarray | None] = lambda obs: None
    speed: float = _EASY_STEPS_A_SECOND
    dream: Dream | None = None
    player: web.WebSocketResponse | None = None

    @classmethod
    def lay(cls, agent: Agent, run: Path, source: str | None, closing: contextlib.ExitStack) -> _Table:
        table, spec = cls(agent, agent.config.env.id or run.resolve().name), agent.config.spec
        if beside := beside_its_log(agent, run):
            table.dream = replaying_dream(beside)
        try:
            if agent.config.env.rig and source is None:
                raise InputError("the env is a rig, which this page drives only if it is named with --env")
            with named(source or ""):
                config = choose_env(agent, source, is_folder=run.is_dir())
                with contextlib.closing(EnvPool(EnvMaker.find(config))) as pool:
                    speed = frames_a_second(*pool.once(lambda: pool.envs(1))) / config.action_repeat
        except (InputError, RunError) as error:
            if source is not None:
                raise
            table.why_no_env = str(error)
            return table
        # A game of pixels is made to be played at its own pace. Other envs are over before one can react.
        table.speed = speed if spec.image_keys else min(speed, _EASY_STEPS_A_SECOND)
        table.real = closing.enter_context(contextlib.closing(RealEnv(config, spec, agent.follows_goals)))
        table.paint = closing.enter_context(contextlib.closing(Painter(config, spec)))
        return table

    async def seat(self, request: web.Request) -> web.WebSocketResponse:
        if request.headers.get("Origin") != f"http://{request.host}":
            raise web.HTTPForbidden(text="only the dream's own page may play it")
        connection = web.WebSocketResponse(max_msg_size=_MOST_MESSAGE_BYTES, compress=False, timeout=0.2)
        await connection.prepare(request)
        before, self.player = self.player, connection
        if before is not None:
            await before.close()
        spec = self.agent.config.spec
        game, controls = Game(self.agent, self.dream, self.paint), Controls(spec, self.agent.config.env)
        hello: dict[str, object] = {
            "title": self.title,
            "traces": game.traces,
            "actions": controls.names,
            "noEnv": self.why_no_env,
        }
        hello |= {"temperature": game.temperature, "speed": self.speed, "seesImages": bool(spec.image_keys)}
        await connection.send_json({"hello": hello | controls.describe()})
        await Session(connection, game, controls, self.real).run()
        return connection


def _application(table: _Table, secret: str) -> web.Application:
    @web.middleware
    async def validation(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        # Another site's name, pointed at this machine, would otherwise count as the page's own origin.
        if request.host.partition(":")[0] not in _OWN_NAMES:
            raise web.HTTPForbidden(text=f"open this page as {' or '.join(_OWN_NAMES)}")
        response = await handler(request)
        if not response.prepared:
            response.headers.update(_HEADERS)
        return response

    async def page(_: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / "index.html")

    async def lost(_: web.Request) -> web.Response:
        return web.Response(body=(_STATIC / "lost.html").read_bytes(), status=404, content_type="text/html")

    application = web.Application(middlewares=[validation])
    application.add_routes([web.get(f"/{secret}/", page), web.get(f"/{secret}/socket", table.seat)])
    application.router.add_static(f"/{secret}/static", _STATIC)
    application.router.add_get("/{anything:.*}", lost)
    return application
