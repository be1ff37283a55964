"""Events, and the subscription that streams them."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import datetime
from typing import Annotated

import strawberry

from ..db import tables, values
from ..db.enums import EventKind
from ..executor import Value, root_field
from ..resolvers import fields
from ..resolvers.context import Context
from .declarations import argument, field, resolved, stored
from .inputs import CONVERSATION_ID
from .references import ARun, ASession
from .scalars import JSON


@strawberry.type(description="One entry of a Conversation's audit log and live feed.")
class Event:
    sequence: int = field("Its number in the Conversation: 1, 2, 3, with no gaps.")
    kind: EventKind = field("What happened.")
    created_at: datetime = field("When it happened.")
    actor: str = field("The name of the token that caused it, or `system`.")
    run: ARun | None = resolved(
        fields.run_unless_deleted, "The Run that it is about, as it is now, unless deleted."
    )
    session: ASession | None = resolved(
        fields.session_unless_deleted, "The Session that it is about, as it is now, unless deleted."
    )
    details: JSON = stored(tables.events.c.details, "Ids and statuses as they were then. Never message text.")


@strawberry.type(description="Live feeds, over the WebSocket protocol graphql-transport-ws.")
class Subscription:
    @root_field(
        description="A Conversation's Events, each once and in order, until it is deleted. Read its "
        "`lastEventSequence` with your query and subscribe after that. To reconnect, give the last sequence "
        "that you got.\n\nRefusals: `NOT_FOUND`, `INVALID_INPUT`."
    )
    @staticmethod
    async def conversation_events(
        context: Context,
        conversation_id: Annotated[str, argument(CONVERSATION_ID)],
        after_sequence: Annotated[
            int | None, argument("Start after this Event. By default, start now.")
        ] = None,
    ) -> AsyncGenerator[Value[Event], None]:
        feed = context.services.feed.follow(
            values.identifier(conversation_id, "conversationId"), after_sequence
        )
        async with aclosing(feed):
            async for event in feed:
                yield event
