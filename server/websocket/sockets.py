"""The WebSockets of one process: who may open one, and when the server closes it."""

import asyncio

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ...db.errors import Code, Refusal
from ...resolvers import json
from .. import failures, logs
from ..access import Access
from ..api import Api
from ..settings import Settings
from .transport import PROTOCOL, Close, Transport


class Sockets:
    def __init__(self, api: Api, access: Access, settings: Settings) -> None:
        self._api = api
        self._access = access
        self._settings = settings
        self._draining = False
        self.open: set[Transport] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()
        if objection := self._objection(scope):
            status, refusal = objection
            body = json.encode({"errors": failures.of_request(refusal, logs.request_id())})
            await Response(body, status, media_type="application/json")(scope, receive, send)
            return
        transport = Transport(self._api, self._access, self._settings.max_socket_operations, receive, send)
        self.open.add(transport)
        try:
            await transport.serve()
        finally:
            self.open.remove(transport)

    async def close_revoked(self) -> bool:
        """Closes the sockets whose token has been revoked, even if they are idle."""
        revoked = set()
        for authorization in {transport.authorization for transport in self.open} - {b""}:
            try:
                await self._access.identify(authorization)
            except Refusal as refusal:
                if refusal.code != Code.UNAUTHENTICATED:
                    raise
                revoked.add(authorization)
        for transport in self.open:
            if transport.authorization in revoked:
                transport.close(Close.FORBIDDEN, "The token has been revoked.")
        return False

    async def drain(self) -> None:
        """Lets queries and mutations finish, and tells every client to reconnect."""
        self._draining = True
        await asyncio.gather(*(transport.drain() for transport in self.open))

    def _objection(self, scope: Scope) -> tuple[int, Refusal] | None:
        headers = {name.lower(): value.decode("latin-1").lower() for name, value in scope["headers"]}
        if not self._trusts(headers.get(b"origin"), headers.get(b"host")):
            return 403, Refusal(Code.FORBIDDEN, "This Origin is not listed in RUNROSTER_CORS_ORIGINS.")
        if PROTOCOL not in scope["subprotocols"]:
            return 400, Refusal(Code.INVALID_INPUT, f"Ask for the subprotocol {PROTOCOL}.")
        if self._draining or len(self.open) >= self._settings.max_sockets:
            return 503, Refusal(Code.UNAVAILABLE, "The server takes no more sockets now. Retry shortly.")
        return None

    def _trusts(self, origin: str | None, host: str | None) -> bool:
        """Browsers apply no CORS to WebSockets, and only browsers need to send an Origin."""
        listed = self._settings.cors_origins
        return origin is None or origin.partition("://")[2] == host or origin in listed or "*" in listed
