"""The WebSockets of one process: who may open one, and when the server closes it."""

import asyncio

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ...db.errors import Code
from .. import failures, logs
from ..access import Access
from ..admission import Admission
from ..api import Api
from ..connections import Connection
from ..settings import Settings
from .protocol import Close
from .transport import NO_MORE_SOCKETS, PROTOCOL, Socket

# Sockets that have yet to show a token. Past this the oldest is closed, so that they cannot keep a new one out.
MOST_STRANGERS = 1000


class Sockets:
    def __init__(self, api: Api, access: Access, admission: Admission, settings: Settings) -> None:
        self._api = api
        self._access = access
        self._admission = admission
        self._settings = settings
        self._draining = False
        self.open: set[Socket] = set()
        self._strangers: dict[Socket, None] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        wire = Connection.of(scope).protocol
        if wire is None:  # The client has left already.
            return
        await receive()
        if refusal := self._refuse_handshake(scope):
            await refusal(scope, receive, send)
            return
        request_id = logs.begin_request(dict(scope["headers"]))
        max_operations = self._settings.max_socket_operations
        socket = Socket(self._api, self._access, self._admission, max_operations, request_id, wire)
        if self._draining:
            await socket.turn_away(Close.RESTARTING, "The server is stopping. Reconnect.")
        elif self._admission.sockets.is_full:
            await socket.turn_away(Close.TRY_AGAIN_LATER, NO_MORE_SOCKETS)
        else:
            self.open.add(socket)
            self._strangers[socket] = None
            if len(self._strangers) > MOST_STRANGERS:
                del self._strangers[oldest := next(iter(self._strangers))]
                oldest.wire.fail(Close.TRY_AGAIN_LATER, f"UNAVAILABLE: {NO_MORE_SOCKETS}")
            try:
                await socket.serve(on_token=lambda: self._strangers.pop(socket, None))
            finally:
                self.open.remove(socket)
                self._strangers.pop(socket, None)

    async def close_revoked(self) -> bool:
        """Closes the sockets whose token has expired or been revoked, even if they are idle."""
        await self._access.recheck()
        in_use = list({socket.authorization for socket in self.open} - {b""})
        revoked = {
            key
            for key, is_valid in zip(in_use, await self._access.are_valid(in_use), strict=True)
            if not is_valid
        }
        for socket in self.open:
            if socket.authorization in revoked:
                socket.close(Close.FORBIDDEN, "The token has expired or been revoked.")
        return False

    async def drain(self) -> None:
        """Answers all waiting claims, lets queries and mutations finish, and tells every client to reconnect."""
        self._draining = True
        self._api.claims.drain()
        await asyncio.gather(*(socket.drain() for socket in self.open))

    def _refuse_handshake(self, scope: Scope) -> Response | None:
        """Only for what no retry can mend: graphql-ws gives up for good when a handshake fails."""
        headers = {name.lower(): value.decode("latin-1").lower() for name, value in scope["headers"]}
        if not self._allows_origin(headers.get(b"origin"), headers.get(b"host")):
            message = "This Origin is not listed in RUNROSTER_CORS_ORIGINS."
            return failures.response(scope, 403, Code.FORBIDDEN, message)
        if PROTOCOL not in scope["subprotocols"]:
            return failures.response(scope, 400, Code.INVALID_INPUT, f"Ask for the subprotocol {PROTOCOL}.")
        return None

    def _allows_origin(self, origin: str | None, host: str | None) -> bool:
        """Browsers apply no CORS to WebSockets, so the server checks the Origin. Other clients send none."""
        listed = self._settings.cors_origins
        return origin is None or origin.partition("://")[2] == host or origin in listed or "*" in listed
