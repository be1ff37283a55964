"""Drafting one Conversation: all of it, or none."""

from ..db import json_text, tables
from ..db.actors import SYSTEM
from ..db.values import storable
from . import boards, cells, drafts, findings, mail, rows, runs, sessions, turns, workers
from .drafts import Draft
from .reports import Reason
from .runs import Run
from .sessions import NEVER_RAN, Session
from .store import Known, Use
from .units import Unit


def prepare(unit: Unit, root: rows.Session, known: Known, keep_live: frozenset[str]) -> Draft:
    root_id = root.session_id
    if known.sessions.get(root_id) is Use.DELETED:
        return drafts.nothing(root_id, unit.all_rows(), Reason.DELETED)
    if fingerprint := known.fingerprints.get(root_id):
        changed = [findings.source_changed(root_id)] if fingerprint != unit.fingerprint else []
        return drafts.nothing(root_id, unit.all_rows(), Reason.ALREADY_IMPORTED, *changed)

    draft = Draft(root_id)
    history = runs.read(draft, unit.runs)
    _look_for_obstacles(draft, unit, root, known)
    if len(live := runs.keep_one_live(history, keep_live)) > 1:
        draft.report(findings.duplicate_live_runs(root_id, live))
    if draft.findings:
        return drafts.nothing(root_id, unit.all_rows(), Reason.HELD_BACK, *draft.findings.values())

    below = [row for row in unit.sessions if row is not root]
    tree = sessions.read(draft, [_root_row(draft, root, history), *below], unit.turns)
    _add_all(draft, unit, tree, {run.run_id: run for run in history})
    return draft


def _look_for_obstacles(draft: Draft, unit: Unit, root: rows.Session, known: Known) -> None:
    if root.origin == rows.SESSIONS:
        sessions.read(draft, [root], ())
    else:
        list(draft.readable([root], lambda row: cells.identifier(row.session_id, "session_id")))
    if root.is_worker:
        draft.report(findings.root_is_worker(root))
    run_ids = [run.id for run in unit.runs if run.id in known.run_ids]
    session_ids = [session_id for session_id in unit.session_ids() if session_id in known.sessions]
    # A Run with no root gets a placeholder named after it, and the file may already use that name.
    if any(run.root_session_id is None for run in unit.runs) and (root.origin or len(unit.runs) > 1):
        session_ids.append(root.session_id)
    if run_ids or session_ids:
        draft.report(findings.ids_taken(draft.root, run_ids, list(dict.fromkeys(session_ids))))


def _root_row(draft: Draft, root: rows.Session, history: list[Run]) -> rows.Session:
    first = history[0].row
    root = root._replace(agent_definition_id=root.agent_definition_id or first.coordinator_agent_id)
    if root.origin == rows.SESSIONS:
        return root
    if root.origin == rows.CODE_SESSIONS:
        draft.report(findings.unsupported(draft.root, root))
        draft.leave([root], Reason.UNSUPPORTED)
    else:
        draft.report(findings.root_missing(draft.root, [run.run_id for run in history]))
    return root._replace(origin=None, created_at=first.created_at, updated_at=first.created_at)


def _add_all(draft: Draft, unit: Unit, tree: dict[str, Session], history: dict[str, Run]) -> None:
    lost_runs = any(turn.run_is_missing and turn.status not in NEVER_RAN for turn in unit.turns)
    only_run_id = next(iter(history)) if len(history) == 1 and not lost_runs else None
    for session in tree.values():
        if session.turns:
            turns.drop_disputed(draft, session, history)
    workers.map_all(draft, unit, tree, history, only_run_id)
    sessions.add_all(draft, tree)
    for number, run in enumerate(history.values(), 1):
        runs.add(draft, run, number)
    turns.add_all(draft, tree, history)
    if unit.mail:
        mail.add_all(draft, unit, tree, history)
    boards.add_all(draft, unit.tasks, unit.approvals, history)

    root = tree[draft.root]
    conversation = {
        "conversation_id": draft.root,
        "title": storable(root.row.name),
        "created_at": root.created_at,
        "last_run_number": len(history),
        "run_count": len(history),
        "last_event_sequence": 1,
        "legacy_run_id": only_run_id,
        "lost_runs": lost_runs,
        "source_hash": unit.fingerprint,
    }
    event = {
        "conversation_id": draft.root,
        "sequence": 1,
        "kind": "CONVERSATION_IMPORTED",
        "actor": SYSTEM.name,
        "session_id": draft.root,
        "details": json_text.dumps({"sessionId": draft.root, "runCount": len(history)}),
    }
    draft.add(tables.conversations, conversation)
    draft.add(tables.events, event)
    draft.tally.conversations = 1
