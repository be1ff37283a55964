"""Deciding which Run each worker belongs to. What is not certain stays unmapped and is reported."""

from collections import Counter, defaultdict

from ..db import tables
from ..db.ownership import members
from . import findings, mappings
from .drafts import Draft
from .reports import Adjustment
from .runs import Run
from .sessions import Session, evidence, turns_by_session
from .units import Unit


def map_all(
    draft: Draft, unit: Unit, sessions: dict[str, Session], runs: dict[str, Run], only_run_id: str | None
) -> None:
    """Sets each Session's mapping and `ambiguous`. `only_run_id` is the root's Run, if it never had another."""
    named_in_file = mappings.apply(draft, unit, sessions, runs)
    claims: defaultdict[tuple[str, str], list[Session]] = defaultdict(list)
    run_ids = list(runs)
    for session in sessions.values():
        row = session.row
        if session.seats or not row.is_worker:
            continue
        if row.parent_session_id != draft.root:
            draft.report(findings.orphan(draft.root, row, [key for key in session.evidence if key in runs]))
        elif session.ambiguous:
            continue
        elif run_id := next(iter(session.evidence), only_run_id):
            claims[run_id, row.org_member_id].append(session)
        else:
            draft.report(findings.ambiguous(draft.root, row, run_ids))
    claims_left_behind = _claims_left_behind(draft, unit, sessions, only_run_id)
    for (run_id, member_id), rivals in claims.items():
        if holders := named_in_file.get((run_id, member_id)):
            draft.report(*(findings.outranked(draft.root, rival.row, run_id, holders) for rival in rivals))
            continue
        fitting = [rival for rival in rivals if _fits_roster(draft, rival, runs[run_id])]
        left_behind = claims_left_behind[run_id, member_id]
        if len(rivals) + left_behind > 1:
            session_ids = [rival.session_id for rival in rivals]
            draft.report(*findings.contested(draft.root, run_id, member_id, session_ids, left_behind))
        elif fitting:
            fitting[0].run_id, fitting[0].member_id = run_id, member_id
    for run_id in runs:
        _add_mapping(draft, run_id, draft.root, "COORDINATOR", members.COORDINATOR)
    for session in sessions.values():
        if session.run_id and session.member_id:
            _add_mapping(draft, session.run_id, session.session_id, "WORKER", session.member_id)
    _fence_parent_walk(draft, sessions, only_run_id)


def _claims_left_behind(
    draft: Draft, unit: Unit, sessions: dict[str, Session], only_run_id: str | None
) -> Counter[tuple[str | None, str]]:
    """Claims by Run and member, of workers that are not imported. Such a one may still be the member's Session."""
    turns_of = turns_by_session(turn for turn in unit.turns if turn.session_id not in sessions)
    claims: Counter[tuple[str | None, str]] = Counter()
    mapped_in_file = {mapping.session_id for mapping in unit.mappings if mapping.is_worker}
    for row in unit.sessions:
        if row.session_id is None or row.session_id in sessions or row.session_id in mapped_in_file:
            continue
        if row.is_worker and row.parent_session_id == draft.root:
            named = evidence(turns_of.get(row.session_id, ()))
            if len(named) <= 1:
                claims[next(iter(named), only_run_id), row.org_member_id] += 1
    return claims


def _fits_roster(draft: Draft, worker: Session, run: Run) -> bool:
    objection = run.roster and run.roster.objection(worker.row.org_member_id, worker.row.agent_definition_id)
    if objection:
        draft.report(findings.roster_mismatch(draft.root, worker.row, run.run_id, objection))
    return not objection


def _add_mapping(draft: Draft, run_id: str, session_id: str, role: str, member_id: str) -> None:
    ids = {"run_id": run_id, "session_id": session_id, "conversation_id": draft.root}
    draft.add(tables.mappings, ids | {"role": role, "member_id": member_id})


def _fence_parent_walk(draft: Draft, sessions: dict[str, Session], only_run_id: str | None) -> None:
    """Mark each unmapped Session whose parents lead to another Run than its own evidence names."""
    children: defaultdict[str, list[Session]] = defaultdict(list)
    for session in sessions.values():
        if not session.row.is_root and session.run_id is None:
            children[session.row.parent_session_id].append(session)
    pending = [(key, session.run_id) for key, session in sessions.items() if session.run_id]
    if only_run_id is not None:
        pending.append((draft.root, only_run_id))
    while pending:
        parent, run_id = pending.pop()
        for child in children.pop(parent, ()):
            if child.ambiguous:
                continue
            if child.evidence - {run_id}:
                child.ambiguous = True
                draft.adjust(Adjustment.SESSION_AMBIGUOUS)
            else:
                pending.append((child.session_id, run_id))
