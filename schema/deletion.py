"""The mutations that delete. A deleted id is retired for good."""

import strawberry

from ..db.cleanup import deletion
from ..resolvers.mutations import ADMIN, Kind
from .declarations import deletion_of, field, mutation
from .inputs import CONVERSATION_ID, RunInput
from .payloads import DeletionPayload


@strawberry.input(description="A Conversation to delete.")
class DeleteConversationInput:
    conversation_id: str = field(CONVERSATION_ID)
    cancel_live_run: bool = field("Cancel its live Run instead of refusing.", default=False)


@strawberry.input(description="Names a Session.")
class SessionInput:
    session_id: str = field("The Session's id.")


@strawberry.type
class DeletionMutations:
    delete_run = mutation(
        deletion.delete_run,
        ADMIN,
        RunInput,
        DeletionPayload,
        "Delete an ended Run with its workers, subagents, Turns, messages, tasks and approvals, and retire their "
        "ids. Other Runs lose only their lineage link to it, and Events stay.",
        "NOT_FOUND RUN_IS_LIVE TURN_IN_PROGRESS",
        kind=Kind.PLAIN,
        payload=deletion_of("Run"),
    )
    delete_conversation = mutation(
        deletion.delete_conversation,
        ADMIN,
        DeleteConversationInput,
        DeletionPayload,
        "Delete a Conversation with all its Runs, Sessions and Events, and retire their ids.",
        "NOT_FOUND RUN_IS_LIVE",
        payload=deletion_of("Conversation"),
    )
    delete_session = mutation(
        deletion.delete_session,
        ADMIN,
        SessionInput,
        DeletionPayload,
        "Delete an unmapped legacy Session with its Turns, and retire its id. Its children stay.",
        "NOT_FOUND SESSION_ALREADY_MAPPED TURN_IN_PROGRESS",
        kind=Kind.REPAIR,
        payload=deletion_of("Session"),
    )
