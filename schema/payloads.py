"""What mutations return."""

import strawberry

from .declarations import field
from .references import AConversation, AMessage, AnApproval, ARun, ASession, ATask, ATurn

CHANGED = "False on a replay or a no-op."


@strawberry.type(description="The result of a mutation on a Conversation.")
class ConversationPayload:
    conversation: AConversation = field("The Conversation as the mutation left it.")
    changed: bool = field(CHANGED)


@strawberry.type(description="The result of a mutation on a Run.")
class RunPayload:
    run: ARun = field("The Run as the mutation left it.")
    changed: bool = field(CHANGED)


@strawberry.type(description="The result of mapping one Session.")
class SessionPayload:
    session: ASession = field("The mapped Session.")
    changed: bool = field(CHANGED)


@strawberry.type(description="The result of a mutation on a Turn.")
class TurnPayload:
    turn: ATurn = field("The Turn as the mutation left it.")
    changed: bool = field(CHANGED)


@strawberry.type(description="The result of sending a message.")
class MessagePayload:
    message: AMessage = field("The stored message.")
    changed: bool = field(CHANGED)


@strawberry.type(description="The result of a mutation on tasks.")
class TasksPayload:
    tasks: list[ATask] = field("The tasks that the input named, in its order.")
    changed: bool = field(CHANGED)


@strawberry.type(description="The result of a mutation on an approval.")
class ApprovalPayload:
    approval: AnApproval = field("The approval as the mutation left it.")
    changed: bool = field(CHANGED)


@strawberry.type(description="The result of a deletion.")
class DeletionPayload:
    deleted_id: strawberry.ID | None = field("The global id of what is gone, to drop from client caches.")
    changed: bool = field("False if it had been deleted before.")
