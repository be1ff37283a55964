"""The graphql-transport-ws protocol on one socket."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable
from contextlib import aclosing, suppress
from enum import IntEnum
from time import perf_counter
from typing import Any

from msgspec import Raw
from starlette.types import Receive, Send

from ...db.actors import Actor
from ...db.errors import Code, Refusal
from ...executor import Bound
from ...resolvers import json, limits
from ...resolvers.exchanges import Exchange
from .. import failures, logs, metrics, parameters
from ..access import Access
from ..api import Answer, Api

PROTOCOL = "graphql-transport-ws"
ACKNOWLEDGEMENT = '{"type":"connection_ack"}'
INIT_SECONDS = 10
RETRY_SECONDS = 0.5
CLOSE_SECONDS = 5
MAX_ID_CHARACTERS = 255


class Close(IntEnum):
    MESSAGE_TOO_BIG = 1009
    INTERNAL_ERROR = 1011
    RESTARTING = 1012
    TRY_AGAIN_LATER = 1013
    BAD_MESSAGE = 4400
    NOT_INITIALISED = 4401
    FORBIDDEN = 4403
    INIT_TIMEOUT = 4408
    DUPLICATE_ID = 4409
    INITIALISED_TWICE = 4429


class _Closing(Exception):
    """Ends the socket, with a close code and a reason."""


class _SocketExchange(Exchange):
    def __init__(self, socket: "Socket") -> None:
        super().__init__()
        self._socket = socket
        # The subscriptions that were asked for before this operation, and have yet to begin.
        self.earlier = list(socket.beginning)
        self.begun = asyncio.Event()

    async def identify_again(self, actor: Actor) -> Actor:
        return await self._socket.identify()

    def note_waiting(self, is_waiting: bool) -> None:
        self._socket.waiting += 1 if is_waiting else -1
        super().note_waiting(is_waiting)

    def note_subscribed(self) -> None:
        self._socket.beginning.discard(self.begun)
        self.begun.set()


class Socket:
    def __init__(
        self, api: Api, access: Access, max_operations: int, request_id: str, receive: Receive, send: Send
    ) -> None:
        self._api = api
        self._access = access
        self._max_operations = max_operations
        self._request_id = request_id
        self._operation_numbers = itertools.count(1)
        self._receive = receive
        self._asgi_send = send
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

    async def serve(self) -> None:
        try:
            async with self._lifetime:
                await self._accept()
                while await self._handle_next():
                    pass
        except TimeoutError:
            await self._send_close(*self._closing_with or (Close.INIT_TIMEOUT, "Send connection_init first."))
        except _Closing as closing:
            await self._send_close(*closing.args)
        except Exception as error:
            logs.write(logging.ERROR, "Unexpected error on a socket", error, requestId=self._request_id)
            await self._send_close(Close.INTERNAL_ERROR, "Internal error.")
        finally:
            await self._stop_operations()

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
        await self._asgi_send({"type": "websocket.accept", "subprotocol": PROTOCOL, "headers": headers})

    async def _send_close(self, code: Close, reason: str) -> None:
        await self._stop_operations()
        # The socket may be gone or closing already, or have no room left for a close frame.
        with suppress(OSError, RuntimeError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await self._asgi_send({"type": "websocket.close", "code": code, "reason": reason})

    async def _stop_operations(self) -> None:
        for task in self._tasks_by_id.values():
            task.cancel()
        self._tasks_by_id.clear()
        await asyncio.gather(*self.operations, return_exceptions=True)

    async def _handle_next(self) -> bool:
        frame = await self._receive()
        if frame["type"] == "websocket.disconnect":
            return False
        try:
            message = parameters.decode(frame.get("text") or "", "message")
        except Refusal:
            raise _Closing(Close.BAD_MESSAGE, "Send each message as JSON text.") from None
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
                raise _Closing(Close.NOT_INITIALISED, "Send connection_init first.")
            case {"type": "subscribe", "id": operation_id, "payload": dict(payload)} if _is_id(operation_id):
                await self._start(operation_id, payload)
            case {"type": "complete", "id": str(operation_id)}:
                if task := self._tasks_by_id.pop(operation_id, None):
                    task.cancel()
            case _:
                raise _Closing(Close.BAD_MESSAGE, f"This is not a {PROTOCOL} message.")
        return True

    async def _initialise(self, payload: Any) -> None:
        if self.authorization:
            raise _Closing(Close.INITIALISED_TWICE, "Send connection_init once.")
        authorization = _authorization(payload)
        try:
            await self._access.identify(authorization)
        except Refusal as refusal:
            failures.of_request(refusal, self._request_id)  # This counts and logs the refusal.
            if refusal.code == Code.UNAUTHENTICATED:
                raise _Closing(Close.FORBIDDEN, f"UNAUTHENTICATED: {refusal.message}") from None
            raise _Closing(Close.TRY_AGAIN_LATER, "UNAVAILABLE: Retry shortly.") from None
        self.authorization = authorization
        if self._closing_with is None:
            self._lifetime.reschedule(None)
        await self._send(Raw(ACKNOWLEDGEMENT))

    async def _start(self, operation_id: str, payload: dict[str, Any]) -> None:
        if operation_id in self._tasks_by_id:
            raise _Closing(Close.DUPLICATE_ID, "An operation with this id is still running.")
        if self._draining:
            # The socket is about to close. graphql-ws sends an unanswered operation again, but not a refused one.
            return
        started, request_id = perf_counter(), f"{self._request_id}.{next(self._operation_numbers)}"
        try:
            if len(self._tasks_by_id) - self.waiting >= self._max_operations:
                message = f"A socket runs at most {self._max_operations} operations at once. Open another."
                raise Refusal(Code.LIMIT_EXCEEDED, message)
            kind, bound = self._api.bind(*parameters.from_object(payload))
        except Exception as error:
            await self._send(_error_message(operation_id, error, request_id))
            metrics.socket_seconds["refused"].observe(perf_counter() - started)
            return
        exchange = _SocketExchange(self)
        task = asyncio.create_task(self._run(operation_id, kind, bound, request_id, exchange))
        if kind == "subscription":
            self.beginning.add(exchange.begun)
            task.add_done_callback(lambda _: exchange.note_subscribed())
        self._tasks_by_id[operation_id] = task
        self.operations[task] = kind
        task.add_done_callback(self.operations.pop)

    async def _run(
        self, operation_id: str, kind: str, bound: Bound, request_id: str, exchange: _SocketExchange
    ) -> None:
        try:
            if kind == "subscription":
                await self._send_events(operation_id, bound, request_id, exchange)
            else:
                for begun in exchange.earlier:
                    await begun.wait()
                answer = await self._answer(kind, bound, request_id, None, exchange)
                await self._send_answer(operation_id, answer, request_id)
            last = {"type": "complete", "id": operation_id}
        except Exception as error:
            if isinstance(error, Refusal) and error.code == Code.UNAUTHENTICATED:
                return self.close(Close.FORBIDDEN, "The token has expired or been revoked.")
            last = _error_message(operation_id, error, request_id)
        # Sent before the id is freed, so that a client that never reads cannot pile up operations.
        await self._send(last)
        self._tasks_by_id.pop(operation_id, None)
        return None

    async def _send_events(
        self, operation_id: str, bound: Bound, request_id: str, exchange: Exchange
    ) -> None:
        source: Any = await self._api.events(bound, await self.identify(), exchange)
        async with aclosing(source):
            async for event in source:
                answer = await self._answer_when_available(bound, request_id, event)
                await self._send_answer(operation_id, answer, request_id)
                # Sending a backlog of Events may never have to wait, so other tasks are given their turn here.
                await asyncio.sleep(0)

    async def _answer_when_available(self, bound: Bound, request_id: str, event: Any) -> Answer:
        """Retries through an outage. A subscriber gets each Event only once, so its fields must not fail."""
        while True:
            try:
                answer = await self._answer("subscription", bound, request_id, event)
                if Code.UNAVAILABLE not in failures.codes(answer.get("errors", ())):
                    return answer
            except Refusal as refusal:
                if refusal.code != Code.UNAVAILABLE:
                    raise
            await asyncio.sleep(RETRY_SECONDS)

    async def _answer(
        self, kind: str, bound: Bound, request_id: str, event: Any = None, exchange: Exchange | None = None
    ) -> Answer:
        started = perf_counter()
        try:
            async with asyncio.timeout(limits.REQUEST_SECONDS):
                return await self._api.answer(bound, await self.identify(), request_id, event, exchange)
        except TimeoutError:
            raise failures.out_of_time() from None
        finally:
            metrics.socket_seconds[kind].observe(
                perf_counter() - started - (exchange.waited_seconds if exchange else 0)
            )

    async def _send_answer(self, operation_id: str, answer: Answer, request_id: str) -> None:
        payload = Raw(self._api.encode(answer, request_id))
        await self._send({"type": "next", "id": operation_id, "payload": payload})

    async def _send(self, message: dict[str, Any] | Raw) -> None:
        """Waits while the client is behind, which is what holds a slow subscriber's feed back."""
        text = json.encode(message).decode()
        try:
            await self._asgi_send({"type": "websocket.send", "text": text})
        except (OSError, RuntimeError):
            # uvicorn raises the first once the client has gone, and the second after a missed keep-alive.
            self.close(Close.TRY_AGAIN_LATER, "The connection was lost.")


def _error_message(operation_id: str, error: Exception, request_id: str) -> dict[str, Any]:
    return {"type": "error", "id": operation_id, "payload": failures.of_request(error, request_id)}


def _is_id(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= MAX_ID_CHARACTERS and value.isprintable()


def _authorization(payload: Any) -> bytes:
    fields = payload.items() if isinstance(payload, dict) else ()
    value = next((value for name, value in fields if name.lower() == "authorization"), "")
    return value.encode(errors="replace") if isinstance(value, str) else b""
