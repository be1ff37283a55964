"""A client that retries until it has an answer. It speaks HTTP itself, to leave the processor to the servers."""

import asyncio
import dataclasses
import re
import time
from collections.abc import Callable
from random import Random
from typing import Any

import msgspec

from . import mutations
from .journal import Journal, Operation
from .moves import Planned
from .replicas import Replica

HANG_UP_CHANCE = 0.02
REPEAT_CHANCE = 0.03
_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")


class Writer:
    def __init__(self, random: Random, replicas: list[Replica], tokens: dict[str, str]) -> None:
        self._random, self._replicas, self._tokens = random, replicas, tokens
        self._streams: dict[int, tuple[asyncio.StreamReader, asyncio.StreamWriter]] = {}

    async def work(
        self, plan: Callable[[], Planned | None], journal: Journal, is_done: Callable[[], bool]
    ) -> None:
        try:
            while not is_done():
                if planned := self._late_copy(journal) or plan():
                    operation, learn = planned
                    await self._settle(operation)
                    journal.operations.append(operation)
                    if learn and operation.payload:
                        learn()
                else:
                    await asyncio.sleep(0.01)
        finally:
            self.hang_up()

    def hang_up(self) -> None:
        while self._streams:
            _, (_, writer) = self._streams.popitem()
            writer.transport.abort()

    def _late_copy(self, journal: Journal) -> tuple[Operation, None] | None:
        if not journal.operations or self._random.random() > REPEAT_CHANCE:
            return None
        original = self._random.choice(journal.operations[-300:])
        if not original.changed or original.mutation in ("heartbeatTurn", "createToken"):
            return None
        return dataclasses.replace(original, repeat=True, doubts=0, payload=None), None

    async def _settle(self, operation: Operation) -> None:
        body = msgspec.json.encode(
            {"query": mutations.DOCUMENTS[operation.mutation], "variables": {"input": operation.input}}
        )
        name = mutations.token_name(operation.mutation, operation.role, operation.tenant)
        head = (
            "POST /graphql HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
            f"Authorization: Bearer {operation.secret or self._tokens[name]}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        operation.sent_at = time.monotonic()
        while True:
            answer = await self._attempt(head.encode() + body)
            operation.answered_at = time.monotonic()
            if answer and "errors" not in answer:
                operation.payload = answer["data"][operation.mutation]
                return
            if answer and (code := answer["errors"][0]["extensions"]["code"]) != "UNAVAILABLE":
                operation.refusal = code
                if code == "TURN_ENDED":
                    operation.ended_turn_id = answer["errors"][0]["extensions"]["turnId"]
                return
            operation.doubts += 1
            # The first retry comes at once, and so races with an attempt that is still under way.
            await asyncio.sleep(self._random.uniform(0, min(0.3, 0.03 * (operation.doubts - 1))))

    async def _attempt(self, request: bytes) -> dict[str, Any] | None:
        ports = [replica.port for replica in self._replicas if replica.port]
        if not ports:
            return None
        port = self._random.choice(ports)
        try:
            if port not in self._streams:
                self._streams[port] = await asyncio.open_connection("127.0.0.1", port)
            reader, writer = self._streams[port]
            if writer.is_closing():
                raise ConnectionResetError
            writer.write(request)
            patience = self._random.uniform(0, 0.03) if self._random.random() < HANG_UP_CHANCE else None
            async with asyncio.timeout(patience):
                head = await reader.readuntil(b"\r\n\r\n")
                (length,) = _LENGTH.findall(head)
                return msgspec.json.decode(await reader.readexactly(int(length)))
        except OSError, asyncio.IncompleteReadError:
            self.hang_up()
            return None
