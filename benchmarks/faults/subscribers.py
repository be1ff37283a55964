"""A subscriber that reconnects, to either replica, after the last Event that it got. It filters nothing."""

import asyncio
from contextlib import suppress
from datetime import datetime
from random import Random
from typing import Any

import msgspec
from websockets.asyncio import client
from websockets.exceptions import WebSocketException
from websockets.typing import Subprotocol

from .journal import Delivery, Feed
from .replicas import Replica

_QUERY = """subscription($id: String!, $after: Int) {
    conversationEvents(conversationId: $id, afterSequence: $after) { sequence kind createdAt }
}"""


class Subscriber:
    def __init__(self, feed: Feed, random: Random, replicas: list[Replica], token: str) -> None:
        self._feed, self._random, self._replicas, self._token = feed, random, replicas, token
        self._socket: client.ClientConnection | None = None

    async def follow(self) -> None:
        """Until it is refused, as it is once its Conversation is deleted."""
        while not self._feed.refusals:
            if port := self._random.choice(self._replicas).port:
                with suppress(OSError, WebSocketException):
                    await self._listen(port)
            await asyncio.sleep(self._random.uniform(0.05, 0.3))

    def hang_up(self) -> None:
        if self._socket:
            self._socket.transport.abort()
            self._socket = None

    async def _listen(self, port: int) -> None:
        protocols = [Subprotocol("graphql-transport-ws")]
        url = f"ws://127.0.0.1:{port}/graphql"
        socket = self._socket = await client.connect(
            url, subprotocols=protocols, proxy=None, compression=None
        )
        try:
            await _send(socket, type="connection_init", payload={"Authorization": f"Bearer {self._token}"})
            await socket.recv()
            variables = {"id": self._feed.conversation_id, "after": self._feed.position}
            await _send(socket, type="subscribe", id="1", payload={"query": _QUERY, "variables": variables})
            self._feed.connections += 1
            while self._take(msgspec.json.decode(await socket.recv())):
                pass
        finally:
            self.hang_up()

    def _take(self, message: dict[str, Any]) -> bool:
        """Returns whether the subscription goes on."""
        if message["type"] in ("ping", "complete"):
            return message["type"] == "ping"
        payload = message["payload"]
        if errors := payload if message["type"] == "error" else payload.get("errors"):
            codes = (error["extensions"]["code"] for error in errors)
            self._feed.refusals.extend(code for code in codes if code != "UNAVAILABLE")
            return False
        event = payload["data"]["conversationEvents"]
        created_at = datetime.fromisoformat(event["createdAt"]).timestamp()
        self._feed.deliveries.append(Delivery(event["sequence"], event["kind"], created_at))
        return True


async def _send(socket: client.ClientConnection, **message: Any) -> None:
    await socket.send(msgspec.json.encode(message), text=True)
