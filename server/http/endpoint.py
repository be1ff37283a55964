"""GraphQL over HTTP. Plain ASGI, because request and response objects would cost as much as the query."""

import asyncio
import logging
from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from ...db.errors import Code, Refusal
from ...executor import RequestError
from ...resolvers import json, limits
from .. import failures, logs, metrics, parameters
from ..access import Access
from ..api import Api
from ..graphiql import pages
from ..settings import Settings
from . import media
from .interruptions import Watch

# Bodies above the first size share the second, so that many large requests cannot exhaust memory.
SMALL_BODY_BYTES = 32 * 1024
LARGE_BODIES_BYTES = 8 * limits.MAX_REQUEST_BYTES

_STATUSES = {Code.UNAUTHENTICATED: 401, Code.UNAVAILABLE: 503}
_ADVICE = {401: (b"www-authenticate", b"Bearer"), 503: (b"retry-after", b"1")}


class HttpRefusal(Refusal):
    """A refusal with a status of its own."""

    def __init__(self, status: int, code: Code, message: str, allow: bytes | None = None) -> None:
        super().__init__(code, message)
        self.status = status
        self.allow = allow


class Endpoint:
    def __init__(self, api: Api, access: Access, settings: Settings) -> None:
        self._api = api
        self._access = access
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._logs_all = logs.logger.isEnabledFor(logging.DEBUG)
        self._large_bodies: dict[Watch, int] = {}
        self.in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        accept = headers.get(b"accept", b"")
        if scope["method"] != "POST" and _asks_for_page(scope, accept):
            return await pages.page(self._settings.graphiql_dir, scope["path"])(scope, receive, send)

        started, request_id = perf_counter(), logs.request_id()
        media_type = media.answer_type(accept)
        watch = Watch(self._loop, receive)
        self.in_flight += 1
        try:
            if media_type is None:
                raise HttpRefusal(406, Code.INVALID_INPUT, "Accept application/json.")
            kind, body = await self._answer(scope, headers, receive, watch, request_id)
            start = _start(200, media_type, body, request_id)
        except ClientDisconnect:
            return None
        except Exception as error:
            kind, (start, body) = "refused", _refuse(error, media_type or media.JSON, request_id)
        except asyncio.CancelledError:
            if not watch.interrupted():
                raise
            if not watch.timed_out:
                return None
            kind, (start, body) = "refused", _refuse(_too_slow(watch), media_type or media.JSON, request_id)
        finally:
            watch.stop()
            self.in_flight -= 1
            self._large_bodies.pop(watch, None)

        await send(start)
        await send({"type": "http.response.body", "body": body})
        seconds = perf_counter() - started
        metrics.http_seconds[kind].observe(seconds)
        if seconds > 1 or self._logs_all:
            facts = {"operation": kind, "status": start["status"], "seconds": round(seconds, 6)}
            logs.write(
                logging.INFO if seconds > 1 else logging.DEBUG, "Answered", requestId=request_id, **facts
            )
        return None

    async def _answer(
        self, scope: Scope, headers: dict[bytes, bytes], receive: Receive, watch: Watch, request_id: str
    ) -> tuple[str, bytes]:
        if self.in_flight > self._settings.max_requests:
            raise _busy()
        method = scope["method"]
        if method != "POST" and method != "GET":
            raise HttpRefusal(405, Code.INVALID_INPUT, "Use POST, or GET for a query.", b"GET, POST")
        actor = await self._access.identify(headers.get(b"authorization", b""))
        if method == "POST":
            charset = media.body_charset(headers.get(b"content-type", b""))
            if charset is None:
                raise HttpRefusal(415, Code.INVALID_INPUT, "Send Content-Type: application/json, in UTF-8.")
            if int(headers.get(b"content-length", 0)) > limits.MAX_REQUEST_BYTES:
                raise _too_large()
            kind, bound = self._api.bind(*parameters.from_body(await self._read(receive, watch), charset))
        else:
            kind, bound = self._api.bind(*parameters.from_query_string(scope["query_string"]))
            if kind == "mutation":
                raise HttpRefusal(405, Code.INVALID_INPUT, "Send a mutation with POST.", b"POST")
        if kind == "subscription":
            raise Refusal(Code.INVALID_INPUT, "Subscribe over a WebSocket, with graphql-transport-ws.")
        watch.listen()
        return kind, self._api.encode(await self._api.answer(bound, actor, request_id), request_id)

    async def _read(self, receive: Receive, watch: Watch) -> bytes:
        chunks, size = [], 0
        while True:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(chunk := message.get("body", b""))
            size += len(chunk)
            if size > SMALL_BODY_BYTES:
                self._make_room(watch, size)
            if not message.get("more_body"):
                return b"".join(chunks)

    def _make_room(self, watch: Watch, size: int) -> None:
        if size > limits.MAX_REQUEST_BYTES:
            raise _too_large()
        self._large_bodies[watch] = size
        if sum(self._large_bodies.values()) > LARGE_BODIES_BYTES:
            raise _busy()


def _asks_for_page(scope: Scope, accept: bytes) -> bool:
    return scope["method"] in ("GET", "HEAD") and b"html" in accept and media.wants_page(accept)


def _start(status: int, media_type: bytes, body: bytes, request_id: str) -> Message:
    headers = [
        (b"content-type", media_type),
        (b"content-length", b"%d" % len(body)),
        (b"x-request-id", request_id.encode()),
    ]
    return {"type": "http.response.start", "status": status, "headers": headers}


def _refuse(error: Exception, media_type: bytes, request_id: str) -> tuple[Message, bytes]:
    body = json.encode({"errors": failures.of_request(error, request_id)})
    start = _start(_status(error, media_type), media_type, body, request_id)
    if advice := _ADVICE.get(start["status"]):
        start["headers"].append(advice)
    if isinstance(error, HttpRefusal) and error.allow:
        start["headers"].append((b"allow", error.allow))
    if start["status"] == 408:
        start["headers"].append((b"connection", b"close"))
    return start, body


def _status(error: Exception, media_type: bytes) -> int:
    if isinstance(error, HttpRefusal):
        return error.status
    if isinstance(error, Refusal):
        return _STATUSES.get(error.code, 400)
    if isinstance(error, RequestError):
        # With plain JSON a client cannot tell our 400 from a proxy's, so the standard asks for 200.
        return 400 if media_type == media.GRAPHQL_RESPONSE else 200
    return 500


def _busy() -> Refusal:
    return Refusal(Code.UNAVAILABLE, "The server has too many requests in flight. Retry shortly.")


def _too_large() -> Refusal:
    message = f"The request is larger than {limits.MAX_REQUEST_BYTES // 2**20} MiB. Send less at a time."
    return HttpRefusal(413, Code.LIMIT_EXCEEDED, message)


def _too_slow(watch: Watch) -> Refusal:
    return HttpRefusal(504 if watch.body_read else 408, Code.LIMIT_EXCEEDED, failures.out_of_time().message)
