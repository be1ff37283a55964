"""Which rows exist for readers and writers. A deletion hides its rows at once, and they are purged later."""

from sqlalchemy import or_, select

from . import tables
from .tables import Expression, deletions


def no_deletion(conversation_id: Expression, covers: Expression) -> Expression:
    """Whether the Conversation has no deletion for which `covers` holds.

    There usually is none at all, which a statement finds out once. OFFSET keeps the rest a probe: a plan made
    for the empty table would otherwise join or hash all of it.
    """
    found = select(deletions.c.run_id).correlate_except(deletions)
    own = found.where(deletions.c.conversation_id == conversation_id, covers).offset(0)
    return or_(~found.exists(), ~own.exists())


def visible(conversation_id: Expression, run_id: Expression | None = None) -> Expression:
    whole = deletions.c.run_id.is_(None)
    return no_deletion(conversation_id, whole if run_id is None else or_(whole, deletions.c.run_id == run_id))


CONVERSATION = visible(tables.conversations.c.conversation_id)
RUN = visible(tables.runs.c.conversation_id, tables.runs.c.run_id)
SESSION = visible(tables.sessions.c.conversation_id, tables.sessions.c.run_id)
TURN = visible(tables.turns.c.conversation_id, tables.turns.c.run_id)
