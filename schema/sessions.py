"""Sessions, and who owns them."""

from datetime import datetime
from typing import Annotated

import strawberry

from ..db import tables
from ..db.enums import OwnershipSource, SessionRole, UnresolvedReason
from ..db.work import turns
from ..executor import Parents, Vector, vector_field
from ..resolvers import fields
from ..resolvers.context import Context
from .declarations import argument, field, global_id, resolved, stored
from .inputs import METADATA
from .references import ARun, ASession, ATurn
from .relay import Node, paged
from .scalars import JSON

_column = tables.sessions.c

SelectedRunId = Annotated[
    str | None,
    argument(
        "The Run that the user is looking at. It decides only for a root with no active Turn. On a root, a Run "
        "of another Conversation is `RUN_NOT_IN_CONVERSATION`."
    ),
]


@strawberry.type(description="Which Run owns a Session and by which step, or why none does.")
class Ownership:
    run: ARun | None = resolved(fields.owning_run, "The owning Run. If it is null, `unresolved` says why.")
    source: OwnershipSource | None = field("The step that found `run`.")
    unresolved: UnresolvedReason | None = field("Why `run` is null.")


@strawberry.type(description="One agent's context: the coordinator, a worker, or a subagent.")
class Session(Node):
    id: strawberry.ID = global_id("Session")
    session_id: str = field("Your id for it.")
    title: str | None = stored(_column.title, "A name to show.")
    agent_id: str | None = stored(_column.agent_id, "Your id for the agent that it runs.")
    metadata: JSON = stored(_column.metadata, METADATA)
    created_at: datetime = stored(_column.created_at, "When it was created.")
    role: SessionRole | None = stored(
        _column.role, "The part that it plays. Null for an unmapped legacy Session."
    )
    parent: ASession | None = resolved(fields.parent, "The Session that spawned it. A worker's is the root.")
    member_id: str | None = resolved(
        fields.sessions_member_id, "The member that it is or, if replaced, was. A subagent is none."
    )
    replaced_by: ASession | None = resolved(
        fields.replaced_by, "The Session that a respawn put in its place."
    )
    turns = paged(turns.OF_SESSION, ATurn, "Its Turns, oldest first. A root's are of all its Runs.")
    active_turn: ATurn | None = resolved(
        fields.active_turn, "Its RUNNING Turn, or else its oldest QUEUED one."
    )

    @vector_field(
        description="The Run that owns it: `ownership.run`. An old worker never gets a newer Run.",
        reads=fields.OWNERSHIP,
        shares_row=True,
    )
    @staticmethod
    def owner_run(
        rows: Parents, context: Context, selected_run_id: SelectedRunId = None
    ) -> Vector[ARun | None]:
        return fields.owner_runs(rows, context, selected_run_id)

    @vector_field(
        description="The Run that owns it and the step that decided, or the reason why none does.",
        reads=fields.OWNERSHIP,
        shares_row=True,
    )
    @staticmethod
    def ownership(
        rows: Parents, context: Context, selected_run_id: SelectedRunId = None
    ) -> Vector[Ownership | None]:
        return fields.ownerships(rows, context, selected_run_id)
