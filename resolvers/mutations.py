"""Running a mutation: who may call it, the checks on its input, and its transaction.

The order of checks is scope, role, replay, Turn. The role is judged here, the scope by the lock, and the Turn by
`db/access/authority.py`.
"""

from collections.abc import Awaitable, Callable
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

from ..db.actors import Actor
from ..db.control import mutations
from ..db.control.claims import Claim
from ..db.enums import Role
from ..db.errors import Code, Refusal, forbidden, invalid, not_found
from ..db.ownership import conversations, runs
from ..db.work import turns
from . import inputs
from .context import Context
from .exchanges import Exchange

# The roles that may call a mutation.
ADMIN = (Role.ADMIN,)
COORDINATOR = (Role.COORDINATOR, *ADMIN)
USER = (Role.USER, *COORDINATOR)
WORKER = (Role.WORKER, *COORDINATOR)
ANY_ROLE = tuple(Role)

# A larger write gets a transaction of its own, so that it cannot slow the heartbeats that would share it.
MOST_SHARED_BYTES = 16 * 1024

# A function of `db` that takes a Write, and then the input's fields by name.
Rule = Callable[..., Awaitable[Any]]


class Kind(Enum):
    """What a mutation has to do with Turns and scopes."""

    # No Turn makes it, and so no Turn token.
    PLAIN = auto()
    # A Turn may make it, and a worker token must make it as one.
    IN_RUN = auto()
    # It renews or finishes the Turn that it names.
    HOLDING = auto()
    # It is about data that may lie outside every Conversation.
    REPAIR = auto()


class Permit(NamedTuple):
    roles: tuple[Role, ...]
    kind: Kind

    def refusal(self, actor: Actor, given: dict[str, Any]) -> Refusal | None:
        if actor.role not in self.roles:
            message = f"A {actor.role} token cannot do this. It needs the role {' or '.join(self.roles)}."
            return Refusal(Code.FORBIDDEN, message)
        if self.kind is Kind.REPAIR and actor.scope is not None:
            return Refusal(Code.FORBIDDEN, "Repairs need a token with no scope, from the command line.")
        if actor.turn is not None and self.kind is Kind.PLAIN:
            return Refusal(
                Code.FORBIDDEN, "A Turn token can only write as its Turn, and renew and finish that."
            )
        if (
            self.kind is Kind.IN_RUN
            and actor.role == Role.WORKER
            and not (actor.turn or given.get("as_turn"))
        ):
            return forbidden("asTurn", "A worker token writes only as one of its Turns. Give asTurn.")
        return None


async def _admit(context: Context, permit: Permit, given: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """The input as it will be stored, and its size."""
    refusal = permit.refusal(context.actor, given)
    if refusal is None:
        return await context.account.call(inputs.check, given)
    if context.scope is not None and permit.kind is not Kind.REPAIR:
        await _require_target(context, (await context.account.call(inputs.check, given))[0])
    raise refusal


async def _require_target(context: Context, given: dict[str, Any]) -> None:
    """What is outside a token's scope does not exist for it, whatever its role. This takes no lock."""
    run_id, conversation_id = given.get("run_id"), given.get("conversation_id")
    if conversation_id is not None:
        lookup, key, missing = (
            conversations.BY_ID,
            conversation_id,
            not_found("Conversation", conversation_id, "conversationId"),
        )
    elif run_id is not None:
        lookup, key, missing = runs.BY_ID, run_id, not_found("Run", run_id, "runId")
    elif "turn_id" in given:
        key = given["session_id"], given["turn_id"]
        lookup, missing = turns.BY_ID, turns.missing(*key)
    else:
        return
    if (await context.load(lookup, [key]))[0] is None:
        raise missing


async def perform(
    context: Context, permit: Permit, rule: Rule, shared: bool, given: dict[str, Any]
) -> tuple[Any, bool]:
    """The result of `rule`, and whether it changed anything."""
    checked, size = await _admit(context, permit, given)
    as_turn = checked.pop("as_turn", None)
    if as_turn is not None and permit.kind is not Kind.IN_RUN:
        raise invalid("asTurn", "is not for this mutation, which no Turn can make. Leave it out")
    database, actor = context.services.database, context.actor
    shared = shared and size <= MOST_SHARED_BYTES
    return await mutations.run(
        database, actor, partial(rule, **checked), as_turn or actor.turn, shared=shared
    )


async def claim(context: Context, permit: Permit, given: dict[str, Any]) -> tuple[Any, bool]:
    checked, _ = await _admit(context, permit, given)
    seconds = checked.pop("wait_seconds")
    return await context.services.claims.claim(
        context.actor, context.exchange or Exchange(), Claim(**checked), seconds
    )
