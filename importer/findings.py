"""The anomalies, each with an explanation that names its way out."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

from . import cells, rows
from .cells import quote
from .rows import Cell

MAX_IDS = 100
_MAX_NAMED = 5
_HELD = "Nothing of the Conversation was imported."
_FIX = "Correct that in a copy of the file and import the copy, or give it up with {dismiss}."
_ACCEPT = "Accept that with {dismiss}."


class Finding(NamedTuple):
    anomaly_id: str
    kind: str
    conversation_id: str | None
    run_ids: list[str]
    session_ids: list[str]
    explanation: str


def _finding(
    kind: str,
    root: Cell,
    key: object,
    problem: str,
    way_out: str,
    runs: Iterable[Cell] = (),
    sessions: Iterable[Cell] = (),
) -> Finding:
    """The id follows from what the anomaly is about, so that finding it again stores nothing."""
    anomaly_id = sha256(ascii((kind, root, key)).encode()).hexdigest()[:24]
    # Only the last "{dismiss}" is the placeholder. An earlier one would be part of a quoted id.
    before, _, after = way_out.rpartition("{dismiss}")
    dismiss = f'dismissAnomaly(input: {{anomalyId: "{anomaly_id}"}})'
    home = root if cells.is_id(root) else None
    return Finding(anomaly_id, kind, home, _ids(runs), _ids(sessions), f"{problem} {before}{dismiss}{after}")


def _ids(found: Iterable[Cell]) -> list[str]:
    return sorted(filter(cells.is_id, found))[:MAX_IDS]


def _name(ids: Iterable[Cell]) -> str:
    quoted = sorted(map(quote, ids))
    more = f" and {len(quoted) - _MAX_NAMED:,} more" if len(quoted) > _MAX_NAMED else ""
    return ", ".join(quoted[:_MAX_NAMED]) + more


def duplicate_live_runs(root: Cell, run_ids: Sequence[str]) -> Finding:
    choices = " or ".join(f"--keep-live {shlex.quote(run_id)}" for run_id in run_ids[-_MAX_NAMED:])
    problem = f"Root {quote(root)} has {len(run_ids):,} live Runs. {_HELD}"
    way_out = f"Import again with {choices}, and the others arrive ABANDONED. Or give it up with {{dismiss}}."
    return _finding("DUPLICATE_LIVE_RUNS", root, None, problem, way_out, run_ids, [root])


def root_is_worker(root: Cell, member_id: Cell) -> Finding:
    problem = f"Root {quote(root)} is also the worker {quote(member_id)}. {_HELD}"
    return _finding("ROLE_CONFLICT", root, "worker", problem, _FIX, sessions=[root])


def ids_taken(
    root: Cell, run_ids: Sequence[str], session_ids: Sequence[str], by_import: bool = False
) -> Finding:
    problem = f"Something else has, or had, the id {_name([*run_ids, *session_ids])}."
    outcome = _HELD if root else "The Session was not imported."
    key = "taken" if root else session_ids
    if by_import:
        problem += (
            " An earlier import put it elsewhere. If the file has changed since, --refresh may move it."
        )
    return _finding("ROLE_CONFLICT", root, key, f"{problem} {outcome}", _FIX, run_ids, session_ids)


def root_missing(root: str, run_ids: Sequence[str]) -> Finding:
    problem = f"The root of Run {_name(run_ids)} is gone. Its history is under the placeholder {quote(root)}."
    return _finding("ROOT_MISSING", root, None, problem, _ACCEPT, run_ids, [root])


def unsupported(root: Cell, session: rows.Session) -> Finding:
    outcome = "A placeholder is the root in its place." if session.is_root else "It was not imported."
    problem = f"The member {quote(session.session_id)} lives in {rows.CODE_SESSIONS}. {outcome}"
    return _finding("UNSUPPORTED_SESSION", root, session.key, problem, _ACCEPT, sessions=[session.session_id])


def unreadable(root: Cell, row: rows.LegacyRow, why: str) -> Finding:
    is_session = isinstance(row, rows.Session)
    holds = isinstance(row, rows.Run) or (is_session and row.is_root)
    table = row.tables[0] if row.tables else rows.SESSIONS
    problem = f"Row {', '.join(map(quote, row.key))} of {table} is unreadable: {why}."
    problem += f" {_HELD}" if holds else " It was not imported."
    # A Conversation that has arrived without the row may be written to at any time, and then it cannot follow.
    way_out = _FIX if holds or root is None else _ACCEPT
    runs = [] if is_session else [row.id if isinstance(row, rows.Run) else row.org_run_id]
    sessions = [row.session_id] if isinstance(row, rows.Session | rows.Mapping | rows.Turn) else []
    return _finding("UNREADABLE_ROW", root, (table, row.key), problem, way_out, runs, sessions)


def rejected(root: Cell, session_id: Cell, rule: str) -> Finding:
    problem = f"The database refused the rows at and below Session {quote(session_id)} ({rule})."
    problem += " None of them was imported."
    return _finding("UNREADABLE_ROW", root, ("rejected", session_id), problem, _FIX, sessions=[session_id])


def source_changed(root: str, times_imported: int, is_written_to: bool) -> Finding:
    problem = f"Conversation {quote(root)} differs in the file from when it was imported. It stays as it is."
    way_out = (
        f"It has been written to here, so --refresh does not replace it. {_ACCEPT}"
        if is_written_to
        else "Import again with --refresh to replace it, or keep it with {dismiss}."
    )
    # A change after a refresh is another anomaly than the one which that refresh resolved.
    key = times_imported if times_imported > 1 else None
    return _finding("SOURCE_CHANGED", root, key, problem, way_out, sessions=[root])


def _about(kind: str, root: Cell, session: rows.Session, problem: str, runs: Sequence[Cell] = ()) -> Finding:
    """An anomaly about one Session that arrived unmapped, or about a root."""
    name = quote(session.session_id)
    run = quote(runs[0]) if len(runs) == 1 and kind != "FOREIGN_TURN" else "RUN_ID"
    member = f", memberId: {quote(session.org_member_id)}" if session.is_worker else ""
    way_out = (
        f"Map it with assignLegacySession(input: {{sessionId: {name}, runId: {run}{member}}}), remove it with "
        f"deleteSession(input: {{sessionId: {name}}}), or leave it unmapped with {{dismiss}}."
    )
    return _finding(
        kind,
        root,
        session.key,
        f"Session {name} {problem}.",
        _ACCEPT if session.is_root else way_out,
        runs,
        [session.session_id],
    )


def ambiguous(root: str, worker: rows.Session, run_ids: Sequence[str]) -> Finding:
    problem = "has no Turn that names a Run, and its root has had several"
    return _about("AMBIGUOUS_WORKER", root, worker, problem)._replace(run_ids=list(run_ids[:MAX_IDS]))


def conflicting_turns(root: str, session: rows.Session, run_ids: Sequence[str]) -> Finding:
    turns = "Turns" if session.is_worker else "active Turns"
    problem = f"has {turns} for several Runs ({_name(run_ids)}), which were not imported"
    return _about("CONFLICTING_TURNS", root, session, problem, run_ids)


def foreign_turns(root: str, session: rows.Session, run_ids: Sequence[Cell]) -> Finding:
    problem = f"has Turns for a missing Run or another root's ({_name(run_ids)}), which were not imported"
    return _about("FOREIGN_TURN", root, session, problem, run_ids)


def turns_against_mapping(
    root: str, worker: rows.Session, run_id: str, named: Sequence[Cell], foreign: bool
) -> Finding:
    problem = (
        f"Session {quote(worker.session_id)} is mapped to Run {quote(run_id)} in the file, but has Turns for "
        f"{_name(named)}, which were not imported."
    )
    kind = "FOREIGN_TURN" if foreign else "CONFLICTING_TURNS"
    return _finding(kind, root, worker.key, problem, _ACCEPT, [run_id, *named], [worker.session_id])


def mapped_to_missing_run(root: str, session: rows.Session, run_id: Cell) -> Finding:
    problem = f"is mapped to the missing Run {quote(run_id)} in the file, and came without any Turn"
    return _about("FOREIGN_TURN", root, session, problem, [run_id])


def mapped_twice(root: str, session: rows.Session, run_ids: Sequence[Cell]) -> Finding:
    problem = f"has several mappings in the file (to {_name(run_ids)}), and came without any Turn"
    return _about("CONFLICTING_TURNS", root, session, problem, run_ids)


def outranked(root: str, worker: rows.Session, run_id: str, holders: Iterable[Cell]) -> Finding:
    name = quote(worker.session_id)
    problem = (
        f"Session {name} claims member {quote(worker.org_member_id)} of Run {quote(run_id)}, which the file "
        f"maps to {_name(holders)}."
    )
    way_out = (
        f"Map it as a subagent with assignLegacySession(input: {{sessionId: {name}, runId: {quote(run_id)}}}), "
        f"remove it with deleteSession(input: {{sessionId: {name}}}), or leave it unmapped with {{dismiss}}."
    )
    return _finding("MEMBER_CONTESTED", root, worker.key, problem, way_out, [run_id], [worker.session_id])


def roster_mismatch(root: str, worker: rows.Session, run_id: str, why: str) -> Finding:
    return _about("ROSTER_MISMATCH", root, worker, f"belongs to Run {quote(run_id)}, but {why}", [run_id])


def orphan(root: Cell, worker: rows.Session, run_ids: Sequence[Cell], loops: bool = False) -> Finding:
    if loops:
        return _about("PARENT_CYCLE", root, worker, "is a worker whose ancestry loops", run_ids)
    problem = f"is a worker whose parent ({quote(worker.parent_session_id)}) is gone or is no root"
    return _about("ORPHAN_WORKER", root, worker, problem, run_ids)


def contested(
    root: str, run_id: str, member_id: str, session_ids: Sequence[str], left_behind: int
) -> Iterator[Finding]:
    """An anomaly lists at most MAX_IDS Sessions, so more rivals than that are spread over several."""
    way_out = (
        f"Map one with assignLegacySession(input: {{sessionId: SESSION_ID, runId: {quote(run_id)}, memberId: "
        f"{quote(member_id)}}}). Assign each other without memberId, or remove it with deleteSession. "
        "Or leave them unmapped with {dismiss}."
    )
    besides = f", besides {left_behind:,} left behind" if left_behind else ""
    for start in range(0, len(session_ids), MAX_IDS):
        some = session_ids[start : start + MAX_IDS]
        rivals = _name(some) + besides
        problem = f"Several Sessions claim member {quote(member_id)} of Run {quote(run_id)}: {rivals}."
        yield _finding("MEMBER_CONTESTED", root, (run_id, member_id, start), problem, way_out, [run_id], some)
