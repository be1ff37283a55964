"""Who is calling. What each role may do is checked by the resolvers.

The tokens in use are remembered, and the watchdog checks them all again in a few statements. So a request seldom
waits for a lookup, however many different tokens there are.
"""

import asyncio
import re
from dataclasses import dataclass
from time import monotonic

from ..db.access import links, tokens
from ..db.actors import Actor
from ..db.engine.database import Database
from ..db.errors import Code, Refusal
from ..resolvers.loaders import Loaders

# A token outlives its revocation or its end by at most this long.
FRESH_SECONDS = 1.6
RECHECK_SECONDS = 0.75
IDLE_SECONDS = 30
MAX_REMEMBERED = 30_000
TOKENS_PER_STATEMENT = 2000

_BEARER = re.compile(rb"\s*bearer\s+([!-~]{1,256})\s*", re.IGNORECASE)


@dataclass(slots=True)
class _Known:
    actor: Actor
    digest: bytes
    checked_at: float
    used_at: float


class Access:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._load = Loaders(database).load
        self._known: dict[bytes, _Known] = {}

    async def identify(self, authorization: bytes) -> Actor:
        """The holder of an Authorization value."""
        if actor := self._remembered(authorization):
            return actor
        bearer = _BEARER.fullmatch(authorization) if len(authorization) <= 1024 else None
        if bearer is None:
            message = (
                "Send Authorization: Bearer TOKEN. Open this address in a browser to see how to get one."
            )
            raise Refusal(Code.UNAUTHENTICATED, message)
        digest, now = tokens.digest(bearer[1].decode()), monotonic()
        (holder,) = await self._load(tokens.holder, [digest])
        if holder is None:
            raise Refusal(
                Code.UNAUTHENTICATED, "This token is unknown, expired or revoked. Ask for a new one."
            )
        actor = tokens.actor_of(holder)
        if links.is_browser_token(bearer[1].decode()):
            # Each renewal moves its end, which a remembered actor would not show.
            return actor
        # Only the usual spelling is remembered, or one token could fill the memory with its variants.
        if len(self._known) < MAX_REMEMBERED and len(authorization) == len("Bearer ") + len(bearer[1]):
            self._known[authorization] = _Known(actor, digest, now, now)
        return actor

    async def are_valid(self, authorizations: list[bytes]) -> list[bool]:
        """Those that must be looked up share a statement."""

        async def is_valid(authorization: bytes) -> bool:
            try:
                return bool(await self.identify(authorization))
            except Refusal as refusal:
                if refusal.code != Code.UNAUTHENTICATED:
                    raise
                return False

        unknown = [each for each in authorizations if self._remembered(each) is None]
        found = dict(zip(unknown, await asyncio.gather(*map(is_valid, unknown)), strict=True))
        return [found.get(each, True) for each in authorizations]

    def _remembered(self, authorization: bytes) -> Actor | None:
        known, now = self._known.get(authorization), monotonic()
        if known is None or now - known.checked_at >= FRESH_SECONDS:
            return None
        known.used_at = now
        return known.actor

    async def recheck(self) -> None:
        now = monotonic()
        self._known = {key: known for key, known in self._known.items() if now - known.used_at < IDLE_SECONDS}
        due = [pair for pair in self._known.items() if now - pair[1].checked_at > RECHECK_SECONDS]
        for start in range(0, len(due), TOKENS_PER_STATEMENT):
            some, now = due[start : start + TOKENS_PER_STATEMENT], monotonic()
            found = await self._database.fetch(tokens.dead_among([known.digest for _, known in some]))
            dead = {digest for (digest,) in found}
            for authorization, known in some:
                if known.digest in dead:
                    self._known.pop(authorization, None)
                else:
                    known.checked_at = now
