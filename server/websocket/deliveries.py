"""Sending a subscription's events. Those that are ready together are answered together, in the statements of one."""

import asyncio
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any

from ...db.actors import Actor
from ...db.errors import Code, Refusal
from ...executor import Bound, LimitExceeded
from ...resolvers import json, limits
from .. import failures, metrics
from ..admission import Ticket
from ..api import LIMITS_FOR_SEVERAL, Api
from .protocol import GuardedSocketProtocol

RETRY_SECONDS = 0.5
MOST_AT_ONCE = 100


def next_message(operation_id: str, answer: bytes) -> bytes:
    return b'{"type":"next","id":%b,"payload":%b}' % (json.encode(operation_id), answer)


class Deliveries:
    __slots__ = (
        "_api",
        "_at_once",
        "_bound",
        "_identify",
        "_operation_id",
        "_request_id",
        "_ticket",
        "_wire",
    )

    def __init__(
        self,
        api: Api,
        wire: GuardedSocketProtocol,
        identify: Callable[[], Awaitable[Actor]],
        bound: Bound,
        ticket: Ticket,
        operation_id: str,
        request_id: str,
    ) -> None:
        self._api, self._wire, self._identify = api, wire, identify
        self._bound, self._ticket = bound, ticket
        self._operation_id, self._request_id = operation_id, request_id
        # It falls where the answers turn out large, and rises again where they are small.
        self._at_once = MOST_AT_ONCE

    async def send(self, events: list[Any]) -> None:
        """Empties the list, so that an idle subscriber keeps nothing. A client that is behind holds its feed back."""
        ticket, page_bytes = self._ticket, self._ticket.used
        while events:
            await self._wire.connection.until_sent()
            await ticket.take_turn()
            del events[: await self._send_some(events[: self._at_once], page_bytes)]
            await self._wire.connection.until_sent()
            ticket.begin_again(page_bytes)

    async def _send_some(self, events: list[Any], page_bytes: int) -> int:
        """Returns how many it sent, which is none if they must be tried again."""
        started = perf_counter()
        try:
            messages = await self._messages(events)
        except LimitExceeded:
            self._at_once = max(1, len(events) // 4)
            return 0
        if messages is None:
            self._ticket.begin_again(page_bytes)
            await asyncio.sleep(RETRY_SECONDS)
            return 0
        for _ in events:
            metrics.socket_seconds["subscription"].observe((perf_counter() - started) / len(events))
        size = sum(map(len, messages))
        if 4 * size < LIMITS_FOR_SEVERAL.answer_bytes:
            self._at_once = min(MOST_AT_ONCE, 2 * self._at_once)
        self._ticket.keep(page_bytes + size)
        await self._wire.send_texts(messages)
        return len(events)

    async def _messages(self, events: list[Any]) -> list[bytes] | None:
        """None during an outage or an overload. A subscriber gets each Event only once, so its fields must not fail."""
        api, ticket, request_id = self._api, self._ticket, self._request_id
        try:
            async with asyncio.timeout(limits.REQUEST_SECONDS):
                answers = await api.answer_each(
                    self._bound, await self._identify(), ticket, request_id, events
                )
        except TimeoutError:
            if len(events) > 1:
                raise LimitExceeded("Together they take too long.") from None
            if ticket.has_waited:
                return None
            raise failures.out_of_time() from None
        except Refusal as refusal:
            if refusal.code != Code.UNAVAILABLE:
                raise
            return None
        if any(Code.UNAVAILABLE in failures.codes(answer.get("errors", ())) for answer in answers):
            return None
        return [next_message(self._operation_id, api.encode(answer, request_id)) for answer in answers]
