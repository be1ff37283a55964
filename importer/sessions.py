"""Legacy Sessions with the evidence of their Turns, and the records that they become."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime

from ..db import tables
from ..db.cleanup import repairs
from ..db.values import storable
from . import cells, findings, rows
from .drafts import Draft
from .reports import Reason
from .rows import Cell

NEVER_RAN = ("stale", "coalesced", "rejected")


@dataclass(slots=True)
class Session:
    row: rows.Session
    session_id: str
    created_at: datetime
    turns: list[rows.Turn]
    # The Runs that the file maps it to, or if there is none, those that its Turns name.
    evidence: set[Cell]
    # The pairs of Run and member that the file maps it to as a worker. A sound file has at most one.
    seats: Collection[tuple[Cell, Cell]]
    # The Run and the member that it arrives mapped to as a worker.
    run_id: str | None = None
    member_id: str | None = None
    ambiguous: bool = False


def turns_by_session(turns: Iterable[rows.Turn]) -> dict[Cell, list[rows.Turn]]:
    grouped: defaultdict[Cell, list[rows.Turn]] = defaultdict(list)
    for turn in turns:
        grouped[turn.session_id].append(turn)
    return grouped


def evidence(turns: Iterable[rows.Turn]) -> set[Cell]:
    """The Runs that the Turns name. An unreadable Turn counts too, although it is not imported."""
    return {turn.org_run_id for turn in turns if turn.status not in NEVER_RAN}


def read(
    draft: Draft, found: Iterable[rows.Session], turns: Iterable[rows.Turn], mappings: Iterable[rows.Mapping]
) -> dict[str, Session]:
    """The Sessions that can be imported, oldest first. The others are left behind, and their Turns too."""
    turns_of = turns_by_session(turns)
    seats_of: defaultdict[Cell, set[tuple[Cell, Cell]]] = defaultdict(set)
    for mapping in mappings:
        if mapping.is_worker:
            seats_of[mapping.session_id].add(mapping.seat)

    def read_one(row: rows.Session) -> Session:
        session_id = cells.identifier(row.session_id, "session_id")
        if row.is_worker:
            cells.identifier(row.org_member_id, "org_member_id")
        created_at = cells.time(row.created_at, "created_at")
        cells.time(row.updated_at, "updated_at")
        own, seats = turns_of.pop(session_id, []), seats_of.get(session_id, ())
        return Session(
            row, session_id, created_at, own, {run_id for run_id, _ in seats} or evidence(own), seats
        )

    sessions = list(draft.readable((row for row in found if _is_supported(draft, row)), read_one))
    for homeless in turns_of.values():
        draft.leave(homeless, Reason.SESSION_LEFT_BEHIND)
    sessions.sort(key=lambda session: (session.created_at, session.session_id))
    return {session.session_id: session for session in sessions}


def _is_supported(draft: Draft, row: rows.Session) -> bool:
    if row.origin != rows.CODE_SESSIONS:
        return True
    if row.is_worker:
        draft.report(findings.unsupported(draft.root, row))
    draft.leave([row], Reason.UNSUPPORTED)
    return False


def add_all(draft: Draft, sessions: dict[str, Session]) -> None:
    draft.session_ids += sessions
    for session in sessions.values():
        row = session.row
        role = "COORDINATOR" if row.is_root else session.run_id and "WORKER"
        parent = row.parent_session_id if row.parent_session_id in sessions and not row.is_root else None
        named = None if role else storable(sorted(session.evidence)[: findings.MAX_IDS])
        record = {
            "session_id": session.session_id,
            "conversation_id": draft.root,
            "role": role,
            "run_id": session.run_id,
            "parent_session_id": parent,
            "parent_missing": parent != row.parent_session_id and not row.is_root,
            "ambiguous": session.ambiguous and not role,
            "agent_id": storable(row.agent_definition_id),
            "title": storable(row.name),
            "created_at": session.created_at,
            "metadata": cells.metadata(
                status=row.status,
                sessionType=row.session_type,
                updatedAt=row.updated_at if row.origin else None,
                memberId=None if row.is_root or row.org_member_id == session.member_id else row.org_member_id,
                parentSessionId=None if parent else row.parent_session_id,
                placeholder=row.origin is None or None,
                **{repairs.EVIDENCE: named or None},
            ),
        }
        draft.add(tables.sessions, record, row)
