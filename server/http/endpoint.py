"""GraphQL over HTTP. It is plain ASGI, which spares each request the cost of a Request and a Response."""

import asyncio
import logging
from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from ...db.actors import NOBODY, Actor
from ...db.errors import Code, Refusal
from ...executor import Bound, RequestError
from ...resolvers import limits
from ...resolvers.budgets import accounts
from ...resolvers.exchanges import Exchange
from .. import failures, logs, metrics, parameters
from ..access import Access
from ..admission import Admission, Ticket, busy
from ..api import Api
from ..connections import Connection
from ..failures import HttpRefusal
from ..graphiql import pages
from ..settings import Settings
from . import media
from .interruptions import Interrupter
from .protocol import HEADER_BYTES

_STATUSES = {Code.UNAUTHENTICATED: 401, Code.UNAVAILABLE: 503}
_HEADER_BY_STATUS = {
    401: (b"www-authenticate", b"Bearer"),
    408: (b"connection", b"close"),
    503: (b"retry-after", b"1"),
}


class _HttpExchange(Exchange):
    def __init__(
        self, access: Access, authorization: bytes, ticket: Ticket, interrupter: Interrupter
    ) -> None:
        super().__init__()
        self._access, self._authorization = access, authorization
        self._ticket, self._interrupter = ticket, interrupter

    async def identify_again(self, actor: Actor) -> Actor:
        return await self._access.identify(self._authorization)

    def note_waiting(self, is_waiting: bool) -> None:
        self._ticket.note_waiting(is_waiting)
        self._interrupter.listen_now()
        super().note_waiting(is_waiting)


class Endpoint:
    def __init__(self, api: Api, access: Access, admission: Admission, settings: Settings) -> None:
        self._api = api
        self._access = access
        self._admission = admission
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._logs_every_request = logs.logger.isEnabledFor(logging.DEBUG)

    @property
    def in_flight(self) -> int:
        return self._admission.requests.used

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        accept = headers.get(b"accept", b"")
        if scope["method"] in ("GET", "HEAD") and b"html" in accept and media.prefers_html(accept):
            return await pages.page(self._settings.graphiql_dir, scope)(scope, receive, send)

        started, request_id = perf_counter(), logs.begin_request(headers)
        media_type = media.answer_type(accept)
        interrupter = Interrupter(self._loop, receive)
        party, exchange, ticket = NOBODY, None, None
        try:
            try:
                if media_type is None:
                    raise HttpRefusal(406, Code.INVALID_INPUT, "Accept application/json.")
                if scope["method"] not in ("POST", "GET"):
                    raise HttpRefusal(405, Code.INVALID_INPUT, "Use POST, or GET for a query.", "GET, POST")
                with interrupter:
                    actor = await self._access.identify(headers.get(b"authorization", b""))
                    if not self._admission.requests.try_to_take(party := actor.party):
                        raise busy()
                    ticket = Ticket(self._admission, party)
                    kind, bound = await self._read_operation(scope, headers, receive, ticket, interrupter)
                    if kind == "mutation":
                        exchange = _HttpExchange(self._access, headers[b"authorization"], ticket, interrupter)
                    body = self._api.encode(
                        await self._api.answer(bound, actor, ticket, request_id, exchange), request_id
                    )
                start = _start(200, media_type, body, request_id)
            except Exception as error:
                if ticket is not None:
                    ticket.note_failure()
                if isinstance(error, ClientDisconnect):
                    return None
                keeps_alive = ticket is not None or await self._admission.pace_refusal(party)
                if ticket is not None and ticket.has_waited and interrupter.timed_out:
                    error = accounts.out_of_memory()
                kind, body = "refused", failures.body(error, request_id)
                start = _refusal_start(error, media_type or media.JSON, body, request_id)
                if not keeps_alive:
                    start["headers"].append((b"connection", b"close"))
            bound = None
            if ticket is not None and len(body) > accounts.FREE_BYTES:
                ticket.keep(len(body))
            await send(start)
            await send({"type": "http.response.body", "body": body})
        finally:
            if ticket is not None:
                Connection.of(scope).when_sent(ticket.close)

        seconds = perf_counter() - started - (exchange.waited_seconds if exchange else 0)
        metrics.http_seconds[kind].observe(seconds)
        if seconds > 1 or self._logs_every_request:
            level = logging.INFO if seconds > 1 else logging.DEBUG
            facts = {"operation": kind, "status": start["status"], "seconds": round(seconds, 6)}
            logs.write(level, "Answered", requestId=request_id, **facts)
        return None

    async def _read_operation(
        self,
        scope: Scope,
        headers: dict[bytes, bytes],
        receive: Receive,
        ticket: Ticket,
        interrupter: Interrupter,
    ) -> tuple[str, Bound]:
        if HEADER_BYTES in scope:
            ticket.note(scope[HEADER_BYTES])
        if is_post := scope["method"] == "POST":
            charset = media.body_charset(headers.get(b"content-type", b""))
            if charset is None:
                raise HttpRefusal(415, Code.INVALID_INPUT, "Send Content-Type: application/json, in UTF-8.")
            if int(headers.get(b"content-length", 0)) > limits.MAX_REQUEST_BYTES:
                raise _too_large()
            text = parameters.text_of(await _read_body(receive, ticket), charset)
            interrupter.note_body_read()
            given = parameters.from_object(await parameters.decode_within(ticket, text, "body"))
        else:
            interrupter.note_body_read()
            await ticket.take_turn()
            given = await parameters.from_query_string(ticket, scope["query_string"])
        ticket.operation, bound = await self._api.bind(ticket, *given)
        kind = ticket.operation.kind
        if kind == "mutation" and not is_post:
            raise HttpRefusal(405, Code.INVALID_INPUT, "Send a mutation with POST.", "POST")
        if kind == "subscription":
            raise Refusal(Code.INVALID_INPUT, "Subscribe over a WebSocket, with graphql-transport-ws.")
        return kind, bound


async def _read_body(receive: Receive, ticket: Ticket) -> bytes:
    """While its party has no room for more of the body, the client has to wait."""
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        await ticket.take_turn()
        chunk, is_last = message.get("body", b""), not message.get("more_body")
        if is_last and not body:
            return chunk
        if len(body) + len(chunk) > limits.MAX_REQUEST_BYTES:
            raise _too_large()
        await ticket.use(len(chunk))
        body += chunk
        if is_last:
            return bytes(body)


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


def _too_large() -> Refusal:
    message = f"The request is larger than {limits.MAX_REQUEST_BYTES // 2**20} MiB. Send less at a time."
    return HttpRefusal(413, Code.LIMIT_EXCEEDED, message)
