"""GraphQL over HTTP. It is plain ASGI, which spares each request the cost of a Request and a Response."""

import asyncio
import logging
from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from ...db.actors import Actor
from ...db.errors import Code, Refusal
from ...executor import Bound, RequestError
from ...resolvers import limits
from ...resolvers.exchanges import Exchange
from .. import failures, logs, metrics, parameters
from ..access import Access
from ..api import Api
from ..failures import HttpRefusal
from ..graphiql import pages
from ..settings import Settings
from . import media
from .interruptions import Interrupter

# All bodies in flight that are not small share one budget, so that many large requests cannot exhaust memory.
SMALL_BODY_BYTES = 32 * 1024
LARGE_BODIES_BYTES = 8 * limits.MAX_REQUEST_BYTES

_STATUSES = {Code.UNAUTHENTICATED: 401, Code.UNAVAILABLE: 503}
_HEADER_BY_STATUS = {
    401: (b"www-authenticate", b"Bearer"),
    408: (b"connection", b"close"),
    503: (b"retry-after", b"1"),
}


class _HttpExchange(Exchange):
    def __init__(self, endpoint: "Endpoint", authorization: bytes, interrupter: Interrupter) -> None:
        super().__init__()
        self._endpoint, self._authorization, self._interrupter = endpoint, authorization, interrupter

    async def identify_again(self, actor: Actor) -> Actor:
        return await self._endpoint.access.identify(self._authorization)

    def note_waiting(self, is_waiting: bool) -> None:
        self._endpoint.in_flight += -1 if is_waiting else 1
        self._interrupter.listen_now()
        super().note_waiting(is_waiting)


class Endpoint:
    def __init__(self, api: Api, access: Access, settings: Settings) -> None:
        self._api = api
        self.access = access
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._logs_every_request = logs.logger.isEnabledFor(logging.DEBUG)
        self._large_bodies: dict[Receive, int] = {}
        self.in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        accept = headers.get(b"accept", b"")
        if scope["method"] in ("GET", "HEAD") and b"html" in accept and media.prefers_html(accept):
            return await pages.page(self._settings.graphiql_dir, scope)(scope, receive, send)

        started, request_id = perf_counter(), logs.begin_request(headers)
        media_type = media.answer_type(accept)
        interrupter = Interrupter(self._loop, receive)
        exchange = None
        self.in_flight += 1
        try:
            if media_type is None:
                raise HttpRefusal(406, Code.INVALID_INPUT, "Accept application/json.")
            with interrupter:
                kind, bound, actor = await self._read_operation(scope, headers, receive)
                interrupter.note_body_read()
                exchange = (
                    _HttpExchange(self, headers[b"authorization"], interrupter)
                    if kind == "mutation"
                    else None
                )
                body = self._api.encode(
                    await self._api.answer(bound, actor, request_id, None, exchange), request_id
                )
            start = _start(200, media_type, body, request_id)
        except ClientDisconnect:
            return None
        except Exception as error:
            kind, body = "refused", failures.body(error, request_id)
            start = _refusal_start(error, media_type or media.JSON, body, request_id)
        finally:
            self.in_flight -= 1
            self._large_bodies.pop(receive, None)

        await send(start)
        await send({"type": "http.response.body", "body": body})
        seconds = perf_counter() - started - (exchange.waited_seconds if exchange else 0)
        metrics.http_seconds[kind].observe(seconds)
        if seconds > 1 or self._logs_every_request:
            level = logging.INFO if seconds > 1 else logging.DEBUG
            facts = {"operation": kind, "status": start["status"], "seconds": round(seconds, 6)}
            logs.write(level, "Answered", requestId=request_id, **facts)
        return None

    async def _read_operation(
        self, scope: Scope, headers: dict[bytes, bytes], receive: Receive
    ) -> tuple[str, Bound, Actor]:
        if self.in_flight > self._settings.max_requests:
            raise _busy()
        method = scope["method"]
        if method != "POST" and method != "GET":
            raise HttpRefusal(405, Code.INVALID_INPUT, "Use POST, or GET for a query.", "GET, POST")
        actor = await self.access.identify(headers.get(b"authorization", b""))
        if method == "POST":
            charset = media.body_charset(headers.get(b"content-type", b""))
            if charset is None:
                raise HttpRefusal(415, Code.INVALID_INPUT, "Send Content-Type: application/json, in UTF-8.")
            if int(headers.get(b"content-length", 0)) > limits.MAX_REQUEST_BYTES:
                raise _too_large()
            kind, bound = self._api.bind(*parameters.from_body(await self._read_body(receive), charset))
        else:
            kind, bound = self._api.bind(*parameters.from_query_string(scope["query_string"]))
            if kind == "mutation":
                raise HttpRefusal(405, Code.INVALID_INPUT, "Send a mutation with POST.", "POST")
        if kind == "subscription":
            raise Refusal(Code.INVALID_INPUT, "Subscribe over a WebSocket, with graphql-transport-ws.")
        return kind, bound, actor

    async def _read_body(self, receive: Receive) -> bytes:
        chunks, size = [], 0
        while True:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(chunk := message.get("body", b""))
            size += len(chunk)
            if size > limits.MAX_REQUEST_BYTES:
                raise _too_large()
            if size > SMALL_BODY_BYTES:
                self._large_bodies[receive] = size
                if sum(self._large_bodies.values()) > LARGE_BODIES_BYTES:
                    raise _busy()
            if not message.get("more_body"):
                return b"".join(chunks)


def _start(status: int, media_type: bytes, body: bytes, request_id: str) -> Message:
    headers = [
        (b"content-type", media_type),
        (b"content-length", b"%d" % len(body)),
        (b"x-request-id", request_id.encode()),
    ]
    return {"type": "http.response.start", "status": status, "headers": headers}


def _refusal_start(error: Exception, media_type: bytes, body: bytes, request_id: str) -> Message:
    status = 500
    if isinstance(error, Refusal):
        status = error.status if isinstance(error, HttpRefusal) else _STATUSES.get(error.code, 400)
    elif isinstance(error, RequestError):
        # With plain JSON a client cannot tell our 400 from a proxy's, so the standard asks for 200.
        status = 400 if media_type == media.GRAPHQL_RESPONSE else 200
    start = _start(status, media_type, body, request_id)
    if status in _HEADER_BY_STATUS:
        start["headers"].append(_HEADER_BY_STATUS[status])
    if isinstance(error, HttpRefusal) and error.allow:
        start["headers"].append((b"allow", error.allow.encode()))
    return start


def _busy() -> Refusal:
    return Refusal(Code.UNAVAILABLE, "The server has too many requests in flight. Retry shortly.")


def _too_large() -> Refusal:
    message = f"The request is larger than {limits.MAX_REQUEST_BYTES // 2**20} MiB. Send less at a time."
    return HttpRefusal(413, Code.LIMIT_EXCEEDED, message)
