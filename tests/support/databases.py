"""Making, inspecting and ageing test databases."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from urllib.parse import quote, urlencode

from runroster.db import tables
from runroster.db.engine import connections, urls


def named(url, database):
    """The URL of another database in the same cluster."""
    return f"postgresql://?{urlencode(urls.parse(url) | {'dbname': database}, quote_via=quote)}"


async def execute(url, *statements):
    connection = await connections.connect(url)
    try:
        for statement in statements:
            await connection.execute(statement)
    finally:
        await connection.close()


def execute_now(url, *statements):
    """For synchronous fixtures, which may run while the test's event loop is set."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, execute(url, *statements)).result()


# The watchdog changes these by itself.
_UNWATCHED = "'{idle_check_at,may_have_work}'::text[]"


async def snapshot(sql):
    """Every row but the tokens' and the tombstones, to show that something changed nothing."""
    return {
        name: sorted(
            row[0] for row in await sql.fetch(f"SELECT (to_jsonb(t) - {_UNWATCHED})::text FROM {name} t")
        )
        for name in tables.schema.tables
        if name not in (tables.tokens.name, tables.tombstones.name)
    }


_CLOCKS = {
    "turns": "created_at started_at finished_at lease_expires_at",
    "mailboxes": "due_at",
    "conversations": "last_activity_at live_activity_at idle_check_at",
    "runs": "updated_at",
    "events": "created_at",
    "tokens": "expires_at",
    "tombstones": "deleted_at",
}


async def pass_time(sql, seconds):
    """Moves the clock on, as every lease and back-off sees it. It needs no Conversation's lock."""
    step = timedelta(seconds=seconds)
    await sql.execute("UPDATE agent_org_turns SET lease_expires_at = lease_expires_at - $1::interval", step)
    await sql.execute("UPDATE agent_org_mailboxes SET due_at = due_at - $1::interval", step)


async def move_clock(sql, seconds):
    """Moves the clock on for everything: also for idleness, stalls, activity and tokens."""
    step = f"interval '{seconds} s'"
    updates = (
        f"UPDATE agent_org_{table} SET " + ", ".join(f"{name} = {name} - {step}" for name in names.split())
        for table, names in _CLOCKS.items()
    )
    # The Conversations are locked first, as by any write, so that a watchdog's round cannot deadlock with this.
    await sql.execute(
        ";".join(["SELECT FROM agent_org_conversations ORDER BY conversation_id FOR NO KEY UPDATE", *updates])
    )


async def until(condition, patience=20):
    """Polls an async function until it returns something true, and returns that."""
    async with asyncio.timeout(patience):
        while not (result := await condition()):
            await asyncio.sleep(0.01)
    return result
