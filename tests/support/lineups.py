"""Lining up rival writes behind a row lock, so that a race runs in a chosen order."""

import asyncio
import weakref
from contextlib import asynccontextmanager

from runroster.db.engine import connections
from support import databases
from support.clients import Refused

CONVERSATION = "agent_org_conversations WHERE conversation_id = 'c'"
DATABASES = weakref.WeakSet()


@asynccontextmanager
async def holding(database_url, rows=CONVERSATION):
    holder = await connections.connect(database_url)
    try:
        await holder.execute(f"BEGIN; SELECT FROM {rows} FOR UPDATE")
        yield holder
    finally:
        await holder.close()


async def until_waiting(sql, count):
    """Until so many wait for a lock: in PostgreSQL, or in a Conversation's line in a server of this process."""

    async def enough():
        in_lines = sum(len(line) for database in DATABASES for line in database.lines.waiting.values())
        waiting = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
        # A shared transaction gives up at once, and its writes then come again.
        for_long = "AND clock_timestamp() - query_start > interval '60 ms'"
        return in_lines + await sql.fetchval(f"SELECT count(*) {waiting} {for_long}") >= count

    await databases.until(enough)


async def outcome(call):
    """A refusal's code, or else the result."""
    try:
        return await call
    except Refused as refused:
        return refused.code


async def race(database_url, sql, *calls, rows=CONVERSATION):
    """The outcomes of calls that have all begun before the first can go on."""
    tasks = []
    async with holding(database_url, rows):
        for call in calls:
            tasks.append(asyncio.create_task(outcome(call)))
            await until_waiting(sql, len(tasks))
    return await asyncio.gather(*tasks)
