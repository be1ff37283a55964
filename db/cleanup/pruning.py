"""Finding the Conversations that have been inactive for long, and deleting one only if it still is."""

from collections.abc import AsyncIterator

from sqlalchemy import func, select

from .. import indexes, visibility
from ..actors import Actor
from ..control import mutations
from ..engine import listings, locks
from ..engine.database import Database
from ..engine.lines import StillBusy
from ..engine.listings import Filter, Listing, equal, period
from ..engine.statements import Query, statement
from ..engine.writes import Write
from ..ownership import changes
from ..plans import any_row, unindexed
from ..rows import Row
from ..tables import Expression, Timestamp, conversations, turns
from ..times import Time
from . import deletion

PAGE_SIZE = 500

_conversation, _turn = conversations.c, turns.c


class Inactive(Row):
    conversation_id: str
    tenant: str | None
    run_count: int
    last_activity_at: Time
    last_event_sequence: int


# A Turn can outlast its Run, and its heartbeats make no Event.
_HAS_LEASED_TURN = any_row(
    indexes.ACTIVE_TURNS_BY_RUN.select(key=[_conversation.conversation_id]).where(
        unindexed(_turn.lease_expires_at > func.now())
    )
)
_IS_AT_REST = _conversation.live_run_id.is_(None) & ~_HAS_LEASED_TURN


def _inactive_since(time: Expression) -> Expression:
    """The stored time is indexed, but may trail the latest Event by a second, so that Event is looked at too."""
    return func.coalesce(changes.LAST_EVENT_AT, _conversation.last_activity_at) < time


_LISTING = Listing(
    "inactive conversations",
    select(*(_conversation[name] for name in Inactive.__annotations__)).where(
        visibility.CONVERSATION, _IS_AT_REST
    ),
    (_conversation.last_activity_at, _conversation.conversation_id),
    (indexes.CONVERSATIONS_BY_ACTIVITY, indexes.TENANT_CONVERSATIONS_BY_ACTIVITY),
    filters=(
        *period(_conversation.last_activity_at),
        Filter("inactive_since", Timestamp, _inactive_since),
        *equal(_conversation.tenant),
    ),
)


class _Now(locks.Locked):
    is_at_rest: bool


@locks.on_conversation(_Now)
def _lock(conversation_id: str) -> list[Expression]:
    return [_IS_AT_REST.label("is_at_rest")]


@statement(tuple[Time])
def clock() -> Query:
    """The database's clock wrote the times, so it decides what is old. The caller's own may be wrong."""
    return select(func.now())


def inactive(database: Database, since: Time, tenant: str | None) -> AsyncIterator[list[Inactive]]:
    """Pages of those with no live Run and no Event from that time on, longest inactive first."""
    filters = {"until": since, "inactive_since": since} | ({} if tenant is None else {"tenant": tenant})
    return listings.every_page(database, _LISTING, PAGE_SIZE, filters=filters)


async def delete_unless_changed(database: Database, actor: Actor, listed: Inactive) -> bool:
    """Returns whether the Conversation is gone. It stays if anything has happened in it since it was listed."""

    async def rule(write: Write) -> bool:
        now = await write.try_lock(_lock(listed["conversation_id"]))
        if now is None:
            return True
        if not now["is_at_rest"] or write.conversation.last_event_sequence != listed["last_event_sequence"]:
            return False
        await deletion.delete_conversation(write, listed["conversation_id"])
        return True

    try:
        is_gone, _ = await mutations.run(database, actor, rule)
    except StillBusy:
        return False
    return is_gone
