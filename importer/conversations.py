"""Drafting one Conversation: all of it, or none."""

from ..db import json_text, tables
from ..db.actors import SYSTEM
from ..db.values import storable
from . import boards, cells, drafts, findings, mail, rows, runs, sessions, turns, workers
from .drafts import Draft
from .holdings import Taken, Use
from .reports import Reason
from .runs import Run
from .sessions import NEVER_RAN, Session
from .units import Unit


def prepare(unit: Unit, root: rows.Session, taken: Taken, keep_live: frozenset[str], times: int = 1) -> Draft:
    """`times` is how often the Conversation has arrived, this time included."""
    root_id = root.session_id
    draft = Draft(root_id)
    history = runs.read(draft, unit.runs)
    _look_for_obstacles(draft, unit, root, taken)
    if len(live := runs.keep_one_live(history, keep_live)) > 1:
        draft.report(findings.duplicate_live_runs(root_id, live))
    if draft.findings:
        return drafts.nothing(root_id, unit.all_rows(), Reason.HELD_BACK, *draft.findings.values())

    below = [row for row in unit.sessions if row is not root]
    tree = sessions.read(draft, [_root_row(draft, root, history), *below], unit.turns, unit.mappings)
    _add_all(draft, unit, tree, {run.run_id: run for run in history}, times)
    return draft


def _look_for_obstacles(draft: Draft, unit: Unit, root: rows.Session, taken: Taken) -> None:
    if root.origin == rows.SESSIONS:
        sessions.read(draft, [root], (), ())
    else:
        list(draft.readable([root], lambda row: cells.identifier(row.session_id, "session_id")))
    if root.is_worker:
        draft.report(findings.root_is_worker(draft.root, root.org_member_id))
    for mapping in unit.mappings:
        if mapping.is_worker and mapping.session_id == draft.root:
            draft.report(findings.root_is_worker(draft.root, mapping.member_id))
    session_ids = list(taken.sessions)
    # A Run with no root gets a placeholder named after it, and the file may already use that name.
    if any(run.root_session_id is None for run in unit.runs) and (root.origin or len(unit.runs) > 1):
        session_ids.append(root.session_id)
    if taken.runs or session_ids:
        by_import = {holder.use for holder in taken.holders()} == {Use.IMPORTED}
        draft.report(
            findings.ids_taken(draft.root, list(taken.runs), list(dict.fromkeys(session_ids)), by_import)
        )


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


def _has_lost_runs(unit: Unit) -> bool:
    """Whether anything shows that the root had Runs besides those that are imported."""
    return (
        unit.has_later_team
        or any(turn.run_is_missing and turn.status not in NEVER_RAN for turn in unit.turns)
        or any(mapping.run_is_missing for mapping in unit.mappings)
        or any(run.predecessor_is_missing for run in unit.runs)
    )


def _add_all(draft: Draft, unit: Unit, tree: dict[str, Session], history: dict[str, Run], times: int) -> None:
    lost_runs = _has_lost_runs(unit)
    only_run_id = next(iter(history)) if len(history) == 1 and not lost_runs else None
    for session in tree.values():
        if session.turns or session.seats:
            turns.drop_disputed(draft, session, history)
    workers.map_all(draft, unit, tree, history, only_run_id)
    sessions.add_all(draft, tree)
    runs.add_all(draft, history.values())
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
        "last_event_sequence": times,
        "legacy_run_id": only_run_id,
        "lost_runs": lost_runs,
        "source_hash": unit.fingerprint,
    }
    event = {
        "conversation_id": draft.root,
        "sequence": times,
        "kind": "CONVERSATION_IMPORTED",
        "actor": SYSTEM.name,
        "session_id": draft.root,
        "details": json_text.dumps({"sessionId": draft.root, "runCount": len(history)}),
    }
    draft.add(tables.conversations, conversation)
    draft.add(tables.events, event)
    draft.tally.conversations = 1
