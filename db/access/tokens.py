"""Bearer tokens. Only their hashes are stored."""

import secrets
from hashlib import sha256

from sqlalchemy import func, insert, select, update

from ..engine.database import Database
from ..engine.statements import Query, statement
from ..engine.writes import SYSTEM, Actor, refusing
from ..enums import Role
from ..errors import Code, Refusal, invalid, not_found
from ..tables import tokens
from ..times import Time

_token = tokens.c


@statement()
def _insert(secret_hash: bytes, name: str, role: Role) -> Query:
    return insert(tokens).values(locals())


@statement(tuple[str, Role, Time, Time | None])
def listing() -> Query:
    return select(*_token["name", "role", "created_at", "revoked_at"]).order_by(_token.created_at)


@statement(tuple[str])
def _revoke(name: str) -> Query:
    revoked_at = func.coalesce(_token.revoked_at, func.now())
    return update(tokens).where(_token.name == name).values(revoked_at=revoked_at).returning(_token.name)


@statement(tuple[str, Role])
def _identify(secret_hash: bytes) -> Query:
    return select(*_token["name", "role"]).where(
        _token.secret_hash == secret_hash, _token.revoked_at.is_(None)
    )


def _hash(secret: str) -> bytes:
    # A fast hash is enough for 256 random bits.
    return sha256(secret.encode(errors="replace")).digest()


async def create(database: Database, name: str, role: Role) -> str:
    """Returns the secret, which cannot be read back."""
    if name == SYSTEM.name:
        raise invalid("name", f"{name!r} stands for Runroster itself in Events: choose another")
    secret = f"rr_{secrets.token_urlsafe(32)}"
    taken = Refusal(Code.INVALID_INPUT, f"A token named {name!r} exists. Revoke it, or choose another name.")
    with refusing(one_valid_token_per_name=lambda: taken):
        await database.fetch(_insert(_hash(secret), name, role))
    return secret


async def revoke(database: Database, name: str) -> None:
    if not await database.fetch(_revoke(name)):
        raise not_found("token", name, "the name")


async def identify(database: Database, secret: str) -> Actor | None:
    rows = await database.fetch(_identify(_hash(secret)))
    return Actor(*rows[0]) if rows else None
