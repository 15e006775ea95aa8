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
from dreamray.tools.play.session import Session
from dreamray.tools.video import frames_a_second

_STATIC = Path(__file__).with_name("static")
_HOST = "127.0.0.1"
# A forwarded port may have another number, so only the name is checked.
_OWN_NAMES = (_HOST, "localhost")
_MOST_MESSAGE_BYTES = 10_000
_STEPS_A_SECOND_WITH_NO_ENV = 10
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def serve(run: str | os.PathLike[str], port: int = 0, env: str | None = None, opens_browser: bool = False) -> None:
    """Until interrupted."""
    if not 0 <= port < 2**16:
        raise InputError(f"--port is {port}; give one from 1 to 65535")
    agent = Agent.load(run)
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise InputError(
            f"cannot listen on port {port} ({os.strerror(error.errno or 0)}); give another --port"
        ) from error
    with listener, contextlib.ExitStack() as closing, torch_threads(1):
        table = _Table.lay(agent, Path(run).expanduser(), env, closing)
        secret = secrets.token_urlsafe(16)
        address = f"http://{_HOST}:{listener.getsockname()[1]}/{secret}/"
        print(f"the dream is at {address}\nCtrl-C stops it", file=sys.stderr, flush=True)
        if opens_browser and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        web.run_app(_application(table, secret), sock=listener, print=None, access_log=None, shutdown_timeout=0.2)


@dataclass
class _Table:
    """One player at a time, since there is one real env. A new page takes over."""

    agent: Agent
    title: str
    pool: EnvPool | None = None
    why_no_env: str | None = None
    steps_a_second: float = _STEPS_A_SECOND_WITH_NO_ENV
    dream: Dream | None = None
    player: web.WebSocketResponse | None = None

    @classmethod
    def lay(cls, agent: Agent, run: Path, source: str | None, closing: contextlib.ExitStack) -> _Table:
        table = cls(agent, agent.config.env.id or run.resolve().name)
        if beside := beside_its_log(agent, run):
            table.dream = replaying_dream(beside)
        closing.enter_context(named(source or ""))
        try:
            if agent.config.env.rig and source is None:
                raise InputError("the env is a rig, which this page drives only if it is named with --env")
            config = choose_env(agent, source, is_folder=run.is_dir())
            pool = closing.enter_context(contextlib.closing(EnvPool(EnvMaker.find(config))))
            [env] = pool.once(lambda: pool.envs(1))
            table.pool, table.steps_a_second = pool, frames_a_second(env) / config.action_repeat
        except (InputError, RunError) as error:
            if source is not None:
                raise
            table.why_no_env = str(error)
        return table

    async def seat(self, request: web.Request) -> web.WebSocketResponse:
        if request.headers.get("Origin") != f"http://{request.host}":
            raise web.HTTPForbidden(text="only the dream's own page may play it")
        connection = web.WebSocketResponse(max_msg_size=_MOST_MESSAGE_BYTES, compress=False, timeout=0.2)
        await connection.prepare(request)
        before, self.player = self.player, connection
        if before is not None:
            await before.close()
        agent_spec = self.agent.config
        game, controls = Game(self.agent, self.pool, self.dream), Controls(agent_spec.spec, agent_spec.env.id)
        hello = {"title": self.title, "traces": game.traces, "temperature": game.temperature, "noEnv": self.why_no_env}
        await connection.send_json({"hello": hello | controls.describe()})
        await Session(connection, game, controls, 1 / self.steps_a_second).run()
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

    application = web.Application(middlewares=[validation])
    application.add_routes([web.get(f"/{secret}/", page), web.get(f"/{secret}/socket", table.seat)])
    application.router.add_static(f"/{secret}/static", _STATIC)
    return application
