"""The graphql-transport-ws protocol on one socket."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from time import perf_counter
from typing import Any

from uvicorn.protocols.utils import ClientDisconnected

from ...db.actors import NOBODY, Actor
from ...db.errors import Code, Refusal
from ...executor import Bound
from ...resolvers import json, limits
from ...resolvers.budgets import accounts
from ...resolvers.exchanges import Exchange
from .. import failures, logs, metrics, parameters
from ..access import Access
from ..admission import SUBSCRIPTION_BYTES, Admission, Ticket
from ..api import Api
from .deliveries import Deliveries, next_message
from .inbox import Closing, Gone, Inbox
from .protocol import Close, GuardedSocketProtocol

PROTOCOL = "graphql-transport-ws"
NO_MORE_SOCKETS = "The server takes no more sockets now. Retry shortly."
INIT_SECONDS = 10
CLOSE_SECONDS = 5
MAX_ID_CHARACTERS = 255


class _SocketExchange(Exchange):
    def __init__(self, socket: Socket, ticket: Ticket) -> None:
        super().__init__()
        self._socket = socket
        self.ticket = ticket
        # The subscriptions that were asked for before this operation, and have yet to begin.
        self.earlier = list(socket.beginning)
        self.begun = asyncio.Event()

    async def identify_again(self, actor: Actor) -> Actor:
        return await self._socket.identify()

    def note_waiting(self, is_waiting: bool) -> None:
        self.ticket.note_waiting(is_waiting)
        self._socket.waiting += 1 if is_waiting else -1
        super().note_waiting(is_waiting)

    def note_subscribed(self) -> None:
        self.ticket.note_subscribed()
        self.let_later_ones_begin()

    def let_later_ones_begin(self) -> None:
        self._socket.beginning.discard(self.begun)
        self.begun.set()


class Socket:
    def __init__(
        self,
        api: Api,
        access: Access,
        admission: Admission,
        max_operations: int,
        request_id: str,
        wire: GuardedSocketProtocol,
    ) -> None:
        self._api = api
        self._access = access
        self._max_operations = max_operations
        self._request_id = request_id
        self._operation_numbers = itertools.count(1)
        self._admission = admission
        self.wire = wire
        self._inbox = Inbox(wire, admission)
        # This times out the wait for connection_init. `close` also makes it expire, to interrupt `serve`.
        self._lifetime = asyncio.timeout(INIT_SECONDS)
        self._closing_with: tuple[Close, str] | None = None
        self._draining = False
        # A stopped operation frees its id at once, but stays in `operations` until its task has cleaned up.
        self._tasks_by_id: dict[str, asyncio.Task[None]] = {}
        self.operations: dict[asyncio.Task[None], str] = {}
        self.authorization = b""
        self.waiting = 0
        # A query or a ping waits for these subscriptions, so that a client can subscribe and then read with no gap.
        self.beginning: set[asyncio.Event] = set()

    def identify(self) -> Awaitable[Actor]:
        return self._access.identify(self.authorization)

    async def serve(self, on_token: Callable[[], object]) -> None:
        try:
            async with self._lifetime:
                await self._accept()
                while not self.authorization:
                    await self._handle_next()
                on_token()
                while True:
                    await self._handle_next()
        except Gone, ClientDisconnected:
            pass
        except TimeoutError:
            await self._send_close(*self._closing_with or (Close.INIT_TIMEOUT, "Send connection_init first."))
        except Closing as closing:
            await self._send_close(*closing.args)
        except Exception as error:
            logs.write(logging.ERROR, "Unexpected error on a socket", error, requestId=self._request_id)
            await self._send_close(Close.INTERNAL_ERROR, "Internal error.")
        finally:
            await self._stop_operations()
            if (party := self._inbox.party) is not NOBODY:
                self._admission.sockets.give_back(party)

    async def turn_away(self, code: Close, reason: str) -> None:
        """Completes the handshake only to close, because clients retry on a close code and not on a 503."""
        failures.of_request(Refusal(Code.UNAVAILABLE, reason), self._request_id)  # This counts and logs it.
        await self._accept()
        await self._send_close(code, f"UNAVAILABLE: {reason}")

    def close(self, code: Close, reason: str) -> None:
        """Ends the socket from outside, even while it is stuck behind a client that does not read."""
        if self._closing_with is None and not self._lifetime.expired():
            self._closing_with = (code, reason)
            with suppress(RuntimeError):  # `serve` has just left the timeout's block by itself.
                self._lifetime.reschedule(0)

    async def drain(self) -> None:
        self._draining = True
        if unfinished := [task for task, kind in self.operations.items() if kind != "subscription"]:
            await asyncio.wait(unfinished, timeout=limits.REQUEST_SECONDS)
        self.close(Close.RESTARTING, "The server is stopping. Reconnect.")

    async def _accept(self) -> None:
        headers = [(b"x-request-id", self._request_id.encode())]
        await self.wire.send({"type": "websocket.accept", "subprotocol": PROTOCOL, "headers": headers})

    async def _send_close(self, code: Close, reason: str) -> None:
        await self._stop_operations()
        # The socket may be gone or closing already, or have no room left for a close frame.
        with suppress(OSError, RuntimeError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await self.wire.send({"type": "websocket.close", "code": code, "reason": reason})

    async def _stop_operations(self) -> None:
        self._inbox.close_ticket()
        for task in self._tasks_by_id.values():
            task.cancel()
        self._tasks_by_id.clear()
        await asyncio.gather(*self.operations, return_exceptions=True)

    async def _handle_next(self) -> None:
        message = await self._inbox.next()
        match message:
            case {"type": "connection_init"}:
                await self._initialise(message.get("payload"))
            case {"type": "ping"}:
                for begun in list(self.beginning):
                    await begun.wait()
                await self._send({"type": "pong"})
            case {"type": "pong"}:
                pass
            case {"type": "subscribe" | "complete"} if not self.authorization:
                raise Closing(Close.NOT_INITIALISED, "Send connection_init first.")
            case {"type": "subscribe", "id": operation_id, "payload": dict(payload)} if _is_id(operation_id):
                await self._start(operation_id, payload)
            case {"type": "complete", "id": str(operation_id)}:
                if task := self._tasks_by_id.pop(operation_id, None):
                    task.cancel()
            case _:
                raise Closing(Close.BAD_MESSAGE, f"This is not a {PROTOCOL} message.")

    async def _initialise(self, payload: Any) -> None:
        if self.authorization:
            raise Closing(Close.INITIALISED_TWICE, "Send connection_init once.")
        authorization = _authorization(payload)
        try:
            party = (await self._access.identify(authorization)).party
        except Refusal as refusal:
            failures.of_request(refusal, self._request_id)  # This counts and logs the refusal.
            if refusal.code == Code.UNAUTHENTICATED:
                raise Closing(Close.FORBIDDEN, f"UNAUTHENTICATED: {refusal.message}") from None
            raise Closing(Close.TRY_AGAIN_LATER, "UNAVAILABLE: Retry shortly.") from None
        if not self._admission.sockets.try_to_take(party):
            failures.of_request(Refusal(Code.UNAVAILABLE, NO_MORE_SOCKETS), self._request_id)
            raise Closing(Close.TRY_AGAIN_LATER, f"UNAVAILABLE: {NO_MORE_SOCKETS}")
        self.authorization, self._inbox.party = authorization, party
        if self._closing_with is None:
            self._lifetime.reschedule(None)
        await self._send({"type": "connection_ack"})

    async def _start(self, operation_id: str, payload: dict[str, Any]) -> None:
        if operation_id in self._tasks_by_id:
            raise Closing(Close.DUPLICATE_ID, "An operation with this id is still running.")
        if self._draining:
            # The socket is about to close. graphql-ws sends an unanswered operation again, but not a refused one.
            return
        started, request_id = perf_counter(), f"{self._request_id}.{next(self._operation_numbers)}"
        ticket = self._inbox.ticket
        assert ticket is not None
        try:
            if len(self._tasks_by_id) - self.waiting >= self._max_operations:
                message = f"A socket runs at most {self._max_operations} operations at once. Open another."
                raise Refusal(Code.LIMIT_EXCEEDED, message)
            ticket.operation, bound = await self._api.bind(ticket, *parameters.from_object(payload))
            if (kind := ticket.operation.kind) == "subscription":
                ticket.make_lasting(SUBSCRIPTION_BYTES)
        except Exception as error:
            ticket.note_failure()
            await self._send(_error_message(operation_id, error, request_id))
            metrics.socket_seconds["refused"].observe(perf_counter() - started)
            return
        self._inbox.ticket = None
        exchange = _SocketExchange(self, ticket)
        task = asyncio.create_task(self._run(operation_id, kind, bound, request_id, exchange))
        if kind == "subscription":
            self.beginning.add(exchange.begun)
        self._tasks_by_id[operation_id] = task
        self.operations[task] = kind
        task.add_done_callback(lambda task: self._clean_up(task, exchange))

    def _clean_up(self, task: asyncio.Task[None], exchange: _SocketExchange) -> None:
        del self.operations[task]
        exchange.let_later_ones_begin()
        if task.cancelled():
            exchange.ticket.note_failure()
        # Its last answer may still be here. Its place and its memory stay taken until that has left.
        self.wire.connection.when_sent(exchange.ticket.close)

    async def _run(
        self, operation_id: str, kind: str, bound: Bound, request_id: str, exchange: _SocketExchange
    ) -> None:
        messages = []
        try:
            if kind == "subscription":
                await self._send_events(operation_id, bound, request_id, exchange)
            else:
                for begun in exchange.earlier:
                    await begun.wait()
                messages.append(
                    next_message(operation_id, await self._answer(kind, bound, request_id, exchange))
                )
            last = {"type": "complete", "id": operation_id}
        except Exception as error:
            exchange.ticket.note_failure()
            if isinstance(error, Refusal) and error.code == Code.UNAUTHENTICATED:
                return self.close(Close.FORBIDDEN, "The token has expired or been revoked.")
            last = _error_message(operation_id, error, request_id)
        messages.append(json.encode(last))
        exchange.ticket.keep(sum(map(len, messages)))
        await self.wire.send_texts(messages)
        self._tasks_by_id.pop(operation_id, None)
        return None

    async def _send_events(
        self, operation_id: str, bound: Bound, request_id: str, exchange: _SocketExchange
    ) -> None:
        ticket = exchange.ticket
        exchange.earlier.clear()
        deliveries = Deliveries(self._api, self.wire, self.identify, bound, ticket, operation_id, request_id)
        source: Any = await self._api.events(bound, await self.identify(), ticket, exchange)
        async with aclosing(source):
            async for events in source:
                await deliveries.send(events)

    async def _answer(self, kind: str, bound: Bound, request_id: str, exchange: _SocketExchange) -> bytes:
        started, ticket = perf_counter(), exchange.ticket
        try:
            async with asyncio.timeout(limits.REQUEST_SECONDS):
                await ticket.take_turn()
                answer = await self._api.answer(bound, await self.identify(), ticket, request_id, exchange)
                return self._api.encode(answer, request_id)
        except TimeoutError:
            raise (accounts.out_of_memory() if ticket.has_waited else failures.out_of_time()) from None
        finally:
            metrics.socket_seconds[kind].observe(perf_counter() - started - exchange.waited_seconds)

    async def _send(self, message: dict[str, Any]) -> None:
        await self.wire.send_texts([json.encode(message)])


def _error_message(operation_id: str, error: Exception, request_id: str) -> dict[str, Any]:
    return {"type": "error", "id": operation_id, "payload": failures.of_request(error, request_id)}


def _is_id(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= MAX_ID_CHARACTERS and value.isprintable()


def _authorization(payload: Any) -> bytes:
    fields = payload.items() if isinstance(payload, dict) else ()
    value = next((value for name, value in fields if name.lower() == "authorization"), "")
    return value.encode(errors="replace") if isinstance(value, str) else b""
