"""Clients that misbehave on purpose, and that cost little CPU time beside the server."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

_CODE = re.compile(rb'"code":"(\w+)"')
_LENGTH = re.compile(rb"content-length: (\d+)")
LOST = (OSError, asyncio.IncompleteReadError)


def body(query: str, **variables: Any) -> bytes:
    return json.dumps({"query": query, "variables": variables}, separators=(",", ":")).encode()


def frame(text: bytes) -> bytes:
    """A text frame whose mask is zero."""
    size = len(text)
    length = bytes([0x80 | size]) if size < 126 else b"\xff" + size.to_bytes(8)
    return b"\x81" + length + bytes(4) + text


def subscribe(operation_id: object, request: bytes) -> bytes:
    return frame(b'{"type":"subscribe","id":"%b","payload":%b}' % (str(operation_id).encode(), request))


def _outcome(end_of_answer: bytes) -> str:
    code = _CODE.search(end_of_answer)
    return code[1].decode() if code else "answered"


class Link:
    """One connection to the server."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, token: str) -> None:
        self.reader, self.writer, self._token = reader, writer, token.encode()

    def post(self, request: bytes) -> bytes:
        return (
            b"POST /graphql HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %b\r\n"
            b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
        ) % (self._token, len(request), request)

    async def send(self, data: bytes) -> None:
        self.writer.write(data)
        await self.writer.drain()

    async def ask(self, request: bytes) -> str:
        """The code of the answer's error, or "answered"."""
        await self.send(self.post(request))
        (length,) = _LENGTH.findall(await self.reader.readuntil(b"\r\n\r\n"))
        return _outcome(await self._skip(int(length)))

    async def upgrade(self, with_token: bool = True) -> None:
        await self.send(
            b"GET /graphql HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
            b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
            b"Sec-WebSocket-Protocol: graphql-transport-ws\r\n\r\n"
        )
        await self.reader.readuntil(b"\r\n\r\n")
        if with_token:
            init = b'{"type":"connection_init","payload":{"Authorization":"Bearer %b"}}' % self._token
            await self.send(frame(init))
            await self.message()

    async def message(self) -> str:
        """Like `ask`, for the next frame on a socket."""
        kind, size = await self.reader.readexactly(2)
        if size >= 126:
            size = int.from_bytes(await self.reader.readexactly(2 if size == 126 else 8))
        end = await self._skip(size)
        if kind & 0xF == 8:
            raise ConnectionResetError
        return _outcome(end)

    async def _skip(self, size: int) -> bytes:
        """Reads so many bytes, and returns the last of them."""
        while size > 2000:
            size -= len(await self.reader.readexactly(min(size - 2000, 256 * 1024)))
        return await self.reader.readexactly(size)


class Crowd:
    """Many connections that do the same, and a count of how they fared."""

    def __init__(self, url: str, tokens: list[str]) -> None:
        self._address = urlsplit(url)
        self.tokens = tokens
        self.outcomes: Counter[str] = Counter()
        self._links: list[Link] = []

    async def link(self, number: int = 0) -> Link:
        streams = await asyncio.open_connection(self._address.hostname, self._address.port)
        self._links.append(link := Link(*streams, self.tokens[number % len(self.tokens)]))
        return link

    async def each(self, count: int, act: Callable[[Link, int], Any]) -> None:
        """Does `act` on so many connections, and then keeps them open."""

        async def one(number: int) -> None:
            try:
                await act(await self.link(number), number)
                self.outcomes["sent"] += 1
            except LOST:
                self.outcomes["cut off"] += 1

        await asyncio.gather(*map(one, range(count)))
        await asyncio.Future()

    async def ask_forever(self, count: int, request: Callable[[int], bytes]) -> None:
        """Each connection sends its next request as soon as it has an answer."""

        async def ask(link: Link, number: int) -> None:
            while True:
                try:
                    outcome = await link.ask(request(number))
                except LOST:
                    link.writer.close()
                    outcome, link = "cut off", await self.link(number)
                self.outcomes[outcome] += 1

        await self.each(count, ask)

    async def read_forever(self, link: Link) -> None:
        while True:
            outcome = await link.message()
            self.outcomes[outcome] += 1

    def close(self) -> None:
        for link in self._links:
            with suppress(RuntimeError):
                link.writer.transport.abort()
