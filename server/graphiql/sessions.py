"""What the page asks of the server beside GraphQL: to redeem a link, to renew its token, and to sign out."""

import asyncio

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ...db.access import links
from ...db.errors import Code, Refusal
from .. import failures

_ACTIONS = {"redeem": links.redeem, "renew": links.renew, "revoke": links.revoke}


class Sessions:
    def __init__(self) -> None:
        # Anyone can call this, so all callers together get one database connection.
        self._one_at_a_time = asyncio.Lock()

    async def answer(self, request: Request) -> Response:
        action = _ACTIONS.get(request.path_params["action"])
        if action is None:
            raise HTTPException(404)
        secret = request.headers.get("authorization", "").removeprefix("Bearer ")
        try:
            async with self._one_at_a_time:
                token = await action(request.app.state.database, secret)
        except Refusal as refusal:
            return failures.response(request.scope, 503, Code.UNAVAILABLE, refusal.message)
        return JSONResponse({"token": token}, headers={"Cache-Control": "no-store"})
