"""Who is calling. What each role may do is checked by the resolvers."""

import asyncio
import re
from time import monotonic

from ..db.access import tokens
from ..db.engine.database import Database
from ..db.errors import Code, Refusal

# A revoked token outlives its revocation by at most this long.
FRESH_SECONDS = 1.0
MAX_REMEMBERED = 4096

_BEARER = re.compile(rb"\s*bearer\s+([!-~]{1,256})\s*", re.IGNORECASE)


class Access:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._recent: dict[bytes, tuple[float, asyncio.Task[tokens.Actor | None]]] = {}

    async def identify(self, authorization: bytes) -> tokens.Actor:
        """The holder of an Authorization value. Callers with the same one share a lookup."""
        recent = self._recent.get(authorization)
        lookup = recent[1] if recent and monotonic() < recent[0] else self._look_up(authorization)
        actor = lookup.result() if lookup.done() else await asyncio.shield(lookup)
        if actor is None:
            raise Refusal(Code.UNAUTHENTICATED, "This token is unknown or revoked. Ask for a new one.")
        return actor

    def _look_up(self, authorization: bytes) -> asyncio.Task[tokens.Actor | None]:
        bearer = _BEARER.fullmatch(authorization[:1024])
        if bearer is None or len(authorization) > 1024:
            raise Refusal(
                Code.UNAUTHENTICATED,
                "Send Authorization: Bearer TOKEN. `runroster token create` makes a token.",
            )

        def forget_failure(lookup: asyncio.Task[tokens.Actor | None]) -> None:
            if lookup.cancelled() or lookup.exception():
                self._recent.pop(authorization, None)

        lookup = asyncio.create_task(tokens.identify(self._database, bearer[1].decode()))
        lookup.add_done_callback(forget_failure)
        if len(self._recent) >= MAX_REMEMBERED:
            self._recent.clear()
        self._recent[authorization] = (monotonic() + FRESH_SECONDS, lookup)
        return lookup
