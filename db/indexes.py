"""The indexes that statements ask for by their order, as `plans` explains. They are made in `migrations/versions`.

A test shows that each is as declared here, and that no other index could take its place.
"""

from sqlalchemy import Integer, Table, func

from .enums import ApprovalStatus, MessageSender
from .plans import Index
from .tables import (
    Expression,
    anomalies,
    approvals,
    conversations,
    deletions,
    events,
    labels,
    mailboxes,
    mappings,
    messages,
    runs,
    sessions,
    tasks,
    turns,
)


def _index(
    name: str,
    table: Table,
    *columns: str | Expression,
    where: Expression | None = None,
    is_plain: bool = False,
) -> Index:
    """A column is an expression, or a name that may be followed by DESC."""
    descending = tuple(
        each.split()[0] for each in columns if isinstance(each, str) and each.endswith(" DESC")
    )
    named = tuple(table.c[each.split()[0]] if isinstance(each, str) else each for each in columns)
    return Index(name, table, named, () if where is None else (where,), descending, is_plain)


SESSIONS_BY_ID = _index("session_id_is_global", sessions, "session_id")
SESSIONS_BY_CONVERSATION = _index("sessions_by_conversation", sessions, "conversation_id", "session_id")
UNMAPPED_SESSIONS_BY_PARENT = _index(
    "unmapped_sessions_by_parent", sessions, "parent_session_id", where=sessions.c.role.is_(None)
)

_conversation = conversations.c
_CREATION = "created_at", "conversation_id"
_ACTIVITY = "last_activity_at", "conversation_id"
_LIVE_ACTIVITY = "live_status", "live_activity_at", "live_run_id"
CONVERSATIONS_BY_CREATION = _index(
    "conversations_by_creation", conversations, "created_at", _conversation.conversation_id.concat("")
)
TENANT_CONVERSATIONS_BY_CREATION = _index(
    "tenant_conversations_by_creation", conversations, "tenant", *_CREATION
)
CONVERSATIONS_BY_ACTIVITY = _index(
    "conversations_by_activity", conversations, *_ACTIVITY, where=_conversation.last_activity_at.is_not(None)
)
TENANT_CONVERSATIONS_BY_ACTIVITY = _index(
    "tenant_conversations_by_activity", conversations, "tenant", *_ACTIVITY
)
LIVE_RUNS_BY_ACTIVITY = _index("live_runs_by_activity", conversations, *_LIVE_ACTIVITY)
TENANT_LIVE_RUNS_BY_ACTIVITY = _index(
    "tenant_live_runs_by_activity", conversations, "tenant", *_LIVE_ACTIVITY
)
LABELS = _index("agent_org_labels_pkey", labels, "label", *_CREATION)
TENANT_LABELS = _index("tenant_labels", labels, "tenant", "label", *_CREATION)

_run = runs.c
_ENDED = _run.completed_at.is_not(None)
_RUN_CREATION, _RUN_END = ("created_at", "run_id"), ("status", "completed_at", "run_id")
LIVE_RUNS = _index(
    "one_live_run_per_conversation", runs, "conversation_id", where=_run.completed_at.is_(None)
)
RUNS_BY_MESSAGE = _index("one_run_per_originating_message", runs, "originating_message_id", "conversation_id")
RUNS_BY_NUMBER = _index(
    "runs_by_number", runs, "conversation_id", "number", where=_run.number > 0, is_plain=True
)
RUNS_BY_STATUS_AND_NUMBER = _index("runs_by_status_and_number", runs, "conversation_id", "status", "number")
RUNS_BY_CREATION = _index("runs_by_creation", runs, "created_at", _run.run_id.concat(""))
RUNS_BY_STATUS_AND_CREATION = _index("runs_by_status_and_creation", runs, "status", *_RUN_CREATION)
TENANT_RUNS_BY_CREATION = _index("tenant_runs_by_creation", runs, "tenant DESC", *_RUN_CREATION)
TENANT_RUNS_BY_STATUS_AND_CREATION = _index(
    "tenant_runs_by_status_and_creation", runs, "tenant", "status", *_RUN_CREATION
)
CONVERSATION_RUNS_BY_CREATION = _index(
    "conversation_runs_by_creation", runs, "conversation_id", "status", *_RUN_CREATION
)
RUNS_BY_END = _index("runs_by_end", runs, *_RUN_END, where=_ENDED)
TENANT_RUNS_BY_END = _index("tenant_runs_by_end", runs, "tenant", *_RUN_END, where=_ENDED)
CONVERSATION_RUNS_BY_END = _index(
    "conversation_runs_by_end", runs, "conversation_id", *_RUN_END, where=_ENDED
)

_mapping = mappings.c
_CURRENT = _mapping.member_id.is_not(None) & ~_mapping.replaced
MAPPINGS_IN_ORDER = _index("mappings_in_order", mappings, "run_id", "position", where=_mapping.position > 0)
MEMBERS_BY_ID = _index(
    "one_current_session_per_member", mappings, "run_id", "member_id", where=_CURRENT, is_plain=True
)
MEMBERS_IN_ORDER = _index("members_in_order", mappings, "run_id", "position", where=_CURRENT, is_plain=True)
REPLACED_MEMBERS = _index(
    "replaced_members_in_order", mappings, "run_id", "member_id", "position", where=_mapping.replaced
)

_turn = turns.c
_ACTIVE = _turn.finished_at.is_(None)
TURNS_IN_ORDER = _index("turns_in_order", turns, "run_id", "position")
SESSION_TURNS_IN_ORDER = _index(
    "session_turns_in_order", turns, "session_id", "position", where=_turn.position > 0
)
TURNS_BY_START = _index(
    "turns_by_start",
    turns,
    "session_id",
    "run_id",
    "started_at",
    "position",
    where=_turn.started_at.is_not(None),
)
ACTIVE_TURNS_BY_RUN = _index("active_turns_by_run", turns, "conversation_id", "run_id", where=_ACTIVE)
# RUNNING comes before QUEUED, by its spelling.
ACTIVE_TURNS_BY_SESSION = _index(
    "active_turns_by_session",
    turns,
    "session_id",
    "status DESC",
    "position",
    where=_ACTIVE,
    is_plain=True,
)

_message = messages.c
_UNREAD = _message.read_at.is_(None)
IS_UNREAD = _UNREAD.label("is_unread")
MESSAGES_IN_ORDER = _index("messages_in_order", messages, "run_id", "position", where=_message.position > 0)
MESSAGES_BY_RECIPIENT = _index("messages_by_member", messages, "run_id", "to_member_id", "position")
MESSAGES_BY_SENDER = _index(
    "messages_by_sender", messages, "from_member_id DESC", "run_id", IS_UNREAD, "position"
)
MESSAGES_BY_PAIR = _index(
    "messages_by_pair", messages, "from_member_id", "run_id", "to_member_id", IS_UNREAD, "position"
)
UNREAD_MESSAGES_IN_ORDER = _index("unread_messages_in_order", messages, "run_id", "position", where=_UNREAD)
UNREAD_MESSAGES_BY_RECIPIENT = _index(
    "unread_messages_by_recipient", messages, "to_member_id DESC", "run_id", "position", where=_UNREAD
)
UNREAD_NOTICES = _index(
    "unread_notices",
    messages,
    "run_id",
    "to_member_id",
    func.hashtext(_message.metadata, type_=Integer),
    where=(_message.sender == MessageSender.SYSTEM) & _UNREAD,
)

_mailbox = mailboxes.c
CLAIMABLE = _mailbox.due_at.is_not(None) & _mailbox.session_id.is_not(None) & ~_mailbox.busy
_DUE = "for_root", "due_at"
DUE_MAILBOXES = _index("due_mailboxes", mailboxes, *_DUE, where=CLAIMABLE)
DUE_MAILBOXES_BY_AGENT = _index("due_mailboxes_by_agent", mailboxes, "agent_id", *_DUE, where=CLAIMABLE)
TENANT_DUE_MAILBOXES = _index("tenant_due_mailboxes", mailboxes, "tenant DESC", *_DUE, where=CLAIMABLE)
TENANT_DUE_MAILBOXES_BY_AGENT = _index(
    "tenant_due_mailboxes_by_agent", mailboxes, "tenant", "agent_id", *_DUE, where=CLAIMABLE
)

TASKS_IN_ORDER = _index("tasks_by_position", tasks, "run_id", "position", where=tasks.c.position > 0)
TASKS_BY_OWNER = _index("tasks_by_owner", tasks, "run_id", "owner_member_id", "position")

_approval = approvals.c
_PENDING = _approval.status == ApprovalStatus.PENDING
_OLDEST = "policy", "created_at", "position"
APPROVALS_IN_ORDER = _index(
    "approvals_in_order", approvals, "run_id", "position", where=_approval.position > 0
)
APPROVALS_BY_STATUS = _index("approvals_by_status", approvals, "run_id", "status", "position")
APPROVALS_BY_TASK = _index("approvals_by_task", approvals, "task_id", "run_id", "status")
PENDING_APPROVALS = _index("pending_approvals", approvals, *_OLDEST, where=_PENDING)
TENANT_PENDING_APPROVALS = _index("tenant_pending_approvals", approvals, "tenant", *_OLDEST, where=_PENDING)
CONVERSATION_PENDING_APPROVALS = _index(
    "conversation_pending_approvals", approvals, "conversation_id", *_OLDEST, where=_PENDING
)

EVENTS_IN_ORDER = _index("events_in_order", events, "conversation_id", "sequence", is_plain=True)
RUN_EVENTS_BY_KIND = _index("run_events_by_kind", events, "run_id", "kind", "sequence", is_plain=True)

# Empty for the deletion of a whole Conversation.
DELETED_RUN_ID = func.coalesce(deletions.c.run_id, "")
DELETIONS = _index("deletions_in_order", deletions, "conversation_id", DELETED_RUN_ID)

ANOMALIES_IN_ORDER = _index("anomalies_in_order", anomalies, "resolved", "position")
ANOMALIES_BY_KIND = _index("anomalies_of_kind", anomalies, "kind", "resolved", "position")
OPEN_ANOMALIES_BY_CONVERSATION = _index(
    "open_anomalies_by_conversation", anomalies, "conversation_id", where=~anomalies.c.resolved
)
