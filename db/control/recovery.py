"""Ending the Turns whose holders are gone. Recovery never ends a Run."""

from datetime import timedelta

from sqlalchemy import func, select, true

from .. import records, tables
from ..engine import locks, retries, writes
from ..engine.database import Database
from ..engine.statements import Row, Statement, param
from ..engine.writes import SYSTEM, Write
from ..ownership import conversations
from ..work import turns
from . import lifecycle

LAPSES_PER_TRANSACTION = 50
# A busy Conversation's lock may never be free. After this long the watchdog queues for it, but only briefly.
OVERDUE = timedelta(seconds=2)
QUEUE_TIMEOUT = "1s"

_SET_LOCK_TIMEOUT = Statement(select(func.set_config("lock_timeout", param("timeout"), True)))

_t, _c = tables.turns.c, tables.conversations.c
_lapsed = (
    select(_t.conversation_id, (func.now() - _t.lease_expires_at).label("overdue"))
    .where(_t.lease_expires_at <= func.now(), records.TURN_VISIBLE)
    .order_by(_t.lease_expires_at)
)
_OLDEST_LAPSED = Statement(_lapsed.limit(1))
_turn = _lapsed.subquery("lapsed")
# Skipping locked Conversations lets the watchdogs of many replicas share the work.
_locked = (
    select(_c.conversation_id)
    .where(_c.conversation_id == _turn.c.conversation_id)
    .with_for_update(key_share=True, skip_locked=True)
    .lateral("locked")
)
_LOCK_LAPSED = Statement(select(_locked).join_from(_turn, _locked, true()).limit(LAPSES_PER_TRANSACTION))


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
    oldest = await write.one(_OLDEST_LAPSED)
    if oldest is None:
        return
    lapsed = await write.all(_LOCK_LAPSED)
    if not lapsed and oldest["overdue"] > OVERDUE:
        await write.all(_SET_LOCK_TIMEOUT, timeout=QUEUE_TIMEOUT)
        lapsed = [oldest]
    for conversation_id in {row["conversation_id"] for row in lapsed}:
        if await write.lock(locks.CONVERSATION, conversation_id=conversation_id):
            await turns.end(write, await write.all(turns.LAPSED), "FAILED", "The Turn's lease ran out.")
