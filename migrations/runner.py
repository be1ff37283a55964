"""Bring a database to the newest revision, once, however many processes try at the same moment."""

from functools import partial
from pathlib import Path
from uuid import uuid4

import asyncpg
from sqlalchemy import Connection, NullPool, func, select
from sqlalchemy.exc import DBAPIError

from ..db.engine import connections
from ..db.errors import Code, Refusal

FOLDER = Path(__file__).parent
VERSION_TABLE = "agent_org_version"
OLDEST_POSTGRES = 15
# A revision's file name starts with its id, so an up-to-date start need not import Alembic or an engine.
REVISIONS = sorted(path.name.partition("_")[0] for path in (FOLDER / "versions").glob("[0-9]*.py"))


async def migrate(url: str) -> bool:
    """Apply the missing revisions in one transaction. Returns whether there were any."""
    if await _is_current(url):
        return False
    from sqlalchemy.ext.asyncio import create_async_engine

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
        async with engine.begin() as connection:
            return await connection.run_sync(_upgrade)
    except (DBAPIError, asyncpg.PostgresError) as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise Refusal(
            Code.UNAVAILABLE, f"The database could not be migrated and is unchanged: {cause}"
        ) from error
    finally:
        await engine.dispose()


async def _is_current(url: str) -> bool:
    connection = await connections.connect(url, statement_cache_size=0)
    try:
        return await revision_of(connection) == REVISIONS[-1]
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


def _upgrade(connection: Connection) -> bool:
    from alembic import command
    from alembic.config import Config

    connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(VERSION_TABLE))))
    applied: list[object] = []
    config = Config(
        attributes={
            "connection": connection,
            "version_table": VERSION_TABLE,
            "on_version_apply": lambda *, step, **_: applied.append(step),
        }
    )
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")
    return bool(applied)
