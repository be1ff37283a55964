"""Messages, and the wakes that deliver them."""

from datetime import datetime

import strawberry

from ..db import tables
from ..db.control import messages
from ..db.enums import MessageSender
from ..resolvers import fields, mutations, relations
from ..resolvers.mutations import USER, WORKER, Kind, Permit
from .declarations import field, global_id, mutation, mutation_field, optional, resolved, stored
from .inputs import AS_TURN, METADATA, RUN_ID, TurnInput
from .payloads import MessagePayload, RunPayload
from .references import ARun, ATurn
from .relay import Node
from .scalars import JSON

_MESSAGE_ID = "Your id for the message, unique in its Run. It also identifies a retry."
_RECIPIENT = "The member that it is for."
_TEXT = "What it says."
_MAY_CLAIM = Permit(WORKER, Kind.PLAIN)


@strawberry.type(description="Mail for one member of a Run. While it is unread, it is that member's wake-up.")
class Message(Node):
    id: strawberry.ID = global_id("Message")
    message_id: str = field("Its id in its Run: yours, or a generated one for the system's.")
    run: ARun = resolved(fields.run, "The Run that it was sent in.")
    sender: MessageSender = field("Who wrote it.")
    actor: str | None = field(
        "The name of the token that sent it, or `system`. Null if it predates that record."
    )
    from_member_id: str | None = field("The member that wrote it, if one did.")
    to_member_id: str = field(_RECIPIENT)
    text: str = stored(tables.messages.c.text, _TEXT)
    metadata: JSON = stored(tables.messages.c.metadata, "The sender's JSON object.")
    created_at: datetime = field("When it was sent.")
    read_at: datetime | None = field("When a wake that carried it completed, or it was acknowledged.")


@strawberry.type(description="A leased RUNNING Turn that was opened to deliver a member's unread mail.")
class Wake:
    turn: ATurn = resolved(relations.ITSELF, "The Turn. Finishing it as COMPLETED marks its mail read.")
    member_id: str = field("The member to wake.")
    agent_id: str | None = field("The `agentId` of the member's Session.")
    attempt: int = field(
        "1, and one more for each wake that has failed while the same oldest message was unread."
    )
    messages: list[Message] = field(
        "The member's oldest unread mail: at most 128 messages or 1 MiB, but always one."
    )


@strawberry.type(description="The result of `claimWakes`.")
class WakesPayload:
    wakes: list[Wake] = field("The claim's Turns that are running.")
    changed: bool = field("False on a replay, and when nobody was due.")


@strawberry.input(description="A message from the user.")
class SendGroupMessageInput:
    run_id: str = field(RUN_ID)
    message_id: str = field(_MESSAGE_ID)
    text: str = field(_TEXT)
    to_member_id: str = field(_RECIPIENT, default="coordinator")
    metadata: JSON | None = optional(METADATA)


@strawberry.input(description="A message from one member to another.")
class SendMessageInput:
    run_id: str = field(RUN_ID)
    message_id: str = field(_MESSAGE_ID)
    from_member_id: str = field("The member that writes.")
    to_member_id: str = field(_RECIPIENT)
    text: str = field(_TEXT)
    metadata: JSON | None = optional(METADATA)
    as_turn: TurnInput | None = optional(AS_TURN)


@strawberry.input(description="Messages to mark read.")
class AcknowledgeMessagesInput:
    run_id: str = field(RUN_ID)
    message_ids: list[str] = field("Up to 256 of the Run's messages.")
    as_turn: TurnInput | None = optional(AS_TURN)


@strawberry.input(description="A request for members to wake.")
class ClaimWakesInput:
    claim_id: str = field("A new id for each claim. Repeating it returns those of its Turns that still run.")
    run_id: str | None = optional("Only members of this Run. By default, of all in the token's scope.")
    limit: int = field("The most wakes to claim, 1 to 100. A claim also stops at 4 MiB of mail.", default=10)
    lease_seconds: int = field("Each Turn's lease, 1 to 86,400 seconds.", default=300)
    agent_ids: list[str] | None = optional("Only members whose Session has one of these `agentId`s.")
    wait_seconds: int = field("If nobody is due, wait up to this long for a wake, 0 to 25.", default=0)


@strawberry.type
class MessageMutations:
    send_group_message = mutation(
        messages.send,
        USER,
        SendGroupMessageInput,
        MessagePayload,
        "Send the user's message into a Run. A PAUSED Run resumes with it, but a `coordinator` token's leaves "
        "a user's Stop in force. It never creates a Run.",
        "NOT_FOUND RUN_TERMINAL RUN_NOT_RUNNING IDEMPOTENCY_CONFLICT",
        shared=True,
    )
    send_message = mutation(
        messages.send,
        WORKER,
        SendMessageInput,
        MessagePayload,
        "Send a message between members of a live Run. It does not resume a PAUSED one.",
        "NOT_FOUND RUN_TERMINAL IDEMPOTENCY_CONFLICT TURN_ENDED SESSION_NOT_IN_RUN INVALID_TRANSITION",
        shared=True,
    )
    acknowledge_messages = mutation(
        messages.acknowledge,
        WORKER,
        AcknowledgeMessagesInput,
        RunPayload,
        "Mark messages read without a wake.",
        "NOT_FOUND RUN_TERMINAL",
    )
    claim_wakes = mutation_field(
        lambda context, given: mutations.claim(context, _MAY_CLAIM, given),
        _MAY_CLAIM,
        ClaimWakesInput,
        WakesPayload,
        "Open a leased Turn for members of RUNNING Runs that have unread mail and no active Turn. No two claims get "
        "the same member. A `worker` token never gets a coordinator.",
        "NOT_FOUND IDEMPOTENCY_CONFLICT",
    )
