"""Conversations, and the mutations that create and edit them."""

from datetime import datetime

import strawberry

from ..db import tables
from ..db.ownership import conversations, events, runs
from ..resolvers import fields
from ..resolvers.mutations import COORDINATOR
from ..resolvers.paging import Filtered
from .declarations import field, global_id, mutation, optional, resolved, stored
from .inputs import CONVERSATION_ID, METADATA, REQUEST_ID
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
    created_at: datetime = field("When it was created.")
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


@strawberry.input(
    description="Changes to a Conversation. A field left out stays as it is, and null clears it."
)
class UpdateConversationInput:
    conversation_id: str = field(CONVERSATION_ID)
    title: str | None = optional("The new title, for the root Session too.")
    labels: list[str] | None = optional("Labels that replace all the old ones.")
    metadata: JSON | None = optional("An object that replaces the old one whole.")
    request_id: str | None = optional(REQUEST_ID)


@strawberry.type
class ConversationMutations:
    create_conversation = mutation(
        conversations.create,
        COORDINATOR,
        CreateConversationInput,
        ConversationPayload,
        "Create a Conversation and its root Session. It has no Run yet.",
        "IDEMPOTENCY_CONFLICT SESSION_ALREADY_MAPPED ID_RETIRED",
    )
    update_conversation = mutation(
        conversations.edit,
        COORDINATOR,
        UpdateConversationInput,
        ConversationPayload,
        "Change a Conversation's title, labels or metadata.",
        "NOT_FOUND IDEMPOTENCY_CONFLICT",
    )
