"""Every closed set of names. Each is written with its descriptions, which the GraphQL schema shows."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any

# For each enum, the description of each member's name.
DESCRIPTIONS: dict[type[StrEnum], dict[str, str]] = {}


def _described[Written: type[StrEnum]](written: Written, value_of: Callable[[str], str] = str) -> Written:
    """Turns `NAME = "description"` into a member whose value is its name, which is how it is stored."""
    made: Any = StrEnum(
        written.__name__, {name: value_of(name) for name in written.__members__}, module=__name__
    )
    made.__doc__ = written.__doc__
    DESCRIPTIONS[made] = {member.name: member.value for member in written}
    return made


def _described_in_lower_case[Written: type[StrEnum]](written: Written) -> Written:
    return _described(written, str.lower)


@_described_in_lower_case
class Role(StrEnum):
    """What a token may do within its scope."""

    READER = "Query and subscribe."
    USER = "Also send group messages, pause, resume, cancel, and decide under the USER policy."
    WORKER = "Read, claim workers' wakes, renew and finish their Turns, and write as one of those Turns."
    COORDINATOR = "All but deleting, repairing, lifting a user's Stop and deciding under the USER policy."
    ADMIN = "Everything."


@_described
class RunStatus(StrEnum):
    """A Run is live while STARTING, RUNNING or PAUSED. The other four are final."""

    STARTING = "Being set up: Sessions can be mapped, but no Turn can open."
    RUNNING = "At work."
    PAUSED = "Stopped for now: no Turn opens and nobody is woken."
    COMPLETED = "Ended with nothing left open."
    FAILED = "Ended by an error."
    CANCELLED = "Ended on request."
    ABANDONED = "Ended because nobody will carry it on."


@_described
class PauseCause(StrEnum):
    """Who paused a Run."""

    USER = "A `user` or `admin` token: a person's Stop, which only such a token lifts."
    COORDINATOR = "A `coordinator` token."
    RECOVERY = "`recoverConversation`, after the coordinator restarted."
    BUDGET = "The Run used up its `wakeBudget`."


@_described
class MemberStatus(StrEnum):
    """What a member is doing in one Run."""

    IDLE = "Neither working nor failed."
    WORKING = "It has a RUNNING Turn of this Run."
    FAILED = "The last Turn that it ran in this Run failed."


@_described
class SessionRole(StrEnum):
    """The part that a Session plays."""

    COORDINATOR = "A Conversation's root, mapped to each of its Runs."
    WORKER = "A member of exactly one Run."
    SUBAGENT = "Spawned by another Session of its one Run. It is not a member."


@_described
class OwnershipSource(StrEnum):
    """The step that found a Session's Run. The first, as listed, that applies wins."""

    ACTIVE_TURN = "The Session has a QUEUED or RUNNING Turn of that Run."
    EXACT_MAPPING = "It is mapped to that Run as a worker or subagent."
    SELECTED_RUN = "It is a root, and `selectedRunId` named that Run."
    LIVE_RUN = "It is a root, and that Run is live."
    ONLY_RUN = "It is a root that never had another Run."
    PARENT_WALK = "It is an unmapped legacy Session, and an ancestor decided."


@_described
class UnresolvedReason(StrEnum):
    """Why no Run owns a Session. Nothing ever falls back to the newest Run."""

    NO_RUN = "It is a root with no Run, has no parent, or its root's imported Run was deleted."
    SELECTION_REQUIRED = "It is a root whose Runs have all ended. Give `selectedRunId`."
    AMBIGUOUS = "The legacy data fits several Runs. Settle it with `assignLegacySession`."
    PARENT_MISSING = "An ancestor is gone."
    PARENT_CYCLE = "Its ancestry loops."
    DEPTH_EXCEEDED = "No ancestor within 16 steps decides."


@_described
class TurnStatus(StrEnum):
    """A Turn is active while QUEUED or RUNNING. The other four are final."""

    QUEUED = "Waiting to be started."
    RUNNING = "Being worked on. A Session has at most one such Turn."
    COMPLETED = "Finished well."
    FAILED = "Finished badly, lost its lease, or was recovered."
    CANCELLED = "Called off by its holder, a pause, the Run's end or a respawn."
    STALE = "Dropped by recovery or import, without a result."


@_described
class TurnOutcome(StrEnum):
    """How a holder finishes its Turn."""

    COMPLETED = "The work is done. A wake's mail is marked read."
    FAILED = "The member's IN_PROGRESS tasks return to PENDING. A wake's mail stays unread."
    CANCELLED = "Called off, which a QUEUED Turn can be too. A wake's mail stays unread."


@_described
class MessageSender(StrEnum):
    """Who wrote a message."""

    USER = "The user, with `sendGroupMessage`."
    MEMBER = "A member, with `sendMessage`."
    SYSTEM = "Runroster itself. `metadata.notice` says what about."


@_described
class TaskStatus(StrEnum):
    """A task is open while PENDING or IN_PROGRESS. The other two are final."""

    PENDING = "Not begun, or returned by a failed Turn."
    IN_PROGRESS = "Being worked on. This needs an owner and no open blocker."
    COMPLETED = "Done. This needs no open blocker."
    CANCELLED = "Dropped. It no longer blocks other tasks."


@_described
class ApprovalPolicy(StrEnum):
    """Who decides a Run's approvals. An `admin` token always may."""

    COORDINATOR = "A `coordinator` token. The coordinator gets a message for each request."
    USER = "A `user` token."
    AUTOMATIC = "The system, which approves at once."


@_described
class ApprovalStatus(StrEnum):
    """An approval is PENDING, and then takes one of the other statuses for good."""

    PENDING = "Undecided."
    APPROVED = "Accepted."
    CHANGES_REQUESTED = "Sent back with feedback."
    SUPERSEDED = "Replaced by the member's newer request for the same task."
    CANCELLED = "Withdrawn, or its task was closed, or its Run ended."


@_described
class ApprovalDecision(StrEnum):
    """The answer to an approval request."""

    APPROVE = "Accept the plan, and complete the linked task."
    REQUEST_CHANGES = "Send the plan back. This needs `feedback`."


@_described
class RunPhase(StrEnum):
    """What a Run is doing. A RUNNING Run is in the first phase, as listed, that fits it."""

    STARTING = "The Run is STARTING."
    FINALIZING = "It has tasks, and none is open."
    MEMBERS_WORKING = "A Turn is RUNNING."
    AWAITING_APPROVAL = "An approval is pending."
    DISPATCHING = "There is unread mail."
    WAITING = "There are open tasks."
    COORDINATING = "None of the above: the next move is the coordinator's."
    PAUSED = "The Run is PAUSED."
    ENDED = "The Run has ended."


@_described
class FinalityBlocker(StrEnum):
    """Something that keeps `completeRun` from ending a Run."""

    ACTIVE_TURNS = "A Turn is QUEUED or RUNNING."
    OPEN_TASKS = "A task is PENDING or IN_PROGRESS."
    UNREAD_MESSAGES = "A message is unread, other than the notices APPROVAL_CANCELLED and SUBAGENT_FAILED."
    PENDING_APPROVALS = "An approval is undecided."


@_described
class EventKind(StrEnum):
    """What an Event records. Each kind names what its `details` hold."""

    CONVERSATION_CREATED = "The Conversation was created: `sessionId`."
    CONVERSATION_UPDATED = "It was edited: `fields`."
    CONVERSATION_IMPORTED = "It was imported from legacy data, or replaced by a refresh."
    RUN_CREATED = "A Run and its coordinator mapping were created: `runId`, `number`, `status`."
    RUN_STATUS_CHANGED = "A Run moved: `runId`, `status`, `previous`, `pausedBy`."
    RUN_UPDATED = "A Run's metadata was changed: `runId`, `fields`."
    RUN_DELETED = "A Run was deleted: `runId`."
    SESSION_MAPPED = "A Session joined a Run: `runId`, `sessionId`, `role`, `memberId`, `replacesSessionId`."
    SESSION_DELETED = "An unmapped legacy Session was deleted: `sessionId`."
    TURN_STATUS_CHANGED = "A Turn opened or moved: `runId`, `sessionId`, `turnId`, `status`."
    MESSAGE_SENT = "Mail arrived: `runId`, `messageId`, `sender`, `fromMemberId`, `toMemberId`."
    MESSAGES_READ = "Mail was marked read: `runId`, `messageIds`."
    TASK_CHANGED = "A task was created or changed: `runId`, `taskId`, `status`, `ownerMemberId`."
    APPROVAL_CHANGED = (
        "An approval was asked or settled: `runId`, `approvalId`, `memberId`, `taskId`, `status`."
    )
    WAKES_EXHAUSTED = "A member's last try at a wake failed: `runId`, `sessionId`, `memberId`."


@_described
class AnomalyKind(StrEnum):
    """What the import found."""

    DUPLICATE_LIVE_RUNS = "A root has several live Runs. Its Conversation is held back."
    ROOT_MISSING = "A Run's root is gone. Its history is under a placeholder root."
    ROLE_CONFLICT = "A root is also a worker, or an id is taken. The Conversation is held back."
    AMBIGUOUS_WORKER = "No Turn tells to which of several Runs a worker belongs."
    CONFLICTING_TURNS = "A Session's Turns or mappings name several Runs."
    FOREIGN_TURN = "A Turn or mapping names a missing Run, or another root's."
    ROSTER_MISMATCH = "A worker is not in its Run's roster, or the roster cannot be read."
    MEMBER_CONTESTED = "Several Sessions claim one member of one Run."
    ORPHAN_WORKER = "A worker's parent is gone, or is no root."
    PARENT_CYCLE = "A worker's ancestry loops."
    UNSUPPORTED_SESSION = "A member is a code session, which is not imported."
    UNREADABLE_ROW = "A row has a status, time or shape that fits no rule."
    SOURCE_CHANGED = "A Conversation imported earlier now differs in the file."


@_described
class StopReason(StrEnum):
    """Why a Turn's holder should stop working and finish the Turn as CANCELLED."""

    RUN_PAUSED = "A user or the coordinator has paused its Run."
    RUN_ENDED = "Its Run has ended."


@_described
class WakeState(StrEnum):
    """Whether a member will be woken. It is in the first state, as listed here, that fits it."""

    NONE = "It has no unread mail."
    BUSY = "Its Session has an active Turn."
    HELD = "The Run is not RUNNING."
    EXHAUSTED = (
        "Its tries are used up. Mail from the user or the coordinator, a resume or a respawn renews them."
    )
    BACKING_OFF = "It waits until `nextWakeAt`."
    DUE = "The next claim that covers it will wake it."


@_described
class Stall(StrEnum):
    """A reason why a live Run is getting nowhere."""

    WAKES_EXHAUSTED = "A member's wakes are exhausted."
    UNCLAIMED_MAIL = "A member has been due for 60 s, or has mail and no Session."
    UNSTARTED_TURN = "A Turn has been QUEUED for 60 s, and none is running in its Session."
    BLOCKED_BY_EARLIER_RUN = "The coordinator has mail, and still an active Turn for another Run."
    UNLEASED_TURN = "A Turn has run for 10 minutes with no lease, so nothing would notice its holder's death."
    IDLE = "Nobody works and the coordinator has been told; or every task is closed and it has been quiet for 60 s."
    AWAITING_RESUME = "It has been paused by BUDGET or RECOVERY for 60 s."


@_described
class RunOrder(StrEnum):
    """The time by which Runs are listed, newest first."""

    CREATED = "`createdAt`."
    ENDED = "`completedAt`. Only ended Runs are listed."
    ACTIVITY = "`lastActivityAt`. Only live Runs are listed, and paging can miss one that moves meanwhile."


@_described
class ConversationOrder(StrEnum):
    """The time by which Conversations are listed, newest first."""

    CREATED = "`createdAt`."
    ACTIVITY = "`lastActivityAt`. Paging can miss one that moves meanwhile."


class NoticeKind(StrEnum):
    """What a message from the system is about: the `notice` in its metadata. docs/api.md says when each is sent."""

    TASK_READY = "TASK_READY"
    TASK_COMPLETED = "TASK_COMPLETED"
    APPROVAL_REQUESTED = "APPROVAL_REQUESTED"
    APPROVAL_DECIDED = "APPROVAL_DECIDED"
    APPROVAL_CANCELLED = "APPROVAL_CANCELLED"
    RUN_RESUMED = "RUN_RESUMED"
    TURN_FAILED = "TURN_FAILED"
    WORKER_RESPAWNED = "WORKER_RESPAWNED"
    WORK_REMAINS = "WORK_REMAINS"
    WAKES_EXHAUSTED = "WAKES_EXHAUSTED"
    SUBAGENT_FAILED = "SUBAGENT_FAILED"
    RUN_IDLE = "RUN_IDLE"


LIVE_STATUSES = (RunStatus.STARTING, RunStatus.RUNNING, RunStatus.PAUSED)
ENDED_STATUSES = tuple(status for status in RunStatus if status not in LIVE_STATUSES)
OPEN_STATUSES = (TaskStatus.PENDING, TaskStatus.IN_PROGRESS)
