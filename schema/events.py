"""Events, and the subscriptions."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import datetime
from typing import Annotated

import strawberry

from ..db import tables
from ..db.enums import EventKind
from ..db.errors import not_found
from ..db.ownership import changes
from ..executor import Value, root_field
from ..resolvers import fields, inputs
from ..resolvers import subjects as event_subjects
from ..resolvers.context import Context
from ..resolvers.exchanges import Exchange
from .declarations import argument, field, global_id, resolved, stored
from .inputs import CONVERSATION_ID
from .references import AConversation, ARun, ASession, ATurn
from .relay import Node
from .scalars import JSON


@strawberry.type(description="One entry of a Conversation's audit log and live feed.")
class Event(Node):
    id: strawberry.ID = global_id("Event")
    conversation: AConversation = resolved(
        fields.conversation, "The Conversation whose log it is in, as it is now."
    )
    sequence: int = field("Its number in the Conversation: 1, 2, 3, with no gaps.")
    kind: EventKind = field("What happened.")
    created_at: datetime = field("When it happened.")
    actor: str = field("The name of the token that caused it, or `system`.")
    as_turn: ATurn | None = resolved(
        fields.events_turn, "The Turn that made the write, as it is now, unless deleted."
    )
    run: ARun | None = resolved(
        fields.run_unless_deleted, "The Run that it is about, as it is now, unless deleted."
    )
    session: ASession | None = resolved(
        fields.session_unless_deleted, "The Session that it is about, as it is now, unless deleted."
    )
    details: JSON = stored(tables.events.c.details, "Ids and statuses as they were then. Never message text.")
    subjects: list[Node] = resolved(
        event_subjects.subjects, "The objects that it changed, as they are now, unless deleted."
    )
    deleted_id: strawberry.ID | None = resolved(
        event_subjects.deleted_id, "The `id` of what it deleted, to drop from caches."
    )


@strawberry.type(description="A Conversation that was created, changed or deleted.")
class ConversationChange:
    conversation: AConversation | None = field("The Conversation as it is now. Null if it was deleted.")
    deleted_id: strawberry.ID | None = field("Its `id` if it was deleted, to drop from caches.")


@strawberry.type(description="Live feeds, over the WebSocket protocol graphql-transport-ws.")
class Subscription:
    @root_field(
        description="A Conversation's Events, each once and in order, until it is deleted. Read its "
        "`lastEventSequence` with your query and subscribe after that. To reconnect, give the last sequence "
        "that you got.\n\nRefusals: `NOT_FOUND`, `INVALID_INPUT`, `HISTORY_CHANGED`."
    )
    @staticmethod
    async def conversation_events(
        context: Context,
        conversation_id: Annotated[str, argument(CONVERSATION_ID)],
        after_sequence: Annotated[
            int | None, argument("Start after this Event. By default, start now.")
        ] = None,
    ) -> AsyncGenerator[Value[Event]]:
        latest = await fields.by_id(changes.LATEST, context, conversation_id, "conversationId")
        if latest is None:
            raise not_found("Conversation", conversation_id, "conversationId")
        (context.exchange or Exchange()).note_subscribed()
        feed = context.services.feed.follow(context.reader(), conversation_id, latest, after_sequence)
        async with aclosing(feed):
            async for page in feed:
                yield page

    @root_field(
        description="Each Conversation's present state within 1 s of its creation, of any Event in it, or of its "
        "deletion. Changes may be merged, and there is no history: subscribe, and then read on the same socket."
        "\n\nRefusals: `INVALID_INPUT`, `HISTORY_CHANGED`."
    )
    @staticmethod
    async def conversation_changes(
        context: Context, tenant: Annotated[str | None, argument("Only this tenant's.")] = None
    ) -> AsyncGenerator[Value[ConversationChange]]:
        tenant, started = (
            inputs.optional_identifier(tenant, "tenant"),
            (context.exchange or Exchange()).note_subscribed,
        )
        feed = context.services.changes.follow(context.reader(), context.scope, tenant, started)
        async with aclosing(feed):
            async for page in feed:
                yield page
