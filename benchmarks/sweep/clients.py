"""The ways into the server under test: HTTP, a WebSocket, and SQL for preparing large inputs."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import asyncpg
from websockets.sync.client import ClientConnection, connect

from runroster.db.engine import connections

from ..stand import Server, Stand
from .timing import require

Request = dict[str, Any]


@dataclass
class Clients:
    server: Server
    socket: ClientConnection
    loop: asyncio.Runner
    connection: asyncpg.Connection

    def sql(self, statement: str, *values: Any) -> Any:
        return self.loop.run(self.connection.fetchval(statement, *values))

    def over_http(self, request: Request) -> Any:
        return self.server.ask(request)

    def over_socket(self, request: Request) -> Any:
        operation = self.subscribe(request)
        data = self.receive(operation)
        require(self._next(operation)["type"] == "complete", "The operation did not complete.")
        return data

    def subscribe(self, request: Request) -> str:
        operation = uuid4().hex
        self.send(type="subscribe", id=operation, payload=request)
        return operation

    def receive(self, operation: str) -> Any:
        message = self._next(operation)
        if message["type"] != "next" or "errors" in message["payload"]:
            raise SystemExit(f"The socket answered {message}")
        return message["payload"]["data"]

    def send(self, **message: Any) -> None:
        self.socket.send(json.dumps(message))

    def _next(self, operation: str) -> Any:
        while (message := json.loads(self.socket.recv(60))).get("id") != operation:
            pass
        return message


@contextmanager
def serving(stand: Stand, url: str) -> Iterator[Clients]:
    options: Any = {"subprotocols": ["graphql-transport-ws"], "max_size": None, "proxy": None}
    with (
        stand.runroster(url) as server,
        connect(server.url.replace("http", "ws", 1), **options) as socket,
        asyncio.Runner() as loop,
    ):
        clients = Clients(server, socket, loop, loop.run(connections.connect(url)))
        try:
            clients.send(type="connection_init", payload={"Authorization": f"Bearer {server.token}"})
            require(json.loads(socket.recv(10))["type"] == "connection_ack", "The socket was not accepted.")
            yield clients
        finally:
            loop.run(clients.connection.close())
