"""Finding active Turns, which decide who owns a Session and whether a member is busy."""

from sqlalchemy import select

from ..engine.statements import TextValue
from ..tables import Expression, SelectQuery, turns

_turn = turns.c
ACTIVE = _turn.finished_at.is_(None)


def current(session_id: TextValue, *columns: Expression) -> SelectQuery:
    """A Session's RUNNING Turn, or else the QUEUED one that has waited longest."""
    # This is the order of the index active_turns_by_session, in which RUNNING comes first by its spelling.
    query = select(*columns).where(_turn.session_id == session_id, ACTIVE).correlate_except(turns)
    return query.order_by(_turn.status.desc(), _turn.position).limit(1)


def of_run(conversation_id: TextValue, run_id: TextValue, *columns: Expression) -> SelectQuery:
    own = select(*columns).select_from(turns).correlate_except(turns)
    return own.where(_turn.conversation_id == conversation_id, _turn.run_id == run_id, ACTIVE)
