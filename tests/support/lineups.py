"""Lining up rival writes behind a row lock, so that a race runs in a chosen order."""

import asyncio
from contextlib import asynccontextmanager

from runroster.db.engine import connections
from support import databases
from support.clients import Refused

CONVERSATION = "agent_org_conversations WHERE conversation_id = 'c'"


@asynccontextmanager
async def holding(database_url, rows=CONVERSATION):
    holder = await connections.connect(database_url)
    try:
        await holder.execute(f"BEGIN; SELECT FROM {rows} FOR UPDATE")
        yield holder
    finally:
        await holder.close()


async def until_waiting(sql, count):
    waiting = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    await databases.until(lambda: sql.fetchval(f"SELECT count(*) >= $1 {waiting}", count))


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
