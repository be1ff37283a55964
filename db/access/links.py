"""Sign-in links for browsers, and the tokens that they turn into.

A browser's history keeps every address for good, so a link holds no token. It holds a code that can be exchanged for
one, once. Both live in the same row of the tokens table, so `token list` and `token revoke` cover them.
"""

import secrets
from hashlib import sha512

from sqlalchemy import Update, func, true, update

from .. import tables, times
from ..engine.database import Database
from ..engine.statements import Query, statement
from ..enums import Role
from . import tokens

# How long a link waits to be opened, and how long its token outlasts the last renewal by an open page.
LIFETIME_SECONDS = 24 * 3600

# No other token has a dot in it. Since the hash covers this mark, no other token can be passed off as renewable.
_MARK = ".browser"

_token = tables.tokens.c


def is_browser_token(secret: str) -> bool:
    return secret.endswith(_MARK)


def _code_digest(code: str) -> bytes:
    """No token is looked up by this hash, so a code is never accepted as one."""
    return sha512(code.encode(errors="replace")).digest()


def _update_if_valid(known_hash: bytes) -> Update:
    return (
        update(tables.tokens)
        .where(_token.secret_hash == known_hash, _token.revoked_at.is_(None), _token.expires_at > func.now())
        .returning(true())
    )


@statement()
def _prolong(known_hash: bytes, new_hash: bytes) -> Query:
    end = func.now() + times.seconds(LIFETIME_SECONDS)
    return _update_if_valid(known_hash).values(secret_hash=new_hash, expires_at=end)


@statement()
def _revoke(known_hash: bytes) -> Query:
    return _update_if_valid(known_hash).values(revoked_at=func.now())


async def create(database: Database, role: Role) -> str:
    """Returns the code for a new link."""
    code, stored = secrets.token_urlsafe(32), tokens.Stored(f"graphiql-{secrets.token_hex(4)}", role)
    await database.fetch(tokens.store(_code_digest(code), LIFETIME_SECONDS, None, *stored))
    return code


async def redeem(database: Database, code: str) -> str | None:
    """Uses up the code and returns its token, or None if the link is dead."""
    secret = tokens.new_secret(limited=True) + _MARK
    return secret if await database.fetch(_prolong(_code_digest(code), tokens.digest(secret))) else None


async def renew(database: Database, secret: str) -> None:
    """Does nothing to a token that is dead or came from no link."""
    if is_browser_token(secret):
        await database.fetch(_prolong(tokens.digest(secret), tokens.digest(secret)))


async def revoke(database: Database, secret: str) -> None:
    """Leaves a token that came from no link alone, because programs may be using it."""
    if is_browser_token(secret):
        await database.fetch(_revoke(tokens.digest(secret)))
