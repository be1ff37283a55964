"""The columns that only certain fields read, which a load leaves out unless one of those is asked for."""

from collections.abc import Iterable
from functools import lru_cache

_COLUMNS_BY_FIELD = {
    "agentId": "agent_id",
    "approvalPolicy": "approval_policy",
    "completedAt": "completed_at",
    "continuedFrom": "continued_from_run_id",
    "createdAt": "created_at session_created_at",
    "endReason": "end_reason end_reason_bytes",
    "goal": "goal goal_bytes",
    "labels": "labels labels_bytes",
    "metadata": "metadata metadata_bytes session_metadata session_metadata_bytes",
    "number": "number",
    "originatingMessageId": "originating_message_id",
    "parent": "parent_session_id",
    "pausedBy": "paused_by",
    "role": "role",
    "status": "member_run_id",
    "summary": "summary summary_bytes",
    "title": "title title_bytes",
    "unreadMessages": "member_run_id",
    "unresolved": "unresolved",
    "updatedAt": "updated_at",
}


@lru_cache(maxsize=256)
def unread(fields: frozenset[str]) -> frozenset[str]:
    """The columns that none of these fields reads."""
    return _columns(_COLUMNS_BY_FIELD) - _columns(fields)


def _columns(fields: Iterable[str]) -> frozenset[str]:
    return frozenset(name for field in fields for name in _COLUMNS_BY_FIELD.get(field, "").split())
