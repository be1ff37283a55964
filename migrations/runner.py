"""Bring a database to the newest revision, once, however many processes try at the same moment."""

import asyncio
from functools import partial
from pathlib import Path
from uuid import uuid4

import asyncpg
from sqlalchemy import Connection, NullPool
from sqlalchemy.exc import DBAPIError
lazy from alembic import command
lazy from alembic.config import Config
lazy from sqlalchemy.ext.asyncio import create_async_engine

from ..db.engine import connections
from ..db.errors import Code, Refusal

FOLDER = Path(__file__).parent
VERSION_TABLE = "agent_org_version"
OLDEST_POSTGRES = 15
# A revision's file name starts with its id, so an up-to-date start need not import Alembic or an engine.
REVISIONS = sorted(path.name.partition("_")[0] for path in (FOLDER / "versions").glob("[0-9]*.py"))


async def migrate(url: str) -> bool:
    """Apply the missing revisions. Returns whether there were any."""
    guard = await connections.connect(url, statement_cache_size=0)
    try:
        if await revision_of(guard) == REVISIONS[-1]:
            return False
        await _wait_for_turn(guard)
        revision = await _current_revision(url)
        if revision == REVISIONS[-1]:
            return False
        await _apply(url, is_new=revision is None)
        return True
    finally:
        await guard.close()


async def _wait_for_turn(guard: asyncpg.Connection) -> None:
    """Takes a lock until the connection closes. It is a transaction's, since a pooler keeps no other.

    An index that is built concurrently waits for every statement that began before it. So this asks again and again
    for the lock, with statements that keep no snapshot, where one that waited for it would wait for ever.
    """
    await guard.execute(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0"
    )
    attempt = f"SELECT WHERE pg_try_advisory_xact_lock(hashtext('{VERSION_TABLE}'))"
    while await guard.execute(attempt) == "SELECT 0":  # noqa: ASYNC110
        await asyncio.sleep(0.05)


async def _apply(url: str, is_new: bool) -> None:
    """A new database is made in one transaction. An upgrade is not, so that servers can go on writing."""
    engine = create_async_engine(
        "postgresql+asyncpg://",
        poolclass=NullPool,
        isolation_level="READ COMMITTED",
        connect_args={
            "async_creator_fn": partial(connections.connect, url, statement_cache_size=0),
            # Behind PgBouncer, a numbered name may be left over from another client.
            "prepared_statement_name_func": lambda: uuid4().hex,
        },
    )
    try:
        async with engine.connect() as connection:
            await connection.run_sync(_upgrade, is_new)
    except (DBAPIError, asyncpg.PostgresError) as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        state = (
            "is unchanged" if is_new else "still serves the release before. Mend the cause and migrate again"
        )
        raise Refusal(Code.UNAVAILABLE, f"The database could not be migrated and {state}: {cause}") from error
    finally:
        await engine.dispose()


async def _current_revision(url: str) -> str | None:
    connection = await connections.connect(url, statement_cache_size=0)
    try:
        return await revision_of(connection)
    finally:
        await connection.close()


async def revision_of(connection: asyncpg.Connection) -> str | None:
    """None before the first migration. A database that this Runroster cannot use is refused."""
    check_server(connection)
    try:
        revision = await connection.fetchval(f"SELECT version_num FROM {VERSION_TABLE}")
    except asyncpg.UndefinedTableError:
        return None
    except asyncpg.PostgresError as error:
        raise Refusal(Code.UNAVAILABLE, f"The database's revision could not be read: {error}") from error
    if revision is not None and revision not in REVISIONS:
        raise Refusal(
            Code.INVALID_INPUT,
            f"The database is at revision {revision}, which is newer than this Runroster ({REVISIONS[-1]}). "
            "Upgrade Runroster.",
        )
    return revision


def check_server(connection: asyncpg.Connection) -> None:
    major, encoding = connection.get_server_version().major, connection.get_settings().server_encoding
    if major < OLDEST_POSTGRES:
        raise Refusal(
            Code.INVALID_INPUT, f"Runroster needs PostgreSQL {OLDEST_POSTGRES} or newer, not {major}."
        )
    if encoding != "UTF8":
        raise Refusal(
            Code.INVALID_INPUT, f"The database's encoding is {encoding}. Create one with ENCODING 'UTF8'."
        )


def _upgrade(connection: Connection, is_new: bool) -> None:
    config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE, "is_new": is_new})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")
