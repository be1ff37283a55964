"""What the feeds poll: which Conversations have changed, and whether what they saw before is still stored."""

from sqlalchemy import Integer, cast, column, delete, func, null, select, table, true, union_all

from .. import indexes, times, visibility
from ..engine.lookups import by, lookup
from ..engine.statements import Query, statement
from ..rows import Row
from ..tables import SelectQuery, conversations, events, tombstones
from ..times import Time
from . import retired_ids

TOMBSTONE_SECONDS = 600
# Another application's transaction in the same database may stay open for hours. None of ours does.
LONGEST_WRITE_SECONDS = 60

_conversation, _event, _tombstone = conversations.c, events.c, tombstones.c
_activity = table("pg_stat_activity", column("datname"), column("backend_xid"), column("xact_start")).c


class Latest(Row):
    last_event_sequence: int
    # After a failover or a restore, a number may be given to another Event. Its time tells the two apart.
    last_event_at: Time | None


class Fate(Row):
    # Of the Event with that number, even if it is hidden.
    created_at: Time | None
    was_deleted: bool


def _time_of(conversation_id: object, sequence: object) -> SelectQuery:
    found = select(_event.created_at).where(
        _event.conversation_id == conversation_id, _event.sequence == sequence
    )
    return found.correlate_except(events)


LAST_EVENT_AT = _time_of(_conversation.conversation_id, _conversation.last_event_sequence).scalar_subquery()
LATEST = by(
    Latest,
    select(
        *_conversation["conversation_id", "last_event_sequence"], LAST_EVENT_AT.label("last_event_at")
    ).where(visibility.CONVERSATION),
    _conversation.conversation_id,
    home="conversation_id",
)


@lookup(Fate)
def fate(conversation_id: str, sequence: int) -> SelectQuery:
    was_deleted = retired_ids.has(retired_ids.session(conversation_id)).label("was_deleted")
    return select(_time_of(conversation_id, sequence).scalar_subquery().label("created_at"), was_deleted)


@statement(tuple[Time, str | None])
def horizon() -> Query:
    """A time before which no write that has yet to commit made an Event, and the most recently active Conversation."""
    writing = _activity.datname == func.current_database(), _activity.backend_xid.is_not(None)
    oldest = func.least(func.now(), select(func.min(_activity.xact_start)).where(*writing).scalar_subquery())
    busiest = indexes.CONVERSATIONS_BY_ACTIVITY.select(_conversation.conversation_id, backward=True).limit(1)
    return select(
        func.greatest(oldest, func.now() - times.seconds(LONGEST_WRITE_SECONDS)), busiest.scalar_subquery()
    )


@statement(tuple[str, str | None, int | None])
def since(time: Time) -> Query:
    """The id, tenant and last Event's number of those active since then. A deleted one has no number."""
    columns = _conversation["conversation_id", "tenant", "last_event_sequence"]
    active = indexes.CONVERSATIONS_BY_ACTIVITY.select(*columns)
    active = active.where(_conversation.last_activity_at >= time, visibility.CONVERSATION)
    deleted = select(_tombstone.conversation_id, _tombstone.tenant, cast(null(), Integer))
    return select(union_all(active, deleted.where(_tombstone.deleted_at >= time)).subquery())


@statement()
def remove_old_tombstones() -> Query:
    old = _tombstone.deleted_at < func.now() - times.seconds(TOMBSTONE_SECONDS)
    return delete(tombstones).where(old).returning(true())
