"""Tells every replica that a Conversation has new Events. Only a hint: the feed also polls."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import asyncpg
from sqlalchemy import func, select

from ..errors import Refusal
from . import connections
from .statements import Query, statement

CHANNEL = "runroster_events"
GATHER_SECONDS = 0.02
RECONNECT_SECONDS = 1


@statement()
def _notify(payloads: list[str]) -> Query:
    return select(func.pg_notify(CHANNEL, func.unnest(payloads)))


class Doorbell:
    def __init__(self, fetch: Callable[..., Awaitable[object]]) -> None:
        self.on_ring: Callable[[str, int], None] = lambda conversation_id, sequence: None
        self.listening = False
        self._fetch = fetch
        self._unsent: dict[str, int] = {}
        self._sender: asyncio.Task[None] | None = None

    def ring(self, conversation_id: str, sequence: int) -> None:
        """Call after the commit: NOTIFY takes a global lock, which inside a write would serialise commits."""
        self.on_ring(conversation_id, sequence)
        self._unsent[conversation_id] = max(sequence, self._unsent.get(conversation_id, 0))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send())

    async def _send(self) -> None:
        while self._unsent:
            await asyncio.sleep(GATHER_SECONDS)
            rings, self._unsent = self._unsent, {}
            with suppress(Refusal):
                await self._fetch(_notify([f"{number} {key}" for key, number in rings.items()]))

    async def close(self) -> None:
        if self._sender is not None:
            await self._sender

    async def listen(self, url: str) -> None:
        """Pass other processes' rings to `on_ring` until cancelled, on a connection outside the pool."""
        while True:
            with suppress(Refusal, OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
                await self._listen_once(await connections.connect(url))
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _listen_once(self, connection: asyncpg.Connection) -> None:
        lost = asyncio.Event()
        try:
            connection.add_termination_listener(lambda _: lost.set())
            await connection.add_listener(CHANNEL, self._hear)
            self.listening = True
            await lost.wait()
        finally:
            self.listening = False
            connection.terminate()

    def _hear(self, connection: object, process_id: int, channel: str, payload: object) -> None:
        sequence, _, conversation_id = str(payload).partition(" ")
        self.on_ring(conversation_id, int(sequence))
