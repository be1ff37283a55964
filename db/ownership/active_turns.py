"""Finding active Turns, which decide who owns a Session and whether a member is busy."""

from .. import indexes
from ..engine.statements import TextValue
from ..tables import Expression, SelectQuery


def current(session_id: TextValue, *columns: Expression) -> SelectQuery:
    """A Session's RUNNING Turn, or else the QUEUED one that has waited longest."""
    return indexes.ACTIVE_TURNS_BY_SESSION.select(*columns, key=[session_id]).limit(1)


def of_run(conversation_id: TextValue, run_id: TextValue, *columns: Expression) -> SelectQuery:
    return indexes.ACTIVE_TURNS_BY_RUN.select(*columns, key=(conversation_id, run_id))
