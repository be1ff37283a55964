"""Bearer tokens: storing them, and finding out whose one is. Only their hashes are stored."""

import secrets
from hashlib import sha256, sha384
from typing import NamedTuple

from sqlalchemy import (
    Delete,
    and_,
    any_,
    case,
    delete,
    func,
    insert,
    literal_column,
    or_,
    select,
    true,
    update,
)

from .. import times
from ..actors import SYSTEM, Actor, Party, Scope
from ..engine.database import Database
from ..engine.lookups import lookup
from ..engine.statements import Query, sql, statement
from ..engine.writes import refusing
from ..enums import Role
from ..errors import Code, Refusal, invalid, not_found
from ..ownership import conversations
from ..plans import unindexed
from ..rows import Row
from ..tables import Expression, SelectQuery, tokens, turns
from ..times import Time

# After its Turn has ended a Turn token is still known for so long, so that its holder can learn of that.
TURN_GRACE_SECONDS = 60
REMOVALS_PER_STEP = 1000

# A token with a scope or an end has its own prefix and hash. A server of release 0.1.0 would take it for a token
# with neither, and looks only for SHA-256.
_PREFIX, _LIMITED_PREFIX = "rr_", "rrs_"

_token, _turn = tokens.c, turns.c


class Stored(NamedTuple):
    name: str
    role: Role
    tenant: str | None = None
    conversation_id: str | None = None
    run_id: str | None = None
    session_id: str | None = None
    turn_id: str | None = None
    maker_id: str | None = None


class Issued(Row):
    token_id: str
    expires_at: Time | None


class Listed(Row):
    name: str
    role: Role
    tenant: str | None
    conversation_id: str | None
    created_at: Time
    expires_at: Time | None
    revoked_at: Time | None


class Holder(Issued):
    name: str
    role: Role
    tenant: str | None
    conversation_id: str | None
    run_id: str | None
    session_id: str | None
    turn_id: str | None
    maker_id: str | None
    makers_maker_id: str | None


def digest(secret: str) -> bytes:
    # A fast hash is enough for 256 random bits.
    return (sha384 if secret.startswith(_LIMITED_PREFIX) else sha256)(
        secret.encode(errors="replace")
    ).digest()


def new_secret(limited: bool) -> str:
    return (_LIMITED_PREFIX if limited else _PREFIX) + secrets.token_urlsafe(32)


def check_name(name: str) -> None:
    if name == SYSTEM.name:
        raise invalid("name", f"{name!r} stands for Runroster itself in Events: choose another")


@statement(Issued)
def store(
    secret_hash: bytes,
    seconds: int | None,
    latest_end: Time | None,
    name: str,
    role: Role,
    tenant: str | None,
    conversation_id: str | None,
    run_id: str | None,
    session_id: str | None,
    turn_id: str | None,
    maker_id: str | None,
) -> Query:
    values = dict(locals())
    values["expires_at"] = func.least(
        func.now() + times.seconds(values.pop("seconds")), values.pop("latest_end")
    )
    return insert(tokens).values(values).returning(_token.token_id, _token.expires_at)


_FROM_COMMAND_LINE = _token.maker_id.is_(None)
_EXPIRED = _token.expires_at <= func.now()


@statement(Listed)
def listing() -> Query:
    return (
        select(*(_token[name] for name in Listed.__annotations__))
        .where(_FROM_COMMAND_LINE)
        .order_by(_token.created_at)
    )


@statement(tuple[str])
def _revoke(name: str, only_expired: bool) -> Query:
    named = update(tokens).where(_FROM_COMMAND_LINE, _token.name == name, ~sql(only_expired) | _EXPIRED)
    return named.values(revoked_at=func.coalesce(_token.revoked_at, func.now())).returning(_token.name)


_turn_lasts = (
    select(true())
    .where(
        _turn.session_id == _token.session_id,
        _turn.turn_id == _token.turn_id,
        unindexed(_turn.run_id == _token.run_id),
    )
    .where(func.coalesce(_turn.finished_at > func.now() - times.seconds(TURN_GRACE_SECONDS), True))
    .correlate(tokens)
    .scalar_subquery()
    .is_not(None)
)


def _is_unrevoked(token_id: Expression, generations: int) -> Expression:
    """Whether that token and its makers are. One that `createToken` made can make only Turn tokens, which make none."""
    maker = tokens.alias(f"maker_{generations}")
    valid = maker.c.revoked_at.is_(None)
    if generations > 1:
        valid &= _is_unrevoked(maker.c.maker_id, generations - 1)
    found = select(valid).where(maker.c.token_id == token_id).correlate_except(maker).scalar_subquery()
    return case((token_id.is_(None), true()), else_=found)


_IS_VALID = and_(
    _token.revoked_at.is_(None),
    _EXPIRED.is_not(True),
    or_(_token.turn_id.is_(None), _turn_lasts),
    _is_unrevoked(_token.maker_id, 2),
)


@lookup(Holder)
def holder(secret_hash: bytes) -> SelectQuery:
    """The token with this hash, while it is valid."""
    maker = tokens.alias("maker")
    makers_maker = select(maker.c.maker_id).where(maker.c.token_id == _token.maker_id).correlate_except(maker)
    columns = dict(_token.items(), makers_maker_id=makers_maker.scalar_subquery().label("makers_maker_id"))
    return select(*(columns[name] for name in Holder.__annotations__)).where(
        _token.secret_hash == secret_hash, _IS_VALID
    )


@statement(tuple[bytes])
def dead_among(secret_hashes: list[bytes]) -> Query:
    given = func.unnest(secret_hashes).table_valued("secret_hash").render_derived("given").c.secret_hash
    return select(given).where(
        select(_IS_VALID).where(_token.secret_hash == given).scalar_subquery().is_not(True)
    )


def actor_of(row: Holder) -> Actor:
    scope = Scope(row["tenant"], row["conversation_id"])
    session_id, turn_id = row["session_id"], row["turn_id"]
    family, *made = filter(None, (row["makers_maker_id"], row["maker_id"], row["token_id"]))
    return Actor(
        row["name"],
        Role(row["role"]),
        scope if any(scope) else None,
        {"session_id": session_id, "turn_id": turn_id} if session_id and turn_id else None,
        row["token_id"],
        row["maker_id"],
        row["expires_at"],
        row["run_id"],
        Party(family, made[0] if made else family),
    )


def _remove_some(*where: Expression) -> Delete:
    address = literal_column("ctid")
    some = select(address).select_from(tokens).where(*where).limit(REMOVALS_PER_STEP).correlate(None)
    return delete(tokens).where(
        address == any_(func.array(some.with_for_update(skip_locked=True).scalar_subquery()))
    )


@statement()
def _remove_expired() -> Query:
    # The first token ever stays, because `serve` prints an admin token for a database that has never had one.
    first = tokens.alias("first")
    first_id = (
        select(first.c.token_id).where(first.c.maker_id.is_(None)).order_by(first.c.created_at).limit(1)
    )
    return _remove_some(_EXPIRED, _token.token_id != first_id.scalar_subquery()).returning(true())


@statement()
def _remove_of_ended_turns() -> Query:
    return _remove_some(_token.turn_id.is_not(None), ~_turn_lasts).returning(true())


async def remove_expired(database: Database) -> bool:
    """Remove one batch of rows. Returns whether there may be more."""
    return REMOVALS_PER_STEP in [
        len(await database.fetch(each())) for each in (_remove_expired, _remove_of_ended_turns)
    ]


async def create(
    database: Database,
    name: str,
    role: Role,
    scope: Scope | None = None,
    expires_in_seconds: int | None = None,
) -> str:
    """As the command line does. Returns the secret, which cannot be read back."""
    check_name(name)
    tenant, conversation_id = scope or (None, None)
    if conversation_id is not None and not await database.fetch(conversations.BY_ID(conversation_id)):
        raise not_found("Conversation", conversation_id, "--conversation")
    secret = new_secret(limited=scope is not None or expires_in_seconds is not None)
    await database.fetch(_revoke(name, True))
    taken = Refusal(Code.INVALID_INPUT, f"A token named {name!r} exists. Revoke it, or choose another name.")
    with refusing(one_valid_token_per_name=lambda: taken):
        await database.fetch(
            store(digest(secret), expires_in_seconds, None, *Stored(name, role, tenant, conversation_id))
        )
    return secret


async def revoke(database: Database, name: str) -> None:
    if not await database.fetch(_revoke(name, False)):
        raise not_found("token", name, "the name")
