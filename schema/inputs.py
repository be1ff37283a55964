"""The inputs and input descriptions that several groups of mutations share."""

import strawberry

from .declarations import field, optional

CONVERSATION_ID = "The Conversation's id."
RUN_ID = "The Run's id."
REQUEST_ID = "Any id that is new for this request. With it a late retry is a no-op, whatever happened since."
METADATA = "A JSON object of your own."
IMPORTED = "Empty, unless it was imported: then `legacy` holds the fields that have no other home."
AS_TURN = "The Turn that makes this write. If that Turn has ended, the write is refused with `TURN_ENDED`."


@strawberry.input(description="Names a Run.")
class RunInput:
    run_id: str = field(RUN_ID)
    request_id: str | None = optional(REQUEST_ID)


@strawberry.input(description="Names a Turn.")
class TurnInput:
    session_id: str = field("The Session that has the Turn.")
    turn_id: str = field("The Turn's id in that Session.")
