"""Sessions, and who owns them."""

from datetime import datetime
from enum import Enum
from typing import Annotated

import strawberry

from ..db import tables
from ..executor import Column, Rows, column_field
from ..resolvers import fields
from ..resolvers.context import Context
from .declarations import argument, enumeration, field, global_id, long, resolved
from .inputs import METADATA
from .references import ARun, ASession, ATurn
from .relay import Node
from .scalars import JSON

_stored = tables.sessions.c

SelectedRunId = Annotated[
    str | None,
    argument(
        "The Run that the user is looking at. It decides only for a root with no active Turn. On a root, a Run "
        "of another Conversation is `RUN_NOT_IN_CONVERSATION`."
    ),
]


@enumeration("The part that a Session plays.")
class SessionRole(Enum):
    COORDINATOR = "A Conversation's root, mapped to each of its Runs."
    WORKER = "A member of exactly one Run."
    SUBAGENT = "Spawned by another Session of its one Run. It is not a member."


@enumeration("The step that found a Session's Run. The first, as listed, that applies wins.")
class OwnershipSource(Enum):
    ACTIVE_TURN = "The Session has a QUEUED or RUNNING Turn of that Run."
    EXACT_MAPPING = "It is mapped to that Run as a worker or subagent."
    SELECTED_RUN = "It is a root, and `selectedRunId` named that Run."
    LIVE_RUN = "It is a root, and that Run is live."
    ONLY_RUN = "It is a root that never had another Run."
    PARENT_WALK = "It is an unmapped legacy Session, and an ancestor decided."


@enumeration("Why no Run owns a Session. Nothing ever falls back to the newest Run.")
class UnresolvedReason(Enum):
    NO_RUN = "It is a root with no Run, has no parent, or its root's imported Run was deleted."
    SELECTION_REQUIRED = "It is a root whose Runs have all ended. Give `selectedRunId`."
    AMBIGUOUS = "The legacy data fits several Runs. Settle it with `assignLegacySession`."
    PARENT_MISSING = "An ancestor is gone."
    PARENT_CYCLE = "Its ancestry loops."
    DEPTH_EXCEEDED = "No ancestor within 16 steps decides."


@strawberry.type(description="Which Run owns a Session and by which step, or why none does.")
class Ownership:
    run: ARun | None = resolved(fields.owning_run, "The owning Run. If it is null, `unresolved` says why.")
    source: OwnershipSource | None = field("The step that found `run`.")
    unresolved: UnresolvedReason | None = field("Why `run` is null.")


@strawberry.type(description="One agent's context: the coordinator, a worker, or a subagent.")
class Session(Node):
    id: strawberry.ID = global_id("Session")
    session_id: str = field("Your id for it.")
    title: str | None = long(_stored.title, "A name to show.")
    agent_id: str | None = field("Your id for the agent that it runs.")
    metadata: JSON = long(_stored.metadata, METADATA)
    session_created_at: datetime = field("When it was created.", name="createdAt")
    role: SessionRole | None = field("The part that it plays. Null for an unmapped legacy Session.")
    parent: ASession | None = resolved(fields.parent, "The Session that spawned it. A worker's is the root.")
    active_turn: ATurn | None = resolved(
        fields.active_turn, "Its RUNNING Turn, or else its oldest QUEUED one."
    )

    @column_field(description="The Run that owns it: `ownership.run`. An old worker never gets a newer Run.")
    @staticmethod
    def owner_run(rows: Rows, context: Context, selected_run_id: SelectedRunId = None) -> Column[ARun | None]:
        return fields.owner_runs(rows, context, selected_run_id)

    @column_field(description="The Run that owns it and the step that decided, or the reason why none does.")
    @staticmethod
    def ownership(
        rows: Rows, context: Context, selected_run_id: SelectedRunId = None
    ) -> Column[Ownership | None]:
        return fields.ownerships(rows, context, selected_run_id)
