"""The exact mappings that some files hold. Such a row outranks a Session's parent, its Turns and its rivals."""

from collections import defaultdict
from functools import partial

from ..db.ownership import members
from . import cells, findings, rows
from .cells import Unreadable, quote
from .drafts import Draft
from .reports import Reason
from .rows import Cell
from .runs import Run
from .sessions import Session
from .units import Unit

# A Run's id and a member id.
type Seat = tuple[Cell, Cell]


def apply(
    draft: Draft, unit: Unit, sessions: dict[str, Session], runs: dict[str, Run]
) -> dict[Seat, set[Cell]]:
    """Map the Sessions that the rows name. Returns who is named for each member, even if that one is not here."""
    own = [row for row in unit.mappings if row.org_run_id in runs]
    draft.leave((row for row in unit.mappings if row.org_run_id not in runs), Reason.NO_RUN)
    named: defaultdict[Seat, set[Cell]] = defaultdict(set)
    for row in own:
        if row.is_worker:
            named[row.seat].add(row.session_id)
    code_sessions = {row.session_id: row for row in unit.sessions if row.origin == rows.CODE_SESSIONS}
    for row in draft.readable(own, partial(_check, draft.root)):
        session = sessions.get(row.session_id)
        if session is None:
            draft.leave([row], Reason.SESSION_LEFT_BEHIND)
            if row.session_id is not None and row.session_id in code_sessions:
                draft.report(findings.unsupported(draft.root, code_sessions[row.session_id]))
        elif not row.is_worker:
            draft.count(row)
        elif len(session.seats) == 1 and len(named[row.seat]) == 1:
            session.run_id, session.member_id = row.seat
            draft.count(row)
        else:
            draft.leave([row], Reason.HELD_BACK)
    for (run_id, member_id), rivals in named.items():
        if len(rivals) > 1 and (here := sorted(key for key in rivals if key in sessions)):
            draft.report(*findings.contested(draft.root, run_id, member_id, here, len(rivals) - len(here)))
    return named


def _check(root: str, row: rows.Mapping) -> rows.Mapping:
    if not row.is_worker:
        if row.session_id != root:
            raise Unreadable(f"the coordinator of that Run is its root, {quote(root)}")
    elif row.role != "worker":
        raise Unreadable(f"its role {quote(row.role)} is unknown")
    elif cells.identifier(row.member_id, "member_id") == members.COORDINATOR:
        raise Unreadable("a worker cannot have the coordinator's member id")
    return row
