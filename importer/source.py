"""Copying one snapshot of the legacy file into a scratch database, without writing to the file or beside it."""

import re
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..db.errors import Code, Refusal
from . import files, rows, write_ahead
from .files import unfit

_NEWER_TABLES = ("agent_org_runtime_", "agent_org_execution_")
# Where a later ORG2 keeps its teams, and where it archives those of the versions before it.
_LATER_RUNS = re.compile(
    r"agent_org_(runtime|execution)_runs|org_history_raw_[0-9]+_agent_org_([a-z]+_)?runs"
)
_CACHE_KIB = 8 * 1024
# What a reader that must not write the `-shm` is told if it comes in the middle of a commit or a checkpoint.
_BAD_MOMENTS = ("SQLITE_READONLY_RECOVERY", "SQLITE_READONLY_CANTINIT")
_ATTEMPTS = 100
_PAUSE_SECONDS = 0.02


class _Copy(NamedTuple):
    target: str
    columns: tuple[str, ...]
    # A file that lacks one of these columns is refused. Any other column that is absent reads as null.
    required: str


_SESSION_COLUMNS = rows.Session._fields[:-2]
_COPIES = {
    rows.RUNS: _Copy("runs", rows.Run._fields[:-1], "id root_session_id status created_at updated_at"),
    rows.SESSIONS: _Copy("sessions", _SESSION_COLUMNS, "session_id created_at updated_at"),
    # This table also holds credentials, so only each row's id, parent and member id are read.
    rows.CODE_SESSIONS: _Copy("sessions", _SESSION_COLUMNS[:3], "session_id"),
    rows.MAPPINGS: _Copy("mappings", rows.Mapping._fields[:-2], "org_run_id member_id session_id role"),
    rows.TURNS: _Copy("turns", rows.Turn._fields[:-1], "session_id turn_intent_id status"),
    rows.MAIL: _Copy("mail", rows.Mail._fields[:-3], "id created_at"),
    rows.RESOLUTIONS: _Copy("resolutions", ("inbox_id", "resolution_kind", "created_at"), "inbox_id"),
    rows.TASKS: _Copy("tasks", rows.Task._fields, "id org_run_id status"),
    rows.APPROVALS: _Copy("approvals", rows.Approval._fields, "approval_id org_run_id status"),
}
_LATER_COPY = _Copy("later_runs", ("id", "root_session_id"), "")


@contextmanager
def snapshot(named: Path) -> Iterator[tuple[sqlite3.Connection, dict[str, int]]]:
    """The scratch database, and how many rows each legacy table, and each table of later teams, has."""
    file = files.locate(named)
    # A database without a name is a private file that SQLite unlinks at once, so not even kill -9 leaves it behind.
    with closing(sqlite3.connect("", uri=True, isolation_level=None)) as scratch:
        # Broken UTF-8 becomes lone surrogates: an id with one is refused, and text gets U+FFFD.
        scratch.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
        try:
            scratch.executescript(
                f"PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE; PRAGMA cache_size = -{_CACHE_KIB}"
            )
            with _address(file) as address:
                _start_reading(scratch, "ATTACH ? AS legacy", address)
                scratch.execute("BEGIN")
                totals = _copy_all(scratch, file)
                scratch.execute("COMMIT")
                scratch.execute("DETACH legacy")
            yield scratch, totals
        except sqlite3.DatabaseError as error:
            raise _failure(file, error) from error


@contextmanager
def _address(file: Path) -> Iterator[str]:
    """A URI for reading. Left to itself, even a read-only SQLite creates or rewrites `-wal` and `-shm`."""
    path = file.resolve()
    log, index = write_ahead.companions(path)
    header = files.read_header(file)
    if header.is_in_wal_mode:
        write_ahead.require_whole(file, header.page_size)
    if not header.is_in_wal_mode or (log.exists() and index.exists()):
        yield f"{path.as_uri()}?mode=ro&readonly_shm=1"
        return
    # No program has the file open. It is read without a lock, so check afterwards that nothing wrote to it.
    before = _state(path, log)
    try:
        if log.exists():
            with tempfile.TemporaryDirectory(prefix="runroster-import-") as folder:
                shutil.copyfile(log, Path(folder, "copy-wal"))
                yield shutil.copyfile(path, Path(folder, "copy")).absolute().as_uri()
        else:
            yield f"{path.as_uri()}?immutable=1"
    finally:
        if _state(path, log) != before:
            raise Refusal(Code.UNAVAILABLE, f"{file} changed while it was being read. Import it again.")


def _start_reading(scratch: sqlite3.Connection, query: str, *parameters: str) -> sqlite3.Cursor:
    """Run a statement that takes a snapshot of the file, which the app may be writing to."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return scratch.execute(query, parameters)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname not in _BAD_MOMENTS:
                raise
        time.sleep(_PAUSE_SECONDS)
    return scratch.execute(query, parameters)


def _state(*paths: Path) -> list[tuple[int, int]]:
    return [(path.stat().st_mtime_ns, path.stat().st_size) for path in paths if path.exists()]


def _copy_all(scratch: sqlite3.Connection, file: Path) -> dict[str, int]:
    listed = _start_reading(scratch, "SELECT lower(name) FROM legacy.sqlite_master WHERE type = 'table'")
    present = {name for (name,) in listed}
    if not present:
        raise unfit(file, f"has no tables, as when it is copied without its -wal. {write_ahead.COPY_AGAIN}")
    later = sorted(filter(_LATER_RUNS.fullmatch, present))
    for copy in (*_COPIES.values(), _LATER_COPY):
        scratch.execute(f"CREATE TABLE IF NOT EXISTS main.{copy.target} ({', '.join(copy.columns)}, origin)")
    copies = _COPIES | dict.fromkeys(later, _LATER_COPY)
    totals = {
        table: _copy(scratch, file, table, copy) if table in present else 0 for table, copy in copies.items()
    }
    if not totals[rows.RUNS] and any(name.startswith(_NEWER_TABLES) for name in present):
        raise unfit(file, _too_new([table for table in later if table.endswith(rows.RUNS) and totals[table]]))
    if not present & {rows.RUNS, rows.SESSIONS}:
        raise unfit(file, f"is not an ORG2 sessions.db: it has neither {rows.RUNS} nor {rows.SESSIONS}")
    return totals


def _too_new(archives: list[str]) -> str:
    problem = (
        f"is from a newer ORG2, which no longer keeps its Runs in {rows.RUNS}. "
        "Import a copy or a backup from before ORG2 was upgraded"
    )
    if not archives:
        return problem
    prefix = archives[0].removesuffix(rows.RUNS)
    return f"{problem}. Or, in a copy, take {prefix} off the names of the tables that it archived, and import that"


def _copy(scratch: sqlite3.Connection, file: Path, table: str, copy: _Copy) -> int:
    present = {column[1].lower() for column in scratch.execute(f"PRAGMA legacy.table_info({table})")}
    if absent := [name for name in copy.required.split() if name not in present]:
        raise unfit(file, f"is not an ORG2 sessions.db: {table} has no column {absent[0]}")
    names = [name for name in copy.columns if name in present]
    # SQLite lets any column hold a blob or a number, and an empty id or time says no more than a null.
    cells = "".join(f", nullif(CAST({name} AS TEXT), '')" for name in names)
    origin = table if copy.target == "sessions" else None
    return scratch.execute(
        f"INSERT INTO main.{copy.target} ({', '.join(['origin', *names])}) SELECT ?{cells} FROM legacy.{table}",
        (origin,),
    ).rowcount


def _failure(file: Path, error: sqlite3.DatabaseError) -> Refusal:
    code = error.sqlite_errorcode & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return unfit(file, "is truncated or damaged")
    if code == sqlite3.SQLITE_FULL:
        return Refusal(Code.UNAVAILABLE, "The temporary folder is full. Set TMPDIR to one with more room.")
    if code == sqlite3.SQLITE_BUSY:
        return Refusal(Code.UNAVAILABLE, f"{file} is locked by another program. Close that and import again.")
    return unfit(file, f"cannot be read: {error}")
