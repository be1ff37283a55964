"""A TCP relay on loopback between a client and a test's server, for choosing when the network goes wrong."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit


class Wire:
    def __init__(self, server_url):
        self.server_url = server_url
        # Each is given a piece of the traffic. A true result cuts that connection before the piece is passed on.
        self.on_request = self.on_answer = _pass
        # An HTTP answer to give in place of the server's.
        self.page_for = lambda request: None
        self.requests, self.answers = [], []
        self._transports = set()

    def cut(self):
        for transport in list(self._transports):
            transport.abort()

    def lose_first_answers_to(self, *names):
        """Returns the set of those mutations whose answer has yet to be lost."""
        left = set(names)

        async def lose(piece):
            found = {name for name in left if f'"{name}":{{'.encode() in piece}
            left.difference_update(found)
            return found

        self.on_answer = lose
        return left

    def posts(self, text=""):
        return sum(
            piece.startswith(b'{"query"') or b'\r\n\r\n{"query"' in piece
            for piece in self.requests
            if text.encode() in piece
        )

    async def _connect(self, reader, writer):
        transports = {writer.transport}
        try:
            with suppress(OSError):
                upstream_reader, upstream = await asyncio.open_connection(
                    "127.0.0.1", urlsplit(self.server_url).port
                )
                transports.add(upstream.transport)
                self._transports |= transports
                pumps = [
                    asyncio.create_task(self._pump(reader, upstream, writer)),
                    asyncio.create_task(self._pump(upstream_reader, writer, None)),
                ]
                try:
                    await asyncio.wait(pumps, return_when="FIRST_COMPLETED")
                finally:
                    for pump in pumps:
                        pump.cancel()
        finally:
            self._transports -= transports
            for transport in transports:
                transport.close()

    async def _pump(self, reader, writer, back_to_client):
        with suppress(OSError):
            while piece := await reader.read(1 << 20):
                (self.requests if back_to_client else self.answers).append(piece)
                if back_to_client and (page := self.page_for(piece)):
                    back_to_client.write(
                        b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%b" % (page[0], len(page[1]), page[1])
                    )
                    return
                if await (self.on_request if back_to_client else self.on_answer)(piece):
                    return
                writer.write(piece)


async def _pass(_):
    return False


@asynccontextmanager
async def running(server_url):
    wire = Wire(server_url)
    async with await asyncio.start_server(wire._connect, "127.0.0.1", 0) as listener:
        wire.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/graphql"
        try:
            yield wire
        finally:
            wire.cut()
            await asyncio.sleep(0.01)
