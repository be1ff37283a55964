"""Which of a Session's Turns can be imported, and as what."""

from datetime import datetime
from typing import NamedTuple

from ..db import tables
from . import cells, findings, rows
from .drafts import Draft
from .reports import Adjustment, Reason
from .runs import Run
from .sessions import NEVER_RAN, Session, evidence

_QUEUED = ("optimistic", "queued")
_ACTIVE = (*_QUEUED, "running")
_STATUSES = (
    cells.statuses("running completed failed cancelled")
    | dict.fromkeys(_QUEUED, "QUEUED")
    | dict.fromkeys(NEVER_RAN, "STALE")
)


class _Turn(NamedTuple):
    """The fields are in this order so that Turns sort oldest first."""

    created_at: datetime
    nanoseconds: int
    turn_id: str
    session_id: str
    status: str
    updated_at: datetime
    row: rows.Turn


def drop_disputed(draft: Draft, session: Session, runs: dict[str, Run]) -> None:
    """Report Turns that contradict the root or each other. Their Session is ambiguous from then on."""
    if session.seats:
        return _drop_against_mapping(draft, session, runs)
    kept = [turn for turn in session.turns if turn.org_run_id in runs]
    if foreign := [run_id for run_id in session.evidence if run_id not in runs]:
        draft.report(findings.foreign_turns(draft.root, session.row, foreign))
        session.ambiguous = True
    # A root or a subagent may work for one Run after another, but not for two at once.
    ran = [turn for turn in kept if turn.status not in NEVER_RAN]
    binding = ran if session.row.is_worker else [turn for turn in ran if turn.status in _ACTIVE]
    if len(named := {turn.org_run_id for turn in binding}) > 1:
        draft.report(findings.conflicting_turns(draft.root, session.row, list(named)))
        session.ambiguous = True
        dropped = set(binding)
        kept = [turn for turn in kept if turn not in dropped]
    return _keep(draft, session, kept)


def _drop_against_mapping(draft: Draft, session: Session, runs: dict[str, Run]) -> None:
    """The file's mapping stands. Only if that is itself in doubt is the Session ambiguous."""
    run_id = min(session.evidence)
    session.ambiguous = len(session.seats) > 1 or run_id not in runs
    if len(session.seats) > 1:
        draft.report(findings.mapped_twice(draft.root, session.row, list(session.evidence)))
    elif run_id not in runs:
        draft.report(findings.mapped_to_missing_run(draft.root, session.row, run_id))
    elif others := list(evidence(session.turns) - {run_id}):
        foreign = any(other not in runs for other in others)
        draft.report(findings.turns_against_mapping(draft.root, session.row, run_id, others, foreign))
    _keep(
        draft,
        session,
        [turn for turn in session.turns if turn.org_run_id == run_id and not session.ambiguous],
    )


def _keep(draft: Draft, session: Session, kept: list[rows.Turn]) -> None:
    if len(kept) < len(session.turns):
        staying = set(kept)
        draft.leave((turn for turn in session.turns if turn not in staying), Reason.OTHER_RUN)
        session.turns = kept


def add_all(draft: Draft, sessions: dict[str, Session], runs: dict[str, Run]) -> None:
    for session in sessions.values():
        if session.run_id is not None:
            # A worker is deleted with its Run, so no other Run may hold even a Turn of it that never ran.
            _keep(draft, session, [turn for turn in session.turns if turn.org_run_id == session.run_id])
    turns = sorted(draft.readable((turn for session in sessions.values() for turn in session.turns), _read))
    latest_running = {turn.session_id: turn for turn in turns if turn.status == "RUNNING"}
    for turn in turns:
        status = turn.status
        if status in ("QUEUED", "RUNNING") and not runs[turn.row.org_run_id].is_live:
            status = "STALE"
            draft.adjust(Adjustment.TURN_OF_ENDED_RUN)
        elif status == "RUNNING" and turn is not latest_running[turn.session_id]:
            status = "STALE"
            draft.adjust(Adjustment.TURN_OVERTAKEN)
        _add(draft, turn, status)


def _read(row: rows.Turn) -> _Turn:
    return _Turn(
        cells.time(row.created_at, "created_at"),
        cells.nanoseconds(row.created_at),
        cells.identifier(row.turn_intent_id, "turn_intent_id"),
        row.session_id,
        cells.status(row.status, _STATUSES),
        cells.time(row.updated_at, "updated_at"),
        row,
    )


def _add(draft: Draft, turn: _Turn, status: str) -> None:
    row, is_active = turn.row, status in ("QUEUED", "RUNNING")
    record = {
        "session_id": turn.session_id,
        "turn_id": turn.turn_id,
        "run_id": row.org_run_id,
        "conversation_id": draft.root,
        "status": status,
        "created_at": turn.created_at,
        "started_at": None if turn.status in ("QUEUED", "STALE") else turn.created_at,
        "finished_at": None if is_active else turn.updated_at,
        "metadata": cells.metadata(
            source=row.source,
            status=None if row.status.upper() == status else row.status,
            updatedAt=row.updated_at if is_active else None,
        ),
    }
    draft.add(tables.turns, record, row)
