"""Planning one Conversation: all of it, or none."""

from ..db import json_text, tables
from ..db.actors import SYSTEM
from ..db.values import storable
from . import boards, cells, findings, mail, plans, rows, runs, sessions, turns, workers
from .plans import Plan
from .reports import Reason
from .runs import Run
from .sessions import NEVER_RAN, Session
from .store import Known, Use
from .units import Unit


def plan(unit: Unit, root: rows.Session, known: Known, keep_live: frozenset[str]) -> Plan:
    root_id = root.session_id
    if known.sessions.get(root_id) is Use.DELETED:
        return plans.nothing(root_id, unit.all_rows(), Reason.DELETED)
    if fingerprint := known.fingerprints.get(root_id):
        changed = [findings.source_changed(root_id)] if fingerprint != unit.fingerprint else []
        return plans.nothing(root_id, unit.all_rows(), Reason.ALREADY_IMPORTED, *changed)

    result = Plan(root_id)
    history = runs.read(result, unit.runs)
    _look_for_obstacles(result, unit, root, known)
    if len(live := runs.keep_one_live(history, keep_live)) > 1:
        result.report(findings.duplicate_live_runs(root_id, live))
    if result.findings:
        return plans.nothing(root_id, unit.all_rows(), Reason.HELD_BACK, *result.findings.values())

    below = [row for row in unit.sessions if row is not root]
    tree = sessions.read(result, [_root_row(result, root, history), *below], unit.turns)
    _add_all(result, unit, tree, {run.run_id: run for run in history})
    return result


def _look_for_obstacles(plan: Plan, unit: Unit, root: rows.Session, known: Known) -> None:
    if root.origin == rows.SESSIONS:
        sessions.read(plan, [root], ())
    else:
        list(plan.readable([root], lambda row: cells.identifier(row.session_id, "session_id")))
    if root.is_worker:
        plan.report(findings.root_is_worker(root))
    run_ids = [run.id for run in unit.runs if run.id in known.run_ids]
    session_ids = [session_id for session_id in unit.session_ids() if session_id in known.sessions]
    # The name of a placeholder may be in use in the file too.
    if any(run.root_session_id is None for run in unit.runs) and (root.origin or len(unit.runs) > 1):
        session_ids.append(root.session_id)
    if run_ids or session_ids:
        plan.report(findings.ids_taken(plan.root, run_ids, list(dict.fromkeys(session_ids))))


def _root_row(plan: Plan, root: rows.Session, history: list[Run]) -> rows.Session:
    first = history[0].row
    root = root._replace(agent_definition_id=root.agent_definition_id or first.coordinator_agent_id)
    if root.origin == rows.SESSIONS:
        return root
    if root.origin == rows.CODE_SESSIONS:
        plan.report(findings.unsupported(plan.root, root))
        plan.leave([root], Reason.UNSUPPORTED)
    else:
        plan.report(findings.root_missing(plan.root, [run.run_id for run in history]))
    return root._replace(origin=None, created_at=first.created_at, updated_at=first.created_at)


def _add_all(plan: Plan, unit: Unit, tree: dict[str, Session], history: dict[str, Run]) -> None:
    lost_runs = any(turn.run_is_missing and turn.status not in NEVER_RAN for turn in unit.turns)
    only_run_id = next(iter(history)) if len(history) == 1 and not lost_runs else None
    for session in tree.values():
        if session.turns:
            turns.drop_disputed(plan, session, history)
    workers.map_all(plan, unit, tree, history, only_run_id)
    sessions.add_all(plan, tree)
    for number, run in enumerate(history.values(), 1):
        runs.add(plan, run, number)
    turns.add_all(plan, tree, history)
    if unit.mail:
        mail.add_all(plan, unit, tree, history)
    boards.add_all(plan, unit.tasks, unit.approvals, history)

    root = tree[plan.root]
    conversation = {
        "conversation_id": plan.root,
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
        "conversation_id": plan.root,
        "sequence": 1,
        "kind": "CONVERSATION_IMPORTED",
        "actor": SYSTEM.name,
        "session_id": plan.root,
        "details": json_text.dumps({"sessionId": plan.root, "runCount": len(history)}),
    }
    plan.add(tables.conversations, conversation)
    plan.add(tables.events, event)
    plan.tally.conversations = 1
