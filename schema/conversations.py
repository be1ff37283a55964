"""Conversations, and the mutations that create and edit them."""

from datetime import datetime
from typing import Annotated

import strawberry

from ..db import tables
from ..db.ownership import conversations, events, runs
from ..executor import Parents, Vector, vector_field
from ..resolvers import fields
from ..resolvers.context import Context
from ..resolvers.mutations import COORDINATOR
from ..resolvers.paging import Filtered
from .declarations import argument, field, global_id, mutation, optional, resolved, stored
from .inputs import CONVERSATION_ID, METADATA, METADATA_PATCH, REQUEST_ID
from .payloads import ConversationPayload
from .references import AnEvent, ARun, ASession
from .relay import Node, connection, paged
from .runs import Statuses
from .scalars import JSON

_column = tables.conversations.c


@strawberry.type(description="A long-lived chat with one root coordinator Session. It owns sequential Runs.")
class Conversation(Node):
    id: strawberry.ID = global_id("Conversation")
    conversation_id: str = field("Your id for it, which is also its root Session's id.")
    title: str | None = stored(_column.title, "A name to show.")
    labels: list[str] = stored(_column.labels, "Labels by which `conversations` can filter.")
    metadata: JSON = stored(_column.metadata, METADATA)
    tenant: str | None = field("Whose it is. A token that is scoped to a tenant reaches only that tenant's.")
    created_at: datetime = field("When it was created.")
    last_activity_at: datetime = field("The time of its latest Event, which it may trail by 1 s.")
    root_session: ASession = resolved(fields.root_session, "The Session that coordinates all its Runs.")
    live_run: ARun | None = resolved(
        fields.live_run, "Its STARTING, RUNNING or PAUSED Run. There is at most one."
    )
    latest_run: ARun | None = resolved(
        fields.latest_run,
        "Its Run with the highest number. To learn a Session's Run, ask `Session.ownerRun`.",
    )
    run_count: int = field("How many Runs it has, deleted ones aside.")
    last_event_sequence: int = field(
        "The number of its newest Event. The fields read with it are at least that new, so a subscription "
        "after it misses nothing."
    )
    events = paged(events.OF_CONVERSATION, AnEvent, "Its audit log, oldest first.")

    @vector_field(
        description="One of its Runs, or null. Give exactly one argument.",
        reads=frozenset({"conversation_id"}),
    )
    @staticmethod
    def run(
        rows: Parents,
        context: Context,
        number: Annotated[int | None, argument("The Run's number.")] = None,
        originating_message_id: Annotated[
            str | None, argument("The chat message that led to the Run.")
        ] = None,
    ) -> Vector[ARun | None]:
        return fields.run_of_conversation(rows, context, number, originating_message_id)

    @connection(ARun, "The timeline: its Runs, newest first.", "conversation_id")
    @staticmethod
    def runs(status: Statuses = None) -> Filtered:
        return Filtered(runs.OF_CONVERSATION, {"status": status})


@strawberry.input(description="A new Conversation.")
class CreateConversationInput:
    conversation_id: str = field("Your id for it and for its root Session. It also identifies a retry.")
    title: str | None = optional("A name to show, for the root Session too.")
    agent_id: str | None = optional("The agent that the root Session runs.")
    labels: list[str] | None = optional("Labels by which `conversations` can filter.")
    metadata: JSON | None = optional(METADATA)
    tenant: str | None = optional("Your id for whose it is, for good. A tenant's token implies its own.")


@strawberry.input(
    description="Changes to a Conversation. A field left out stays as it is, and null clears it."
)
class UpdateConversationInput:
    conversation_id: str = field(CONVERSATION_ID)
    title: str | None = optional("The new title, for the root Session too.")
    labels: list[str] | None = optional("Labels that replace all the old ones.")
    metadata: JSON | None = optional("An object that replaces the old one whole.")
    metadata_patch: JSON | None = optional(f"{METADATA_PATCH} Not together with `metadata`.")
    tenant: str | None = optional(
        "A tenant for a Conversation that has none, for good. It needs a token with no scope."
    )
    request_id: str | None = optional(REQUEST_ID)


@strawberry.type
class ConversationMutations:
    create_conversation = mutation(
        conversations.create,
        COORDINATOR,
        CreateConversationInput,
        ConversationPayload,
        "Create a Conversation and its root Session. It has no Run yet.",
        "IDEMPOTENCY_CONFLICT SESSION_ALREADY_MAPPED ID_RETIRED ID_TAKEN",
    )
    update_conversation = mutation(
        conversations.edit,
        COORDINATOR,
        UpdateConversationInput,
        ConversationPayload,
        "Change a Conversation's title, labels or metadata, or give it its tenant.",
        "NOT_FOUND IDEMPOTENCY_CONFLICT",
    )
