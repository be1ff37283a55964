"""The mutations that the writers send, and the Event that each leaves when it is applied.

Each is sent with a token named after it, so an Event's actor tells a mutation's own Event from the side
effects of others.
"""

from typing import Any

from runroster.schema.root import schema

# The Event's kind, and the detail that names its subject. With no detail, the Conversation is the subject.
EVENTS: dict[str, tuple[str, str | None]] = {
    "createConversation": ("CONVERSATION_CREATED", None),
    "updateConversation": ("CONVERSATION_UPDATED", None),
    "recoverConversation": ("RUN_STATUS_CHANGED", None),
    "createRun": ("RUN_CREATED", "runId"),
    "deleteRun": ("RUN_DELETED", "runId"),
    "acknowledgeMessages": ("MESSAGES_READ", "messageIds"),
    **dict.fromkeys(["mapWorkerSessions", "mapSubagentSession"], ("SESSION_MAPPED", "sessionId")),
    **dict.fromkeys(
        ["startRun", "pauseRun", "resumeRun", "completeRun", "failRun", "cancelRun", "abandonRun"],
        ("RUN_STATUS_CHANGED", "runId"),
    ),
    **dict.fromkeys(["queueTurn", "startTurn", "finishTurn"], ("TURN_STATUS_CHANGED", "turnId")),
    **dict.fromkeys(["sendMessage", "sendGroupMessage"], ("MESSAGE_SENT", "messageId")),
    **dict.fromkeys(["createTasks", "updateTask"], ("TASK_CHANGED", "taskId")),
    **dict.fromkeys(
        ["requestApproval", "decideApproval", "cancelApproval"], ("APPROVAL_CHANGED", "approvalId")
    ),
}
# Side effects of the same kind as the mutation's own Event, by the detail that gives them away.
_SIDE_EFFECTS = {
    "requestApproval": ("status", "SUPERSEDED"),
    "decideApproval": ("status", "CANCELLED"),
    **dict.fromkeys(["sendMessage", "sendGroupMessage"], ("sender", "SYSTEM")),
}
NAMES = (*EVENTS, "heartbeatTurn", "claimWakes", "deleteConversation", "createToken")
OF_ANY_TURN = {
    *("sendMessage", "acknowledgeMessages", "createTasks", "updateTask", "requestApproval", "cancelApproval"),
    *("mapSubagentSession", "queueTurn", "startTurn"),
}
OF_ROOTS_TURN = {
    *("pauseRun", "resumeRun", "completeRun", "failRun", "cancelRun", "abandonRun"),
    *("mapWorkerSessions", "decideApproval"),
}

_SELECTIONS = {
    "claimWakes": """changed wakes {
        memberId agentId turn { turnId sessionId runId run { conversation { conversationId tenant } } }
    }""",
    "heartbeatTurn": "changed turn { leaseExpiresAt }",
    "createToken": "secret",
}


def _document(name: str) -> str:
    input_type = schema._schema.mutation_type.fields[name].args["input"].type  # pyright: ignore
    selection = _SELECTIONS.get(name, "changed")
    return f"mutation($input: {input_type}) {{ {name}(input: $input) {{ {selection} }} }}"


DOCUMENTS = {name: _document(name) for name in NAMES}


def token_name(mutation: str, role: str, tenant: str | None) -> str:
    return f"{mutation}/{role}/{tenant or ''}"


def subject(mutation: str, kind: str, conversation_id: str, details: dict[str, Any]) -> str | None:
    """The subject of a mutation's own Event, or None for a side effect."""
    own_kind, detail = EVENTS.get(mutation, (None, None))
    if kind != own_kind or _SIDE_EFFECTS.get(mutation, ("", "")) in details.items():
        return None
    if detail is None:
        return conversation_id
    return details[detail][0] if detail == "messageIds" else details[detail]
