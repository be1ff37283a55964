"""The mutations that map Sessions to a Run."""

import strawberry

from ..db.control import mapping
from ..resolvers.mutations import COORDINATOR, WORKER
from .declarations import field, mutation, optional
from .inputs import AS_TURN, METADATA, RUN_ID, TurnInput
from .payloads import RunPayload, SessionPayload
from .scalars import JSON

_SESSION_ID = "Your id for the new Session, which no Session may ever have had. It also identifies a retry."
_AGENT_ID = "Your id for the agent that the Session runs."
_TITLE = "A name to show."


@strawberry.input(description="A new worker Session.")
class WorkerInput:
    session_id: str = field(_SESSION_ID)
    member_id: str = field("Its name in the Run, to which mail and tasks are addressed.")
    agent_id: str | None = optional(_AGENT_ID)
    title: str | None = optional(_TITLE)
    metadata: JSON | None = optional(METADATA)
    replaces_session_id: str | None = optional(
        "To respawn a member, its current Session. The new one takes over its mail and tasks. The old one's "
        "Turns and its subagents' are cancelled, and it keeps resolving to this Run."
    )


@strawberry.input(description="Workers to add to a Run.")
class MapWorkerSessionsInput:
    run_id: str = field(RUN_ID)
    workers: list[WorkerInput] = field("The workers. All are mapped, or none.")
    as_turn: TurnInput | None = optional(AS_TURN)


@strawberry.input(description="A new subagent Session.")
class MapSubagentSessionInput:
    run_id: str = field(RUN_ID)
    session_id: str = field(_SESSION_ID)
    parent_session_id: str = field("The Session that spawned it, which must be mapped to the same Run.")
    agent_id: str | None = optional(_AGENT_ID)
    title: str | None = optional(_TITLE)
    metadata: JSON | None = optional(METADATA)
    as_turn: TurnInput | None = optional(AS_TURN)


@strawberry.type
class MappingMutations:
    map_worker_sessions = mutation(
        mapping.map_workers,
        COORDINATOR,
        MapWorkerSessionsInput,
        RunPayload,
        "Create worker Sessions and map them to a live Run, for good.",
        "NOT_FOUND RUN_TERMINAL SESSION_ALREADY_MAPPED SESSION_NOT_IN_RUN MEMBER_TAKEN IDEMPOTENCY_CONFLICT "
        "ID_RETIRED ID_TAKEN LIMIT_EXCEEDED",
    )
    map_subagent_session = mutation(
        mapping.map_subagent,
        WORKER,
        MapSubagentSessionInput,
        SessionPayload,
        "Create a subagent Session and map it to its parent's live Run, for good.",
        "NOT_FOUND RUN_TERMINAL SESSION_ALREADY_MAPPED SESSION_NOT_IN_RUN IDEMPOTENCY_CONFLICT ID_RETIRED ID_TAKEN",
    )
