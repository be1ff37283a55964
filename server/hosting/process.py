"""One serving process: uvicorn, tuned, and stopped gracefully by a signal."""

import gc
import logging
import multiprocessing
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import FrameType

import uvicorn
import uvloop

from ...resolvers import limits
from .. import logs
from ..app import App
from ..connections import Connections
from ..http import protocol
from ..settings import Settings
from ..websocket.protocol import GuardedSocketProtocol


def serve(settings: Settings, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    server = Server(App(settings), on_ready)
    with uvicorn.Server.capture_signals(server):
        uvloop.run(server.serve([listener]))


class Server(uvicorn.Server):
    def __init__(self, app: App, on_ready: Callable[[], None]) -> None:
        super().__init__(configuration(app))
        self._app = app
        self._on_ready = on_ready

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn's lifespan would log a failure to open the database and exit. This way the caller gets the error.
        async with self._app.opened():
            await super().serve(sockets)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # The garbage collector has little to find: what exists now stays, and requests leave few cycles behind.
        gc.freeze()
        # It stops the loop for about 2 µs an object. So the young are looked at in small lots, and the old seldom.
        # Lots of 7,000 would be too small: they cost the benchmark's nested timelines a quarter of their throughput.
        gc.set_threshold(20_000, 0, 60)
        # While a thread validates a document, the event loop waits this long for Python after each system call.
        sys.setswitchinterval(0.0001)
        if not self.should_exit:
            self._on_ready()

    async def on_tick(self, counter: int) -> bool:
        supervisor = multiprocessing.parent_process()
        return await super().on_tick(counter) or (supervisor is not None and not supervisor.is_alive())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        logs.write(logging.DEBUG, "Draining")
        self._app.draining = True
        await self._app.sockets.drain()
        await super().shutdown(sockets)

    def capture_signals(self) -> AbstractContextManager[None]:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Does nothing: the function `serve` captures signals, also while the app opens and closes."""
        return nullcontext()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn, does not raise the signal again: a drained server exits with status 0."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True


def configuration(app: App) -> uvicorn.Config:
    settings = app.settings
    connections = Connections(settings.max_requests + settings.max_sockets + settings.max_waiting_claims)
    return uvicorn.Config(
        app,
        http=partial(protocol.connect, connections),  # pyright: ignore[reportArgumentType]
        lifespan="off",
        ws=GuardedSocketProtocol,
        ws_max_size=limits.MAX_REQUEST_BYTES,
        # With compression, the compressor's state would be most of each subscriber's memory.
        ws_per_message_deflate=False,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # Longer than a load balancer's usual 60 s, so that it never reuses a connection as we close it.
        timeout_keep_alive=75,
        timeout_lame_duck=app.settings.drain_seconds,
        timeout_graceful_shutdown=int(limits.REQUEST_SECONDS) + 1,
    )
