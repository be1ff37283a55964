"""Conversations: creating, editing and finding them."""

from sqlalchemy import Text, any_, insert, select, true, update

from .. import indexes, json_text, records, visibility
from .. import metadata as metadata_patches
from ..engine import locks, retries
from ..engine.listings import Filter, Listing, equal, period
from ..engine.lookups import by
from ..engine.statements import Query, statement
from ..engine.vectors import change
from ..engine.writes import Write
from ..enums import EventKind, SessionRole
from ..errors import Retired, forbidden, invalid
from ..json_text import JsonObject
from ..plans import Index, is_only, probe
from ..rows import ConversationRow
from ..tables import Expression, TableColumn, conversations, labels
from ..tables import sessions as session_table
from ..values import LEFT_OUT, LeftOut, given
from . import sessions

_conversation = conversations.c
_VISIBLE = select(*records.CONVERSATION).where(visibility.CONVERSATION)

BY_ID = by(ConversationRow, _VISIBLE, _conversation.conversation_id, home="conversation_id")


def _by_time(name: str, time: TableColumn, by_time: tuple[Index, ...], *more: Filter) -> Listing:
    return Listing(
        name,
        _VISIBLE,
        (time, _conversation.conversation_id),
        by_time,
        newest_first=True,
        filters=(*equal(_conversation.tenant, _conversation.conversation_id), *period(time), *more),
        key_filter="conversation_id",
    )


# Its filter by label reads every row, and is for a token that reaches only one.
BY_CREATION = _by_time(
    "conversations",
    _conversation.created_at,
    (indexes.CONVERSATIONS_BY_CREATION, indexes.TENANT_CONVERSATIONS_BY_CREATION),
    Filter("label", Text(), lambda label: label == any_(_conversation.labels)),
)
BY_ACTIVITY = _by_time(
    "conversations by activity",
    _conversation.last_activity_at,
    (indexes.CONVERSATIONS_BY_ACTIVITY, indexes.TENANT_CONVERSATIONS_BY_ACTIVITY),
)
_labelled = probe(_VISIBLE.where(_conversation.conversation_id == labels.c.conversation_id).correlate(labels))
WITH_LABEL = Listing(
    BY_CREATION.name,
    select(_labelled).join_from(labels, _labelled, true()),
    (labels.c.created_at, labels.c.conversation_id),
    (indexes.LABELS, indexes.TENANT_LABELS),
    newest_first=True,
    filters=(*equal(labels.c.label, labels.c.tenant, labels.c.conversation_id), *period(labels.c.created_at)),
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
    tenant: str | None,
    title: str | None,
    labels: list[str],
    metadata: str,
    input_hash: bytes,
    agent_id: str | None,
) -> Query:
    row = insert(conversations).values(
        {name: value for name, value in locals().items() if name != "agent_id"}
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
def _set_tenant(conversation_id: str, tenant: str) -> Query:
    return update(conversations).where(_conversation.conversation_id == conversation_id).values(tenant=tenant)


@change
def _retitle_root(session_id: str, title: str | None) -> Query:
    # Its Conversation is named too, so that either index with the id finds it at once.
    root = session_table.c.session_id == session_id, is_only(session_table.c.conversation_id, session_id)
    return update(session_table).where(*root).values(title=title)


def _distinct(labels: list[str] | None) -> list[str]:
    return list(dict.fromkeys(labels or ()))


async def create(
    write: Write,
    conversation_id: str,
    title: str | None = None,
    agent_id: str | None = None,
    labels: list[str] | None = None,
    metadata: JsonObject | None = None,
    tenant: str | None = None,
) -> ConversationRow:
    scope = write.actor.scope
    if scope and scope.conversation_id not in (None, conversation_id):
        raise forbidden("conversationId", "This token reaches one Conversation, and cannot create another.")
    if scope and scope.tenant and tenant not in (None, scope.tenant):
        raise forbidden(
            "tenant", "This token creates Conversations only for its own tenant. Leave tenant out."
        )
    # The tenant is compared by itself, since it may be implied, or set later.
    input_hash = json_text.fingerprint(
        {"title": title, "agent_id": agent_id, "labels": labels, "metadata": metadata}
    )
    taken = await write.maybe(sessions.describe([conversation_id]))
    if taken is None:
        stored = title, _distinct(labels), json_text.dumps(metadata)
        await write.all(
            _insert(conversation_id, scope.tenant if scope else tenant, *stored, input_hash, agent_id)
        )
        await write.lock(locks.conversation(conversation_id))
        write.emit(EventKind.CONVERSATION_CREATED, session_id=conversation_id)
    elif taken["role"] != SessionRole.COORDINATOR:
        raise sessions.already_exists(write, taken)
    elif twin := await write.try_lock(_lock_twin(conversation_id)):
        same_tenant = tenant in (None, write.conversation.tenant)
        retries.is_replay(
            twin["stored_hash"] if same_tenant else b"", input_hash, "conversationId", conversation_id
        )
    else:
        raise Retired("Conversation", conversation_id)
    return await write.one(BY_ID(conversation_id))


async def edit(
    write: Write,
    conversation_id: str,
    title: str | LeftOut | None = LEFT_OUT,
    labels: list[str] | LeftOut | None = LEFT_OUT,
    metadata: JsonObject | LeftOut | None = LEFT_OUT,
    metadata_patch: JsonObject | None = None,
    tenant: str | LeftOut | None = LEFT_OUT,
    request_id: str | None = None,
) -> ConversationRow:
    """A field that is left out stays as it is, and a null one is cleared."""
    if metadata_patch is not None and metadata is not LEFT_OUT:
        raise invalid("metadataPatch", "cannot be combined with metadata")
    old = await write.lock(_lock_details(conversation_id))
    input = {"action": "update", "title": title, "labels": labels, "metadata": metadata, "tenant": tenant}
    if await retries.is_repeat(
        write, request_id, given(input | {"metadata_patch": metadata_patch or LEFT_OUT})
    ):
        return await write.one(BY_ID(conversation_id))
    new_title = old["title"] if title is LEFT_OUT else title
    new_labels = old["labels"] if labels is LEFT_OUT else _distinct(labels)
    patched = metadata_patches.patched(old["metadata"], metadata_patch)
    new_metadata = patched if metadata is LEFT_OUT else json_text.dumps(metadata)
    values = {"title": new_title, "labels": new_labels, "metadata": new_metadata}
    if differing := [name for name, value in values.items() if value != old[name]]:
        write.apply(_retitle_root(conversation_id, new_title))
        write.apply(_update(conversation_id, new_title, new_labels, new_metadata))
    if tenant is not LEFT_OUT and tenant != write.conversation.tenant:
        if write.actor.scope is not None:
            raise forbidden("tenant", "Only a token with no scope can give a Conversation its tenant.")
        if tenant is None or write.conversation.tenant is not None:
            raise invalid("tenant", f"is set once, and this Conversation's is {write.conversation.tenant!r}")
        write.apply(_set_tenant(conversation_id, tenant))
        differing.append("tenant")
    if differing:
        write.emit(EventKind.CONVERSATION_UPDATED, details={"fields": differing})
    return await write.one(BY_ID(conversation_id))
