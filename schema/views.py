"""The Run View."""

from enum import Enum

import strawberry

from ..resolvers import fields
from .declarations import enumeration, field, resolved


@enumeration("What a Run is doing. A RUNNING Run is in the first phase, as listed, that fits it.")
class RunPhase(Enum):
    STARTING = "The Run is STARTING."
    FINALIZING = "It has tasks, and none is open."
    MEMBERS_WORKING = "A Turn is RUNNING."
    AWAITING_APPROVAL = "An approval is pending."
    DISPATCHING = "There is unread mail."
    WAITING = "There are open tasks."
    COORDINATING = "None of the above: the next move is the coordinator's."
    PAUSED = "The Run is PAUSED."
    ENDED = "The Run has ended."


@enumeration("Something that keeps `completeRun` from ending a Run.")
class FinalityBlocker(Enum):
    ACTIVE_TURNS = "A Turn is QUEUED or RUNNING."
    OPEN_TASKS = "A task is PENDING or IN_PROGRESS."
    UNREAD_MESSAGES = "A message is unread."
    PENDING_APPROVALS = "An approval is undecided."


@strawberry.type(description="One Run's progress, from one snapshot. No other Run's activity shows in it.")
class RunView:
    phase: RunPhase = resolved(fields.phase, "What the Run is doing.")
    blockers: list[FinalityBlocker] = resolved(fields.blockers, "What `completeRun` would be refused for.")
    active_turns: int = field("How many Turns are QUEUED or RUNNING.")
    open_tasks: int = field("How many tasks are PENDING or IN_PROGRESS.")
    completed_tasks: int = field("How many tasks are COMPLETED.")
    unread_messages: int = field("How many messages are unread, over all members.")
    pending_approvals: int = field("How many approvals are undecided.")
