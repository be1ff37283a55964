"""Bearer tokens. Only their hashes are stored."""

import secrets
from hashlib import sha256

from sqlalchemy import LargeBinary, func, insert, select, update

from ..engine.database import Database
from ..engine.statements import Row, Statement, param
from ..engine.writes import SYSTEM, Actor, refusing
from ..errors import Code, Refusal, invalid, not_found
from ..tables import tokens

__all__ = ["ROLES", "Actor", "create", "identify", "listing", "revoke"]

ROLES = ("reader", "user", "coordinator", "admin")

_SECRET_HASH = param("secret_hash", LargeBinary)
_VALID = tokens.c.revoked_at.is_(None)
_CREATE = Statement(insert(tokens).values(secret_hash=_SECRET_HASH, name=param("name"), role=param("role")))
_LIST = Statement(
    select(tokens.c.name, tokens.c.role, tokens.c.created_at, tokens.c.revoked_at).order_by(
        tokens.c.created_at
    )
)
_REVOKE = Statement(
    update(tokens)
    .where(tokens.c.name == param("name"))
    .values(revoked_at=func.coalesce(tokens.c.revoked_at, func.now()))
    .returning(tokens.c.name)
)
_IDENTIFY = Statement(
    select(tokens.c.name, tokens.c.role).where(tokens.c.secret_hash == _SECRET_HASH, _VALID)
)


def _hash(secret: str) -> bytes:
    # A fast hash is enough for 256 random bits.
    return sha256(secret.encode(errors="replace")).digest()


async def create(database: Database, name: str, role: str) -> str:
    """Returns the secret, which cannot be read back."""
    if name == SYSTEM.name:
        raise invalid("name", f"{name!r} stands for Runroster itself in Events: choose another")
    secret = f"rr_{secrets.token_urlsafe(32)}"
    taken = Refusal(Code.INVALID_INPUT, f"A token named {name!r} exists. Revoke it, or choose another name.")
    with refusing(one_valid_token_per_name=lambda: taken):
        await database.fetch(_CREATE, secret_hash=_hash(secret), name=name, role=role)
    return secret


async def listing(database: Database) -> list[Row]:
    return await database.fetch(_LIST)


async def revoke(database: Database, name: str) -> None:
    if not await database.fetch(_REVOKE, name=name):
        raise not_found("token", name, "the name")


async def identify(database: Database, secret: str) -> Actor | None:
    rows = await database.fetch(_IDENTIFY, secret_hash=_hash(secret))
    return Actor(*rows[0]) if rows else None
