"""Cutting the snapshot into what is imported together: a Conversation, or a tree of orphans.

All the sorting happens in the scratch database, so memory holds one unit and not the file.
"""

import sqlite3
from collections.abc import Iterator
from hashlib import sha256
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from . import rows
from .rows import Cell, LegacyRow

_IS_WORKER = "this.org_member_id <> 'coordinator'"
_IS_NO_ANCHOR = "this.rowid NOT IN (SELECT anchor FROM anchors)"
# A unit is named by the rowid of its top Session. `homes` gives each Run's unit, and `places` each Session's or null.
_PLACE = f"""
CREATE INDEX runs_by_id ON runs (id);
CREATE INDEX sessions_by_id ON sessions (session_id);
CREATE INDEX resolutions_by_id ON resolutions (inbox_id);

-- A blob and a text can spell the same id. The later row loses it, and so is reported as unreadable.
UPDATE runs SET id = NULL WHERE rowid > (SELECT min(rowid) FROM runs twin WHERE twin.id = runs.id);
UPDATE sessions SET session_id = NULL
WHERE rowid > (SELECT min(rowid) FROM sessions twin WHERE twin.session_id = sessions.session_id);

CREATE TABLE homes AS
SELECT rowid AS run, id, coalesce(root_session_id, 'root-of-' || coalesce(id, rowid)) AS root, NULL AS unit FROM runs;
INSERT INTO sessions (session_id)
SELECT DISTINCT root FROM homes WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE session_id = root);
UPDATE homes SET unit = (SELECT rowid FROM sessions WHERE session_id = root);
CREATE INDEX homes_by_id ON homes (id, unit);
CREATE TABLE roots (unit INTEGER PRIMARY KEY);
INSERT INTO roots SELECT DISTINCT unit FROM homes;

-- These Sessions are in a Conversation whatever their parent is: its root, and the workers mapped to its Runs.
CREATE TABLE anchors (anchor INTEGER PRIMARY KEY, unit);
INSERT INTO anchors SELECT unit, unit FROM roots;
INSERT OR IGNORE INTO anchors
SELECT sessions.rowid, unit FROM mappings CROSS JOIN homes ON homes.id = org_run_id
CROSS JOIN sessions USING (session_id) WHERE role IS NOT 'coordinator' ORDER BY org_run_id;

CREATE INDEX sessions_by_parent ON sessions (parent_session_id);
CREATE TABLE places (session INTEGER PRIMARY KEY, unit);
INSERT INTO places WITH RECURSIVE down (session, id, unit) AS (
    SELECT this.rowid, this.session_id, coalesce(unit, CASE WHEN {_IS_WORKER} THEN this.rowid END)
    FROM sessions this LEFT JOIN anchors ON anchor = this.rowid
    WHERE unit IS NOT NULL OR NOT EXISTS (SELECT 1 FROM sessions WHERE session_id = this.parent_session_id)
    UNION ALL
    SELECT this.rowid, this.session_id, coalesce(down.unit, CASE WHEN {_IS_WORKER} THEN this.rowid END)
    FROM down JOIN sessions this ON this.parent_session_id = down.id WHERE {_IS_NO_ANCHOR}
) SELECT session, unit FROM down ORDER BY session;

-- The Sessions at and below the roots of a later ORG2's teams.
CREATE TABLE later (id PRIMARY KEY);
INSERT INTO later WITH RECURSIVE down (id) AS (
    SELECT root_session_id FROM later_runs WHERE NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = later_runs.id)
    UNION
    SELECT this.session_id FROM down JOIN sessions this ON this.parent_session_id = down.id WHERE {_IS_NO_ANCHOR}
) SELECT id FROM down;

-- The walk down from the top Sessions did not reach these workers, so their ancestry loops.
CREATE TABLE looping AS
SELECT this.rowid AS session FROM sessions this WHERE {_IS_WORKER} AND this.rowid NOT IN (SELECT session FROM places);
"""
_PARENT = """
SELECT rowid FROM sessions WHERE session_id = (SELECT parent_session_id FROM sessions WHERE rowid = ?)"""
_PLACE_LOOP = f"""
INSERT INTO places WITH RECURSIVE down (session, id) AS (
    SELECT rowid, session_id FROM sessions WHERE rowid = :top
    UNION ALL
    SELECT this.rowid, this.session_id FROM down JOIN sessions this ON this.parent_session_id = down.id
    WHERE this.rowid <> :top AND {_IS_NO_ANCHOR}
) SELECT session, :top FROM down"""


def _cells(names: tuple[str, ...]) -> str:
    return ", ".join(f"this.{name}" for name in names)


_OF_RUN = "this CROSS JOIN homes ON homes.id = this.org_run_id"
_STREAMS: dict[Any, str] = {
    rows.Session: f"""{_cells(rows.Session._fields[:-1])}, this.rowid IN roots
        FROM sessions this CROSS JOIN places ON session = this.rowid WHERE unit IS NOT NULL""",
    rows.Run: f"""{_cells(rows.Run._fields[:-1])},
        continued_from_run_id IS NOT NULL AND NOT EXISTS (SELECT 1 FROM runs WHERE id = this.continued_from_run_id)
        FROM runs this JOIN homes ON run = this.rowid""",
    rows.Turn: f"""{_cells(rows.Turn._fields[:-1])}, NOT EXISTS (SELECT 1 FROM runs WHERE id = this.org_run_id)
        FROM turns this CROSS JOIN sessions USING (session_id) CROSS JOIN places ON session = sessions.rowid
        WHERE unit IS NOT NULL AND this.org_run_id IS NOT NULL""",
    rows.Mail: f"""{_cells(rows.Mail._fields[:-3])}, inbox_id IS NOT NULL, resolution_kind, resolutions.created_at
        FROM mail {_OF_RUN}
        LEFT JOIN resolutions ON resolutions.rowid = (SELECT min(rowid) FROM resolutions WHERE inbox_id = this.id)""",
    rows.Task: f"{_cells(rows.Task._fields)} FROM tasks {_OF_RUN}",
    rows.Approval: f"{_cells(rows.Approval._fields)} FROM approvals {_OF_RUN}",
    rows.Mapping: f"""{_cells(rows.Mapping._fields[:-2])}, run_unit IS NULL, unit = coalesce(run_unit, unit) FROM (
        SELECT mappings.*, unit, unit AS run_unit FROM mappings CROSS JOIN homes ON homes.id = org_run_id
        UNION ALL
        SELECT mappings.*, places.unit, homes.unit FROM mappings CROSS JOIN sessions USING (session_id)
        CROSS JOIN places ON session = sessions.rowid LEFT JOIN homes ON homes.id = org_run_id
        WHERE org_run_id IS NOT NULL AND places.unit IS NOT NULL AND places.unit IS NOT homes.unit
        ) this""",
}


_IS_LATER = "SELECT count(*) FROM sessions JOIN later ON id = session_id WHERE sessions.rowid = ?"


class Unit(NamedTuple):
    sessions: list[rows.Session]
    runs: list[rows.Run]
    turns: list[rows.Turn]
    mail: list[rows.Mail]
    tasks: list[rows.Task]
    approvals: list[rows.Approval]
    mappings: list[rows.Mapping]
    # Its top Session is, or is below, the root of a team in the tables of a later ORG2.
    has_later_team: bool
    # A tree of orphans has no root.
    root: rows.Session | None
    fingerprint: bytes
    # About how many bytes its rows hold.
    size: int

    @property
    def root_id(self) -> Cell:
        return self.root and self.root.session_id

    def all_rows(self) -> Iterator[LegacyRow]:
        return chain(
            self.sessions, self.runs, self.turns, self.mail, self.tasks, self.approvals, self.mappings
        )

    def as_first_release_read_it(self) -> Unit:
        """Release 0.1.0 read no mappings, no lineage and no later teams."""
        runs = [rows.Run(*run.without_lineage()) for run in self.runs]
        return _unit([self.sessions, runs, self.turns, self.mail, self.tasks, self.approvals, []], False)

    def session_ids(self) -> list[Cell]:
        """The ids that importing it would take."""
        return [row.session_id for row in self.sessions if row.is_root or row.origin == rows.SESSIONS]


class Units:
    def __init__(self, scratch: sqlite3.Connection) -> None:
        self._scratch = scratch
        scratch.executescript(f"BEGIN; {_PLACE}")
        for (worker,) in scratch.execute("SELECT session FROM looping"):
            if not self._value("SELECT count(*) FROM places WHERE session = ?", worker):
                scratch.execute(_PLACE_LOOP, {"top": self._on_loop_above(worker)})
        scratch.execute("COMMIT")

    def _value(self, query: str, *parameters: Any) -> Any:
        return self._scratch.execute(query, parameters).fetchone()[0]

    def _on_loop_above(self, session: int) -> int:
        climbed: set[int] = set()
        while session not in climbed:
            climbed.add(session)
            session = self._value(_PARENT, session)
        return session

    def count_sessions(self) -> int:
        return self._value("SELECT count(unit) FROM places")

    def count_turns_without_run(self) -> int:
        return self._value("SELECT count(*) FROM turns WHERE org_run_id IS NULL")

    def find_run(self, run_id: str) -> tuple[int, str] | None:
        """The unit and the status of a Run, if the file has it."""
        query = "SELECT unit, status FROM homes JOIN runs ON runs.rowid = run WHERE homes.id = ?"
        return self._scratch.execute(query, (run_id,)).fetchone()

    def __iter__(self) -> Iterator[Unit]:
        streams = [
            groupby(self._scratch.execute(f"SELECT unit, {query} ORDER BY unit"), itemgetter(0))
            for query in _STREAMS.values()
        ]
        pending = [next(stream, None) for stream in streams]
        # Every unit has a Session, so the stream of Sessions, which is the first, names each unit in turn.
        while pending[0] is not None:
            unit = pending[0][0]
            found: list[list[Any]] = []
            # Ids, statuses and snapshots repeat from row to row, and each is kept once.
            shared: dict[Cell, Cell] = {}
            for index, (kind, group) in enumerate(zip(_STREAMS, pending, strict=True)):
                if group is not None and group[0] == unit:
                    found.append(
                        [
                            kind._make(map(shared.setdefault, row[1:], row[1:], strict=True))
                            for row in group[1]
                        ]
                    )
                    pending[index] = next(streams[index], None)
                else:
                    found.append([])
            shared.clear()
            yield _unit(found, bool(self._value(_IS_LATER, unit)))


def _spell(row: LegacyRow) -> str:
    """Stored fingerprints are made of this. A row that holds nothing new must be spelt as release 0.1.0 spelt it."""
    if isinstance(row, rows.Run) and not (row.continued_from_run_id or row.originating_message_id):
        return ascii(row.without_lineage())
    return ascii(tuple(row))


def _unit(found: list[list[Any]], has_later_team: bool) -> Unit:
    digest, size = sha256(b"later" if has_later_team else b""), 0
    # The rows are sorted, since a VACUUM may reorder them without changing any.
    for spelt in sorted(map(_spell, chain.from_iterable(found))):
        digest.update(spelt.encode())
        size += len(spelt)
    sessions, runs, turns, mail, tasks, approvals, mappings = found
    root = next((session for session in sessions if session.is_root), None)
    return Unit(
        sessions, runs, turns, mail, tasks, approvals, mappings, has_later_team, root, digest.digest(), size
    )
