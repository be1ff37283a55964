"""Backups, on pg_dump and pg_restore. They touch only Runroster's objects, so a database may be shared."""

import asyncio
import re
import signal
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import asyncpg

from ..db.engine import connections
from ..db.engine.database import Database
from ..db.engine.poolers import Route
from ..db.errors import Code, Refusal
from ..migrations import runner
from ..migrations.runner import REVISIONS, VERSION_TABLE, check_server
from . import grants, programs

_PREFIX = "agent_org_"
# Quoted, a name is no pattern to pg_dump.
_SURVEY = f"""
SELECT relnamespace::regnamespace::text AS schema, ARRAY(
    SELECT format('%s."%s"', relnamespace::regnamespace, replace(relname, '"', '""')) FROM pg_class other
    WHERE other.relnamespace = ours.relnamespace AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S')
        AND NOT starts_with(relname, '{_PREFIX}')
) AS others
FROM pg_class ours WHERE oid = to_regclass('{VERSION_TABLE}')
"""
# A line of `pg_restore --list`: a kind, a schema or "-", a name and an owner.
# That of an index does not name its table, but a backup has no other tables.
_OUR_ENTRY = re.compile(rf"\d+; \d+ \d+ (INDEX |[A-Z ]+ (?![A-Z ]*- ).+ {_PREFIX}.* )")

# The tables are locked before they are looked into, so no write can slip in and be dropped unseen.
_CLEAR = f"""
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '10s';
SELECT pg_advisory_xact_lock(hashtext('{VERSION_TABLE}')), set_config('runroster.replace', :'replace', true);
DO $$
DECLARE
    here oid := (SELECT oid FROM pg_namespace WHERE nspname = current_schema());
    tables regclass[] := ARRAY(
        SELECT oid FROM pg_class WHERE relnamespace = here AND relkind = 'r'
            AND starts_with(relname, '{_PREFIX}'));
    functions regprocedure[] := ARRAY(
        SELECT oid FROM pg_proc WHERE pronamespace = here AND starts_with(proname, '{_PREFIX}'));
    one regclass;
    has_rows boolean;
    may_replace boolean := current_setting('runroster.replace');
BEGIN
    IF tables = '{{}}' THEN RETURN; END IF;
    EXECUTE 'LOCK TABLE ' || array_to_string(tables, ', ');
    FOREACH one IN ARRAY tables LOOP
        EXECUTE format('SELECT EXISTS (SELECT FROM %s)', one) INTO has_rows;
        IF has_rows AND one::text <> '{VERSION_TABLE}' AND NOT may_replace THEN
            RAISE 'the database already holds Conversations or tokens. Pass --replace to discard them';
        END IF;
    END LOOP;
    EXECUTE 'DROP TABLE ' || array_to_string(tables, ', ');
    EXECUTE 'DROP FUNCTION ' || array_to_string(functions, ', ');
END $$;
"""
_CHECK_AND_ANALYSE = f"""
RESET search_path;
DO $$
DECLARE
    one regclass;
BEGIN
    IF to_regclass('{VERSION_TABLE}') IS NULL THEN
        RAISE 'the backup is of a schema that is not on this connection''s search_path';
    END IF;
    IF (SELECT version_num FROM {VERSION_TABLE}) <> ALL ('{{{",".join(REVISIONS)}}}') THEN
        RAISE 'the backup is from a newer Runroster. Upgrade Runroster';
    END IF;
    -- A backup has no statistics, and a server keeps the first plan that it makes for a statement.
    FOR one IN SELECT oid FROM pg_class
        WHERE relkind = 'r' AND starts_with(relname, '{_PREFIX}') AND pg_table_is_visible(oid)
    LOOP
        EXECUTE format('ANALYZE %s', one);
    END LOOP;
END $$;
"""


@dataclass(frozen=True)
class _Server:
    major: int
    # Where Runroster's tables are, and what else is there. None if it has none.
    layout: asyncpg.Record | None
    put_back_grants: str


def dump(url: str, file: Path, *, session_pooler: bool = False) -> None:
    server = asyncio.run(_survey(url, session_pooler))
    if server.layout is None:
        raise Refusal(Code.NOT_FOUND, "The database has no Runroster tables, so there is nothing to back up.")
    with connections.for_programs(url) as (database, environment):
        result = _run(
            programs.clients(server.major) / "pg_dump",
            *("--format=custom", "--no-password", f"--dbname={database}", f"--file={file}"),
            f"--schema={server.layout['schema']}",
            *(f"--exclude-table={name}" for name in server.layout["others"]),
            env=environment,
        )
    if result.returncode:
        raise Refusal(Code.UNAVAILABLE, f"No backup was written: {_cause(result.stderr)}.")


def restore(url: str, file: Path, *, replace: bool, session_pooler: bool = False) -> None:
    """Load the backup and migrate it."""
    server = asyncio.run(_survey(url, session_pooler))
    _load(url, server, file, replace)
    asyncio.run(_migrate(url, server))


async def _migrate(url: str, server: _Server) -> None:
    """The tables that an older backup lacks come back only now, and need their grants too."""
    if await runner.migrate(url):
        async with Database.open(url, pool_size=1) as database:
            await database.transaction(lambda connection: connection.execute(server.put_back_grants))


def _load(url: str, server: _Server, file: Path, replace: bool) -> None:
    """One transaction, which commits only after pg_restore has read the whole file."""
    folder = programs.clients(server.major)
    options = ["--no-psqlrc", "--no-password", "--set=ON_ERROR_STOP=1", f"--set=replace={replace}"]
    with (
        connections.for_programs(url) as (database, environment),
        tempfile.NamedTemporaryFile("w") as entries,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
    ):
        print(*_entries(folder, file), sep="\n", file=entries, flush=True)
        psql = subprocess.Popen(
            [folder / "psql", *options, f"--dbname={database}"],
            env=environment,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=errors,
        )
        # If psql stops reading, its own error says why.
        with psql, suppress(BrokenPipeError):
            _feed(psql.stdin, folder, file, entries.name, server)
        if psql.returncode:
            errors.seek(0)
            raise _not_restored(_cause(errors.read()))


def _feed(pipe: Any, folder: Path, file: Path, entries: str, server: _Server) -> None:
    pipe.write(_CLEAR.encode())
    options = ["--no-owner", "--no-acl", "--no-tablespaces", f"--use-list={entries}", "--file=-"]
    result = _run(folder / "pg_restore", *options, file, stdout=pipe)
    if result.returncode == -signal.SIGPIPE:
        raise BrokenPipeError
    if result.returncode:
        raise _not_restored(f"{file} is damaged ({_cause(result.stderr)})")
    pipe.write(f"{_CHECK_AND_ANALYSE}{server.put_back_grants}COMMIT;\n".encode())


def _entries(folder: Path, file: Path) -> list[str]:
    result = _run(folder / "pg_restore", "--list", file, stdout=subprocess.PIPE)
    if "unsupported version" in result.stderr:
        raise _not_restored(f"{file} was made from a newer PostgreSQL than this one")
    if result.returncode:
        raise _not_restored(f"{file} is not a readable backup ({_cause(result.stderr)})")
    if not re.search(rf" TABLE DATA .+ {VERSION_TABLE} ", result.stdout):
        raise _not_restored(f"{file} is not a backup of Runroster")
    return [line for line in result.stdout.splitlines() if _OUR_ENTRY.match(line)]


async def _survey(url: str, session_pooler: bool) -> _Server:
    async with Database.open(url, pool_size=1) as database:
        _check_route(database.route, session_pooler)

        async def look(connection: asyncpg.Connection) -> _Server:
            check_server(connection)
            layout = await connection.fetchrow(_SURVEY)
            put_back_grants = await grants.script_to_put_back(connection)
            return _Server(connection.get_server_version().major, layout, put_back_grants)

        return await database.transaction(look)


def _check_route(route: Route, session_pooler: bool) -> None:
    """pg_dump and its output empty the session's search_path, which a pooler would hand on to the servers."""
    if route is Route.SHARED:
        problem = "Backups cannot go through a pooler in transaction mode."
        raise Refusal(Code.INVALID_INPUT, f"{problem} Set RUNROSTER_DATABASE_URL to PostgreSQL itself.")
    if route is Route.UNKNOWN and not session_pooler:
        raise Refusal(
            Code.INVALID_INPUT,
            "The database seems to be behind a pooler. If that is in session mode, pass --session-pooler. "
            "Otherwise set RUNROSTER_DATABASE_URL to PostgreSQL itself.",
        )


def _run(*command: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, errors="replace", **options
    )


def _cause(output: str) -> str:
    match = re.search(r"(?:ERROR|FATAL|PANIC|error):\s+(.+)", output)
    return (match[1] if match else output.strip().partition("\n")[0]).rstrip(".") or "it was interrupted"


def _not_restored(cause: str) -> Refusal:
    return Refusal(Code.INVALID_INPUT, f"Nothing was restored: {cause}.")
