"""A small graphql-transport-ws client.

async with sockets.connect("http://127.0.0.1:8000/graphql", token) as socket:
    answer = await socket.execute("{ __typename }")
    feed = await socket.subscribe("subscription { ... }", {"name": "value"})
    answer = await feed.next()
"""

import asyncio
import itertools
import json
from collections import defaultdict, deque
from contextlib import asynccontextmanager

from websockets.asyncio import client
from websockets.exceptions import ConnectionClosed

PATIENCE = 20


class OperationFailed(Exception):
    """The server sent an `error` message."""

    def __init__(self, errors):
        super().__init__(errors)
        self.errors = errors
        self.code = errors[0]["extensions"]["code"]


class Operation:
    def __init__(self, socket, operation_id):
        self.socket = socket
        self.id = operation_id

    async def next(self):
        """The next answer, or None once the server has completed the operation."""
        message = await self.socket.receive(self.id)
        if message["type"] == "error":
            raise OperationFailed(message["payload"])
        return message.get("payload")

    async def take(self, count):
        return [await self.next() for _ in range(count)]

    async def stop(self):
        await self.socket.send({"type": "complete", "id": self.id})


class Socket:
    """Reads only when asked, so a test that stops asking is a slow subscriber."""

    def __init__(self, connection):
        self.connection = connection
        self._ids = itertools.count(1)
        self._unread = defaultdict(deque)
        self._reading = asyncio.Lock()

    async def send(self, message):
        await self.connection.send(json.dumps(message))

    async def receive(self, operation_id=None):
        """The next message of one operation, or with None the next that belongs to no operation."""
        unread = self._unread[operation_id]
        async with asyncio.timeout(PATIENCE):
            while not unread:
                async with self._reading:
                    if not unread:
                        message = json.loads(await self.connection.recv())
                        self._unread[message.get("id")].append(message)
        return unread.popleft()

    def unread(self, operation):
        """What arrived for it while other operations were being read."""
        return list(self._unread[operation.id])

    async def subscribe(self, query, variables=None):
        operation = Operation(self, str(next(self._ids)))
        payload = {"query": query, "variables": variables}
        await self.send({"type": "subscribe", "id": operation.id, "payload": payload})
        return operation

    async def execute(self, query, variables=None):
        """The answer to a query or mutation, in the shape that HTTP gives it."""
        operation = await self.subscribe(query, variables)
        try:
            answer = await operation.next()
        except OperationFailed as failure:
            return {"errors": failure.errors}
        assert await operation.next() is None
        return answer

    async def closed(self):
        """Reads until the server closes the socket, and returns the close code."""
        try:
            await self.receive(object())
        except ConnectionClosed:
            return self.connection.close_code


@asynccontextmanager
async def connect(url, token=None, **options):
    """Opens a socket to a /graphql URL (http or ws). Without a token, `connection_init` is not sent."""
    options = {"subprotocols": ["graphql-transport-ws"], "max_size": None, "proxy": None, **options}
    async with client.connect(
        url.replace("http", "ws", 1) if url.startswith("http") else url, **options
    ) as raw:
        socket = Socket(raw)
        if token is not None:
            await socket.send({"type": "connection_init", "payload": {"Authorization": f"Bearer {token}"}})
            assert await socket.receive() == {"type": "connection_ack"}
        yield socket
