"""The Run View."""

import strawberry

from ..db.enums import FinalityBlocker, RunPhase, Stall
from ..resolvers import fields
from .declarations import field, global_id, resolved
from .relay import Node


@strawberry.type(description="One Run's progress, from one snapshot. No other Run's activity shows in it.")
class RunView(Node):
    id: strawberry.ID = global_id("RunView")
    phase: RunPhase = resolved(fields.phase, "What the Run is doing.")
    blockers: list[FinalityBlocker] = resolved(fields.blockers, "What `completeRun` would be refused for.")
    stalls: list[Stall] = field("Why it is getting nowhere. Empty for a Run that is well, or has ended.")
    active_turns: int = field("How many Turns are QUEUED or RUNNING.")
    open_tasks: int = field("How many tasks are PENDING or IN_PROGRESS.")
    completed_tasks: int = field("How many tasks are COMPLETED.")
    unread_messages: int = field("How many messages are unread, over all members.")
    pending_approvals: int = field("How many approvals are undecided.")
