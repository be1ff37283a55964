"""Tells every replica that a Conversation has changed. It is only a hint: whoever listens also polls."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import product

import asyncpg
from sqlalchemy import func, select

from ..errors import Refusal
from . import connections
from .statements import Query, statement

CHANNEL = "runroster_changes"
# The first ring is sent at once, and those that follow are gathered for this long.
GATHER_SECONDS = 0.01
RECONNECT_SECONDS = 1
# A payload is the sender's name and a line for each ring. It holds 8,000 bytes, and an id up to 255.
RINGS_PER_PAYLOAD = 30

# It gets the Conversation's id, and whether a member there may have become due.
Listener = Callable[[str, bool], None]


@statement()
def _notify(payloads: list[str]) -> Query:
    return select(func.pg_notify(CHANNEL, func.unnest(payloads)))


class Doorbell:
    def __init__(self, fetch: Callable[..., Awaitable[object]]) -> None:
        self.listening = False
        self._fetch = fetch
        # By this it knows its own rings, which it has already passed on.
        self._name = secrets.token_hex(6)
        self._listeners: list[Listener] = []
        self._unsent: dict[str, bool] = {}
        self._sender: asyncio.Task[None] | None = None
        self._receiver: asyncio.Task[None] | None = None

    def add_listener(self, listener: Listener, url: str | None) -> None:
        """With a `url`, other processes' rings are heard too, on a connection outside the pool."""
        self._listeners.append(listener)
        if url is not None and self._receiver is None:
            self._receiver = asyncio.create_task(self._receive(url))

    def ring(self, conversation_id: str, may_wake: bool) -> None:
        """Call after the commit: NOTIFY takes a global lock, which inside a write would serialise commits."""
        for listener in self._listeners:
            listener(conversation_id, may_wake)
        self._unsent[conversation_id] = may_wake or self._unsent.get(conversation_id, False)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send())

    async def close(self) -> None:
        if self._receiver is not None:
            self._receiver.cancel()
        await asyncio.gather(*filter(None, (self._sender, self._receiver)), return_exceptions=True)

    async def _send(self) -> None:
        while self._unsent:
            rings, self._unsent = [f"{may_wake:d}{key}" for key, may_wake in self._unsent.items()], {}
            parts = (rings[at : at + RINGS_PER_PAYLOAD] for at in range(0, len(rings), RINGS_PER_PAYLOAD))
            with suppress(Refusal):
                await self._fetch(_notify(["\n".join([self._name, *part]) for part in parts]))
            await asyncio.sleep(GATHER_SECONDS)

    async def _receive(self, url: str) -> None:
        while True:
            with suppress(Refusal, OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
                await self._receive_on(await connections.connect(url))
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _receive_on(self, connection: asyncpg.Connection) -> None:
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
        sender, *rings = str(payload).split("\n")
        if sender != self._name:
            for ring, listener in product(rings, self._listeners):
                listener(ring[1:], ring[0] == "1")
