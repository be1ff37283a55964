"""Conversations: creating, editing and finding them."""

from typing import Any

from sqlalchemy import insert, select, update

from .. import json_text, records, tables
from ..engine import locks, retries
from ..engine.listings import Listing
from ..engine.lookups import by
from ..engine.retries import INPUT_HASH
from ..engine.statements import CONVERSATION_ID, Row, Statement, param
from ..engine.writes import Write
from ..errors import retired
from ..tables import Texts, conversations
from . import sessions

_c = conversations.c
_VISIBLE = select(*records.CONVERSATION).where(records.CONVERSATION_VISIBLE)

BY_ID = by(_VISIBLE, _c.conversation_id)
ALL = Listing("conversations", _VISIBLE, (_c.created_at, _c.conversation_id), newest_first=True)
WITH_LABEL = Listing(
    ALL.name,
    _VISIBLE.join_from(tables.labels, conversations, _c.conversation_id == tables.labels.c.conversation_id),
    (tables.labels.c.created_at, tables.labels.c.conversation_id),
    newest_first=True,
    filters=(tables.labels.c.label,),
)
LAST_SEQUENCE = by(select(_c.last_event_sequence).where(records.CONVERSATION_VISIBLE), _c.conversation_id)

_THIS = _c.conversation_id == CONVERSATION_ID
_READ = Statement(select(*records.CONVERSATION).where(_THIS))
_LOCK_TWIN = locks.conversation_with(retries.stored_hash(conversations))
_LOCK_DETAILS = locks.conversation_with(_c.title, _c.labels, _c.metadata)
_DETAILS = {"title": param("title"), "labels": param("labels", Texts), "metadata": param("metadata")}
# The Session is the main statement and so goes in first: every race for an id is decided by its key.
_INSERT = Statement(
    insert(tables.sessions)
    .values(
        session_id=CONVERSATION_ID,
        conversation_id=CONVERSATION_ID,
        role="COORDINATOR",
        agent_id=param("agent_id"),
        title=param("title"),
    )
    .add_cte(
        insert(conversations)
        .values(conversation_id=CONVERSATION_ID, input_hash=INPUT_HASH, **_DETAILS)
        .cte("created")
    )
)
_UPDATE = Statement(
    update(conversations)
    .where(_THIS)
    .values(**_DETAILS)
    .add_cte(
        update(tables.sessions)
        .where(tables.sessions.c.session_id == CONVERSATION_ID)
        .values(title=param("title"))
        .cte("root")
    )
)


def _stored(title: str | None, labels: list[str] | None, metadata: Any) -> dict[str, Any]:
    return {
        "title": title,
        "labels": list(dict.fromkeys(labels or ())),
        "metadata": json_text.dumps(metadata),
    }


async def read(write: Write) -> Row:
    """The locked Conversation, with this write's Events counted."""
    await write.flush()
    return await write.one(_READ)


async def create(
    write: Write,
    conversation_id: str,
    title: str | None = None,
    agent_id: str | None = None,
    labels: list[str] | None = None,
    metadata: Any = None,
) -> Row:
    input_hash = json_text.fingerprint(title=title, agent_id=agent_id, labels=labels, metadata=metadata)
    taken = await write.one(sessions.DESCRIBE, session_ids=[conversation_id])
    if taken is not None and taken["role"] != "COORDINATOR":
        raise sessions.already_exists(taken)
    if taken is not None:
        twin = await write.lock(_LOCK_TWIN, conversation_id=conversation_id)
        if twin is None:
            raise retired("Conversation", conversation_id)
        retries.is_replay(twin["stored_hash"], input_hash, "conversationId", conversation_id)
        return await read(write)
    await write.all(
        _INSERT,
        conversation_id=conversation_id,
        agent_id=agent_id,
        input_hash=input_hash,
        **_stored(title, labels, metadata),
    )
    await locks.conversation(write, conversation_id)
    write.emit("CONVERSATION_CREATED", session_id=conversation_id)
    return await read(write)


async def edit(write: Write, conversation_id: str, request_id: str | None = None, **changes: Any) -> Row:
    """A field that is left out stays as it is, and a null one is cleared."""
    current = await locks.conversation(write, conversation_id, _LOCK_DETAILS)
    if not await retries.is_repeat(write, request_id, action="update", **changes):
        given = _stored(changes.get("title"), changes.get("labels"), changes.get("metadata"))
        differing = [name for name in given if name in changes and given[name] != current[name]]
        if differing:
            await write.all(
                _UPDATE, **{name: (given if name in differing else current)[name] for name in given}
            )
            write.emit("CONVERSATION_UPDATED", fields=differing)
    return await read(write)
