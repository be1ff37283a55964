"""Ending the Turns whose holders are gone. Recovery never ends a Run."""

from sqlalchemy import func, select

from . import conversations, lifecycle, locks, records, retries, tables, turns, writes
from .database import Database
from .statements import Row, Statement
from .writes import SYSTEM, Write

LAPSES_PER_TRANSACTION = 50

_t, _c = tables.turns.c, tables.conversations.c
# Skipping locked Conversations lets the watchdogs of many replicas share the work, and never wait on a writer.
_LOCK_LAPSED = Statement(
    select(_c.conversation_id)
    .join_from(tables.turns, tables.conversations, _c.conversation_id == _t.conversation_id)
    .where(_t.lease_expires_at <= func.now(), records.TURN_VISIBLE)
    .order_by(_t.lease_expires_at)
    .limit(LAPSES_PER_TRANSACTION)
    .with_for_update(of=tables.conversations, key_share=True, skip_locked=True)
)


async def recover(write: Write, conversation_id: str, request_id: str | None = None) -> Row:
    conversation = await locks.conversation(write, conversation_id)
    if not await retries.is_repeat(write, request_id, action="recover"):
        active = await write.all(turns.ACTIVE_OF_CONVERSATION)
        running = [turn for turn in active if turn["status"] == "RUNNING"]
        await turns.end(write, running, "FAILED", "The coordinator restarted during this Turn.")
        await turns.end(write, [turn for turn in active if turn["status"] == "QUEUED"], "STALE")
        if conversation["live_run_id"] is not None:
            run = await locks.run(write, conversation["live_run_id"])
            if run["status"] == "RUNNING":
                await lifecycle.enter_paused(write, run, "RECOVERY")
    return await conversations.read(write)


async def fail_lapsed(database: Database) -> bool:
    """Fail one batch of Turns whose lease ran out. Returns whether there may be more."""
    _, changed = await writes.run(database, SYSTEM, _fail_lapsed)
    return changed


async def _fail_lapsed(write: Write) -> None:
    for conversation_id in {row["conversation_id"] for row in await write.all(_LOCK_LAPSED)}:
        if await write.lock(locks.CONVERSATION, conversation_id=conversation_id):
            await turns.end(write, await write.all(turns.LAPSED), "FAILED", "The Turn's lease ran out.")
