"""Which rows exist for readers and writers. A deletion hides its rows at once, and they are purged later."""

from sqlalchemy import and_, or_, select

from . import tables
from .indexes import DELETED_RUN_ID
from .tables import Expression, deletions


def _none(*where: Expression) -> Expression:
    """Whether no deletion matches. OFFSET keeps this a probe: a plan for the empty table would join or hash it all."""
    return ~select(deletions.c.run_id).where(*where).correlate_except(deletions).offset(0).exists()


# There usually is no deletion at all, which a statement finds out once.
_NONE_AT_ALL = ~select(deletions.c.run_id).correlate_except(deletions).exists()


def not_deleted(run_id: Expression) -> Expression:
    """Whether that Run itself is not being deleted."""
    return or_(_NONE_AT_ALL, _none(deletions.c.run_id == run_id))


def visible(conversation_id: Expression, run_id: Expression | None = None) -> Expression:
    """Two probes, each for one row. A Conversation may have thousands of deletions waiting."""
    whole = _none(deletions.c.conversation_id == conversation_id, DELETED_RUN_ID == "")
    return or_(_NONE_AT_ALL, whole if run_id is None else and_(_none(deletions.c.run_id == run_id), whole))


CONVERSATION = visible(tables.conversations.c.conversation_id)
RUN = visible(tables.runs.c.conversation_id, tables.runs.c.run_id)
SESSION = visible(tables.sessions.c.conversation_id, tables.sessions.c.run_id)
TURN = visible(tables.turns.c.conversation_id, tables.turns.c.run_id)
