"""Ending the Turns whose holders are gone. Recovery never ends a Run."""

from datetime import timedelta

from sqlalchemy import func, select, true

from .. import tables, visibility
from ..engine import locks, retries, writes
from ..engine.database import Database
from ..engine.statements import Query, statement
from ..engine.writes import SYSTEM, Write
from ..enums import PauseCause, RunStatus, TurnStatus
from ..ownership import conversations, runs
from ..rows import ConversationRow
from ..work import turn_endings
from . import lifecycle

LAPSES_PER_TRANSACTION = 50
# A busy Conversation's lock may never be free. After this long the watchdog queues for it, but only briefly.
OVERDUE = timedelta(seconds=2)
QUEUE_TIMEOUT = "1s"

_turn = tables.turns.c
_LAPSED = (
    select(_turn.conversation_id, (func.now() - _turn.lease_expires_at).label("overdue"))
    .where(_turn.lease_expires_at <= func.now(), visibility.TURN)
    .order_by(_turn.lease_expires_at)
)


@statement()
def _set_lock_timeout(timeout: str) -> Query:
    return select(func.set_config("lock_timeout", timeout, True))


@statement(tuple[str, timedelta])
def _oldest_lapsed() -> Query:
    return _LAPSED.limit(1)


@statement(tuple[str])
def _lock_lapsed() -> Query:
    """Skipping locked Conversations lets the watchdogs of many replicas share the work."""
    lapsed = _LAPSED.subquery("lapsed")
    locked = locks.lock_of(lapsed.c.conversation_id, skip_locked=True)
    return select(lapsed.c.conversation_id).join(locked, true()).limit(LAPSES_PER_TRANSACTION)


async def recover(write: Write, conversation_id: str, request_id: str | None = None) -> ConversationRow:
    conversation = await write.lock(locks.conversation(conversation_id))
    if not await retries.is_repeat(write, request_id, {"action": "recover"}):
        active = await write.all(turn_endings.active_of_conversation(conversation_id))
        running = [turn for turn in active if turn["status"] == TurnStatus.RUNNING]
        await turn_endings.end(
            write, running, TurnStatus.FAILED, "The coordinator restarted during this Turn."
        )
        queued = [turn for turn in active if turn["status"] == TurnStatus.QUEUED]
        await turn_endings.end(write, queued, TurnStatus.STALE)
        if conversation["live_run_id"] is not None:
            run = await write.one(runs.read(conversation["live_run_id"]))
            if run["status"] == RunStatus.RUNNING:
                await lifecycle.enter_paused(write, run, PauseCause.RECOVERY)
    return await write.one(conversations.BY_ID(conversation_id))


async def fail_lapsed(database: Database) -> bool:
    """Fail one batch of Turns whose lease ran out. Returns whether there may be more."""
    _, changed = await writes.run(database, SYSTEM, _fail_lapsed)
    return changed


async def _fail_lapsed(write: Write) -> None:
    oldest = await write.maybe(_oldest_lapsed())
    if oldest is None:
        return
    conversation_ids = {conversation_id for (conversation_id,) in await write.all(_lock_lapsed())}
    if not conversation_ids and oldest[1] > OVERDUE:
        await write.all(_set_lock_timeout(QUEUE_TIMEOUT))
        conversation_ids = {oldest[0]}
    for conversation_id in conversation_ids:
        if await write.try_lock(locks.conversation(conversation_id)):
            active = await write.all(turn_endings.active_of_conversation(conversation_id))
            lapsed = [turn for turn in active if (end := turn["lease_expires_at"]) and end <= write.now]
            await turn_endings.end(write, lapsed, TurnStatus.FAILED, "The Turn's lease ran out.")
