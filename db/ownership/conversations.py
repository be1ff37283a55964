"""Conversations: creating, editing and finding them."""

from sqlalchemy import insert, select, update

from .. import json_text, records, visibility
from ..engine import locks, retries
from ..engine.listings import Listing
from ..engine.lookups import by
from ..engine.statements import Query, statement
from ..engine.vectors import change
from ..engine.writes import Write
from ..enums import EventKind, SessionRole
from ..errors import retired
from ..json_text import JsonObject
from ..rows import ConversationRow, Row
from ..tables import Expression, conversations, labels
from ..tables import sessions as session_table
from ..values import LEFT_OUT, LeftOut, given
from . import sessions

_conversation = conversations.c
_VISIBLE = select(*records.CONVERSATION).where(visibility.CONVERSATION)

BY_ID = by(ConversationRow, _VISIBLE, _conversation.conversation_id)
ALL = Listing(
    "conversations", _VISIBLE, (_conversation.created_at, _conversation.conversation_id), newest_first=True
)
WITH_LABEL = Listing(
    ALL.name,
    _VISIBLE.join_from(labels, conversations, _conversation.conversation_id == labels.c.conversation_id),
    (labels.c.created_at, labels.c.conversation_id),
    newest_first=True,
    filters=(labels.c.label,),
)
LAST_SEQUENCE = by(
    Row,
    select(_conversation.last_event_sequence).where(visibility.CONVERSATION),
    _conversation.conversation_id,
)


class _Twin(locks.Locked, retries.Twin):
    pass


class _Details(locks.Locked):
    title: str | None
    labels: list[str]
    metadata: str


@locks.on_conversation(_Twin)
def _lock_twin(conversation_id: str) -> list[Expression]:
    return [retries.stored_hash(conversations, conversation_id)]


@locks.on_conversation(_Details)
def _lock_details(conversation_id: str) -> list[Expression]:
    return [_conversation.title, _conversation.labels, _conversation.metadata]


@statement()
def _insert(
    conversation_id: str,
    title: str | None,
    labels: list[str],
    metadata: str,
    input_hash: bytes,
    agent_id: str | None,
) -> Query:
    row = insert(conversations).values(
        conversation_id=conversation_id, title=title, labels=labels, metadata=metadata, input_hash=input_hash
    )
    # The Session is the main statement and so goes in first: every race for an id is decided by its key.
    root = insert(session_table).values(session_id=conversation_id, conversation_id=conversation_id)
    return root.values(role=SessionRole.COORDINATOR, agent_id=agent_id, title=title).add_cte(
        row.cte("created")
    )


@change
def _update(conversation_id: str, title: str | None, labels: list[str], metadata: str) -> Query:
    this = _conversation.conversation_id == conversation_id
    return update(conversations).where(this).values(title=title, labels=labels, metadata=metadata)


@change
def _retitle_root(session_id: str, title: str | None) -> Query:
    return update(session_table).where(session_table.c.session_id == session_id).values(title=title)


def _distinct(labels: list[str] | None) -> list[str]:
    return list(dict.fromkeys(labels or ()))


async def create(
    write: Write,
    conversation_id: str,
    title: str | None = None,
    agent_id: str | None = None,
    labels: list[str] | None = None,
    metadata: JsonObject | None = None,
) -> ConversationRow:
    input_hash = json_text.fingerprint(
        {"title": title, "agent_id": agent_id, "labels": labels, "metadata": metadata}
    )
    taken = await write.maybe(sessions.describe([conversation_id]))
    if taken is None:
        stored = json_text.dumps(metadata)
        await write.all(_insert(conversation_id, title, _distinct(labels), stored, input_hash, agent_id))
        await write.lock(locks.conversation(conversation_id))
        write.emit(EventKind.CONVERSATION_CREATED, session_id=conversation_id)
    elif taken["role"] != SessionRole.COORDINATOR:
        raise sessions.already_exists(taken)
    elif twin := await write.try_lock(_lock_twin(conversation_id)):
        retries.is_replay(twin["stored_hash"], input_hash, "conversationId", conversation_id)
    else:
        raise retired("Conversation", conversation_id)
    return await write.one(BY_ID(conversation_id))


async def edit(
    write: Write,
    conversation_id: str,
    title: str | LeftOut | None = LEFT_OUT,
    labels: list[str] | LeftOut | None = LEFT_OUT,
    metadata: JsonObject | LeftOut | None = LEFT_OUT,
    request_id: str | None = None,
) -> ConversationRow:
    """A field that is left out stays as it is, and a null one is cleared."""
    old = await write.lock(_lock_details(conversation_id))
    input = given({"action": "update", "title": title, "labels": labels, "metadata": metadata})
    if not await retries.is_repeat(write, request_id, input):
        new = old["title"] if title is LEFT_OUT else title
        new_labels = old["labels"] if labels is LEFT_OUT else _distinct(labels)
        new_metadata = old["metadata"] if metadata is LEFT_OUT else json_text.dumps(metadata)
        values = {"title": new, "labels": new_labels, "metadata": new_metadata}
        if differing := [name for name, value in values.items() if value != old[name]]:
            write.apply(_retitle_root(conversation_id, new))
            write.apply(_update(conversation_id, new, new_labels, new_metadata))
            write.emit(EventKind.CONVERSATION_UPDATED, details={"fields": differing})
    return await write.one(BY_ID(conversation_id))
