"""Drafting workers that no root leads down to, with the Sessions below them and on any loop above."""

from itertools import chain

from . import drafts, findings, rows, sessions
from .drafts import Draft
from .holdings import Taken, Use
from .reports import Reason
from .units import Unit

_REASONS = {Use.DELETED: Reason.DELETED, Use.IMPORTED: Reason.ALREADY_IMPORTED, Use.OTHER: Reason.HELD_BACK}


def prepare(unit: Unit, taken: Taken) -> Draft:
    """Orphans have no Conversation that must arrive whole, so each is imported or left behind by itself."""
    if unit.has_later_team:
        return drafts.nothing(None, unit.all_rows(), Reason.LATER_TEAM)
    draft = Draft(None)
    # A mapping to a Run that is in the file would have put its worker in that Run's Conversation.
    draft.leave(unit.mappings, Reason.NO_RUN)
    new: list[rows.Session] = []
    turns_of = sessions.turns_by_session(unit.turns)
    for row in unit.sessions:
        holder = taken.sessions.get(row.session_id)
        if holder is None:
            new.append(row)
            continue
        draft.leave([row, *turns_of.pop(row.session_id, ())], _REASONS[holder.use])
        if holder.use is Use.OTHER:
            draft.report(findings.ids_taken(None, [], [row.session_id]))
    ids = {row.session_id for row in unit.sessions} - {None}
    loops = all(row.parent_session_id in ids for row in unit.sessions)
    tree = sessions.read(draft, new, chain.from_iterable(turns_of.values()), unit.mappings)
    for session in tree.values():
        draft.leave(session.turns, Reason.ORPHANED)
        if session.row.is_worker:
            present = {turn.org_run_id for turn in session.turns if not turn.run_is_missing}
            draft.report(findings.orphan(None, session.row, list(session.evidence & present), loops))
    sessions.add_all(draft, tree)
    return draft
