"""The graphql-transport-ws protocol: opening a socket, and sharing one among many requests."""

import asyncio
import itertools
import json
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from time import monotonic

import aiohttp

from .errors import RunrosterError
from .records import Json

logger = logging.getLogger(__name__)

Socket = aiohttp.ClientWebSocketResponse

OPEN_SECONDS = 10
# A socket that has been silent for this long is pinged, and given up after half as long again.
PING_SECONDS = 5
REOPEN_SECONDS = 5
# By default a server runs 100 operations of one socket at once.
MOST_SHARED = 80
# A larger request would hold up those behind it.
MOST_SHARED_CHARACTERS = 16 * 1024
_BAD_TOKEN = 4403


@asynccontextmanager
async def opened(session: aiohttp.ClientSession, url: str, authorization: str) -> AsyncIterator[Socket]:
    socket = None
    try:
        async with asyncio.timeout(OPEN_SECONDS):
            socket = await session.ws_connect(
                url, protocols=["graphql-transport-ws"], heartbeat=PING_SECONDS, max_msg_size=0
            )
            await socket.send_json({"type": "connection_init", "payload": {"Authorization": authorization}})
            await receive(socket)
        yield socket
    finally:
        if socket is not None:
            # A server that has gone would never answer the close frame.
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await socket.close()


async def receive(socket: Socket) -> Json:
    frame = await socket.receive()
    if frame.type is aiohttp.WSMsgType.TEXT:
        return json.loads(frame.data)
    if frame.type is aiohttp.WSMsgType.CLOSE and frame.data == _BAD_TOKEN:
        raise RunrosterError("UNAUTHENTICATED", "The token is unknown, has expired or has been revoked.")
    raise aiohttp.ServerDisconnectedError(f"The socket closed with code {socket.close_code}")


class SharedSocket:
    """Carries a busy client's small requests, each for two fifths of the CPU time that HTTP takes the client.

    It is only a short cut. Whatever it cannot take or does not answer goes by HTTP, so it retries nothing itself, and
    a proxy that passes no WebSockets costs only speed.
    """

    def __init__(self, open_socket: Callable[[], AbstractAsyncContextManager[Socket]]) -> None:
        self._open_socket = open_socket
        self._socket: Socket | None = None
        self._reader: asyncio.Task[None] | None = None
        self._reopen_at = 0.0
        self._numbers = itertools.count()
        self._answers: dict[str, asyncio.Future[Json | None]] = {}

    def open_soon(self) -> None:
        if (self._reader is None or self._reader.done()) and monotonic() >= self._reopen_at:
            self._reader = asyncio.create_task(self._read())

    async def close(self) -> None:
        if self._reader is not None:
            self._reader.cancel()
            await asyncio.wait([self._reader])

    async def ask(self, body: str) -> Json | None:
        """The answer, or None. Then the request may or may not have reached the server."""
        if self._socket is None or len(self._answers) >= MOST_SHARED or len(body) > MOST_SHARED_CHARACTERS:
            return None
        number = str(next(self._numbers))
        answer = self._answers[number] = asyncio.get_running_loop().create_future()
        try:
            await self._socket.send_str(f'{{"type":"subscribe","id":"{number}","payload":{body}}}')
        except aiohttp.ClientError, OSError:
            return None
        return await answer

    async def _read(self) -> None:
        try:
            async with self._open_socket() as socket:
                self._socket = socket
                try:
                    while True:
                        message = await receive(socket)
                        if message["type"] != "complete":
                            self._settle(
                                message.get("id"), message["payload"] if message["type"] == "next" else None
                            )
                finally:
                    self._socket = None
                    for number in list(self._answers):
                        self._settle(number, None)
        except (aiohttp.ClientError, OSError, RunrosterError) as error:
            logger.debug("Requests go by HTTP for now: %s", error)
        finally:
            self._reopen_at = monotonic() + REOPEN_SECONDS

    def _settle(self, number: str | None, payload: Json | None) -> None:
        answer = self._answers.pop(number or "", None)
        if answer is not None and not answer.done():
            answer.set_result(payload)
