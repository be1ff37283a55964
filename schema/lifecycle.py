"""The mutations that change a Run's status. Asking for the status that it already has is a no-op."""

from functools import partial
from typing import Annotated, Any

import strawberry

from ..db.control import lifecycle, recovery
from ..db.enums import PauseCause, Role, RunStatus
from ..resolvers.mutations import COORDINATOR, USER, Kind
from .declarations import argument, field, mutation, optional
from .inputs import AS_TURN, CONVERSATION_ID, METADATA_PATCH, REQUEST_ID, RUN_ID, RunInput, TurnInput
from .payloads import ConversationPayload, RunPayload
from .scalars import JSON

_MOVE_REFUSALS = "NOT_FOUND RUN_TERMINAL INVALID_TRANSITION IDEMPOTENCY_CONFLICT"


@strawberry.input(description="A Run to complete.")
class CompleteRunInput:
    run_id: str = field(RUN_ID)
    summary: str | None = optional("What came of it.")
    turn_id: str | None = optional(
        "The coordinator's own Turn, to finish as COMPLETED in the same transaction."
    )
    as_turn: TurnInput | None = optional(AS_TURN)


@strawberry.input(description="A Run to end before its work is done.")
class EndRunInput:
    run_id: str = field(RUN_ID)
    reason: str | None = optional("Why. It becomes the Run's `endReason`.")
    as_turn: TurnInput | None = optional(AS_TURN)


@strawberry.input(description="A change to a Run's metadata.")
class UpdateRunInput:
    run_id: str = field(RUN_ID)
    metadata_patch: JSON = field(METADATA_PATCH)
    as_turn: TurnInput | None = optional(AS_TURN)
    request_id: str | None = optional(REQUEST_ID)


@strawberry.input(description="Names a Conversation.")
class ConversationInput:
    conversation_id: str = field(CONVERSATION_ID)
    request_id: str | None = optional(REQUEST_ID)


def _ending(status: RunStatus, roles: tuple[Role, ...]) -> Any:
    return mutation(
        partial(lifecycle.end, status),
        roles,
        EndRunInput,
        RunPayload,
        f"End a live Run as {status}. Its QUEUED Turns and pending approvals are cancelled, and a RUNNING Turn "
        "stays until it is finished or recovered.",
        "NOT_FOUND RUN_TERMINAL",
    )


@strawberry.type
class LifecycleMutations:
    start_run = mutation(
        lifecycle.start,
        COORDINATOR,
        RunInput,
        RunPayload,
        "Move a STARTING Run to RUNNING.",
        _MOVE_REFUSALS,
        kind=Kind.PLAIN,
    )
    pause_run = mutation(
        lifecycle.pause,
        USER,
        RunInput,
        RunPayload,
        "Pause a RUNNING Run. Its QUEUED Turns are cancelled, RUNNING ones go on, and nobody is woken. "
        "A user's pause also takes over one with another cause.",
        _MOVE_REFUSALS,
    )
    resume_run = mutation(
        lifecycle.resume,
        USER,
        RunInput,
        RunPayload,
        "Resume a PAUSED Run. Members with unfinished work and no unread mail get a message, so that they wake. "
        "Only a `user` or `admin` token lifts a user's Stop, and no Turn lifts a pause by BUDGET.",
        _MOVE_REFUSALS,
        if_paused_by=Annotated[
            PauseCause | None,
            argument(
                "Do nothing unless this is why the Run is paused, so that a user's Stop stays in force."
            ),
        ],
    )
    complete_run = mutation(
        lifecycle.complete,
        COORDINATOR,
        CompleteRunInput,
        RunPayload,
        "End a RUNNING Run as COMPLETED, once `view.blockers` is empty.",
        "NOT_FOUND RUN_NOT_FINAL RUN_TERMINAL INVALID_TRANSITION TURN_ENDED SESSION_NOT_IN_RUN",
    )
    update_run = mutation(
        lifecycle.edit,
        COORDINATOR,
        UpdateRunInput,
        RunPayload,
        "Patch a Run's metadata, such as its cost or trace id, also after it has ended.",
        "NOT_FOUND IDEMPOTENCY_CONFLICT",
    )
    fail_run = _ending(RunStatus.FAILED, COORDINATOR)
    cancel_run = _ending(RunStatus.CANCELLED, USER)
    abandon_run = _ending(RunStatus.ABANDONED, COORDINATOR)
    recover_conversation = mutation(
        recovery.recover,
        COORDINATOR,
        ConversationInput,
        ConversationPayload,
        "For a coordinator that has restarted: RUNNING Turns fail, QUEUED ones go STALE, and a RUNNING Run pauses. "
        "The Turns that `worker` tokens started go on.",
        "NOT_FOUND IDEMPOTENCY_CONFLICT",
    )
