"""`createToken` and `revokeToken`. A token that makes another never widens role, scope or lifetime."""

from sqlalchemy import func, select, update

from ..actors import Actor
from ..engine.statements import Query, statement
from ..engine.writes import Write
from ..enums import Role
from ..errors import Code, Refusal, forbidden, invalid, not_found
from ..ownership import conversations
from ..rows import Row, TurnKey
from ..tables import conversations as conversation_table
from ..tables import tokens as token_table
from . import authority, tokens
from .tokens import Stored

DEFAULT_SECONDS = 900
MAX_SECONDS = 30 * 86_400

_token = token_table.c


class Made(tokens.Issued):
    secret: str


class _Revocable(Row):
    maker_id: str | None
    conversation_id: str | None
    # Its own, or its Conversation's.
    tenant: str | None


@statement(_Revocable)
def _revocable(token_id: str) -> Query:
    its = select(conversation_table.c.tenant).where(
        conversation_table.c.conversation_id == _token.conversation_id
    )
    tenant = func.coalesce(_token.tenant, its.scalar_subquery()).label("tenant")
    return select(_token.maker_id, _token.conversation_id, tenant).where(_token.token_id == token_id)


@statement(tuple[str])
def _revoke(token_id: str) -> Query:
    valid = update(token_table).where(_token.token_id == token_id, _token.revoked_at.is_(None))
    return valid.values(revoked_at=func.now()).returning(_token.token_id)


def _roles_made_by(role: Role) -> set[Role]:
    more = {Role.ADMIN: set(Role), Role.COORDINATOR: {Role.WORKER}}
    return {role, Role.READER} | more.get(role, set())


async def create(
    write: Write,
    role: Role,
    name: str | None = None,
    tenant: str | None = None,
    conversation_id: str | None = None,
    turn: TurnKey | None = None,
    expires_in_seconds: int | None = None,
) -> Made:
    maker = write.actor
    if [tenant, conversation_id, turn].count(None) != 2:
        raise invalid(
            "input", "needs exactly one of tenant, conversationId and turn, which is the new token's scope"
        )
    new: Stored = Stored(name or maker.name, Role(role), tenant, conversation_id, maker_id=maker.token_id)
    tokens.check_name(new.name)
    if conversation_id is not None and not await write.find(conversations.BY_ID(conversation_id)):
        raise not_found("Conversation", conversation_id, "conversationId")
    found = turn and await write.find(authority.author(turn["session_id"], turn["turn_id"]))
    if turn and not found:
        raise not_found("Turn", turn["turn_id"], "turn")
    _require_no_wider(maker, new, for_turn=turn is not None)
    if found:
        for holder in (maker, Actor(new.name, new.role)):
            authority.require_within_token(holder, found, "turn")
        authority.require_working_for(found, found["run_id"])
        new = new._replace(conversation_id=found["conversation_id"], run_id=found["run_id"])
        new = new._replace(session_id=found["session_id"], turn_id=found["turn_id"])
    secret = tokens.new_secret(limited=True)
    seconds = expires_in_seconds or (None if turn else DEFAULT_SECONDS)
    issued = await write.one(tokens.store(tokens.digest(secret), seconds, maker.expires_at, *new))
    write.changed = True
    return {"token_id": issued["token_id"], "expires_at": issued["expires_at"], "secret": secret}


def _require_no_wider(maker: Actor, new: Stored, for_turn: bool) -> None:
    if new.tenant is not None and maker.scope is not None and maker.scope.tenant != new.tenant:
        raise forbidden(
            "tenant", "A new token's scope must lie within its maker's. Name a Conversation or a Turn in it."
        )
    allowed = _roles_made_by(maker.role) - ({Role.USER, Role.ADMIN} if for_turn else set())
    if new.role not in allowed:
        raise forbidden("role", f"This token can give such a token the role {' or '.join(sorted(allowed))}.")
    if maker.maker_id is not None and not for_turn:
        field = "tenant" if new.tenant else "conversationId"
        raise forbidden(field, "A token that createToken made can make only Turn tokens. Give turn.")
    if maker.maker_id is not None and new.name != maker.name:
        raise forbidden("name", "A token that createToken made passes on its own name. Leave name out.")


async def revoke(write: Write, token_id: str) -> None:
    """The tokens that it made die with it, since they are valid only while their makers are."""
    actor, token = write.actor, await write.maybe(_revocable(token_id))
    if token is None or not actor.sees(token["conversation_id"], token["tenant"]):
        raise not_found("token", token_id, "tokenId")
    if actor.role != Role.ADMIN and token["maker_id"] != actor.token_id:
        raise Refusal(Code.FORBIDDEN, "Only its maker or an admin token can revoke a token.", field="tokenId")
    write.changed = bool(await write.all(_revoke(token_id)))
