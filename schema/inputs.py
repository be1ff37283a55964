"""The inputs and input descriptions that several groups of mutations share."""

import strawberry

from .declarations import field, optional

CONVERSATION_ID = "The Conversation's id."
RUN_ID = "The Run's id."
REQUEST_ID = "Any id that is new for this request. With it a late retry is a no-op, whatever happened since."
METADATA = "A JSON object of your own."
OWN_METADATA = "Your JSON object. If it was imported, `legacy` holds the fields that have no other home."
METADATA_PATCH = (
    "A JSON Merge Patch (RFC 7396) for its metadata: null removes a key, and other keys stay as they are."
)
AS_TURN = (
    "The RUNNING Turn of this Run that makes the write, which then has that Turn's authority and no more. A `worker` "
    "token must give it, and a Turn token implies it."
)


@strawberry.input(description="Names a Turn.")
class TurnInput:
    session_id: str = field("The Session that has the Turn.")
    turn_id: str = field("The Turn's id in that Session.")


@strawberry.input(description="Names a Run.")
class RunInput:
    run_id: str = field(RUN_ID)
    request_id: str | None = optional(REQUEST_ID)
    as_turn: TurnInput | None = optional(f"{AS_TURN} `startRun` and `deleteRun` refuse it.")
