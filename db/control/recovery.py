"""Ending the Turns whose holders are gone. Recovery never ends a Run."""

import random
from contextlib import suppress
from time import monotonic

from sqlalchemy import func, or_, select, true

from .. import tables, times, visibility
from ..actors import SYSTEM
from ..engine import locks, retries
from ..engine.database import Database
from ..engine.lines import StillBusy
from ..engine.statements import Query, among, sql, statement
from ..engine.writes import Write
from ..enums import PauseCause, Role, RunStatus, TurnStatus
from ..ownership import conversations, runs
from ..rows import ConversationRow
from ..work import turn_endings
from ..work.turn_endings import Ending
from . import lifecycle, mutations

LAPSES_PER_STEP = 50
# A busy Conversation's lock may never be free. After this long the watchdog queues for it, but only briefly.
OVERDUE_SECONDS = 2
QUEUE_SECONDS = 1
# A holder cannot renew a lease during our outage. It gets its whole lease again afterwards, but no more than this.
GRACE_SECONDS = 30
# A watchdog that has not run for this long was frozen, and its server with it.
LONGEST_GAP_SECONDS = 5

_turn = tables.turns.c


class _Lapsed(locks.Locked):
    """`locked_conversation_id` is null if another write holds the Conversation."""

    conversation_id: str
    is_overdue: bool


@statement(_Lapsed)
def _lock_lapsed(longest_lease: int | None, passed_over: list[str]) -> Query:
    """Skipping locked Conversations lets the watchdogs of many replicas share the work."""
    is_overdue = func.now() - _turn.lease_expires_at > times.seconds(OVERDUE_SECONDS)
    lapsed = (
        select(_turn.conversation_id, is_overdue.label("is_overdue"))
        .where(
            _turn.lease_expires_at <= func.now(), visibility.TURN, ~among(_turn.conversation_id, passed_over)
        )
        .where(or_(sql(longest_lease).is_(None), _turn.lease_seconds <= longest_lease))
        .order_by(_turn.lease_expires_at)
        .limit(LAPSES_PER_STEP)
        .subquery("lapsed")
    )
    locked = locks.lock_of(lapsed.c.conversation_id)
    return select(lapsed, locked, locks.NOW).select_from(lapsed.outerjoin(locked, true()))


async def recover(write: Write, conversation_id: str, request_id: str | None = None) -> ConversationRow:
    await write.lock(locks.conversation(conversation_id))
    if not await retries.is_repeat(write, request_id, {"action": "recover"}):
        active = await write.all(turn_endings.active_of_conversation(conversation_id))
        # A worker token's Turn is in another process, and its lease looks after it.
        running = [
            each
            for each in active
            if each["status"] == TurnStatus.RUNNING and each["holder_role"] != Role.WORKER
        ]
        await turn_endings.abort(
            write, running, Ending(TurnStatus.FAILED, "The coordinator restarted during this Turn.")
        )
        queued = [turn for turn in active if turn["status"] == TurnStatus.QUEUED]
        await turn_endings.abort(write, queued, Ending(TurnStatus.STALE))
        if run_id := write.conversation.live_run_id:
            run = await write.one(runs.read(run_id))
            if run["status"] == RunStatus.RUNNING:
                await lifecycle.enter_paused(write, run, PauseCause.RECOVERY)
    return await write.one(conversations.BY_ID(conversation_id))


class Leases:
    """A watchdog's job, which knows for how long it has reached the database without a break."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.reached_since = self._reached_at = monotonic()

    async def step(self) -> bool:
        """A round that raises leaves a gap, as a frozen process does."""
        started = monotonic()
        if started - self._reached_at > LONGEST_GAP_SECONDS:
            self.reached_since = started
        self._reached_at = float("-inf")
        seconds = int(started - self.reached_since)
        more = await fail_lapsed(self._database, None if seconds >= GRACE_SECONDS else seconds, started)
        self._reached_at = started
        return more


async def fail_lapsed(
    database: Database, longest_lease: int | None = None, started: float | None = None
) -> bool:
    """Fail one batch of Turns whose lease ran out, and is no longer than given. Returns whether there may be more."""
    started = started or monotonic()
    overdue: list[str] = []

    async def fail_in_held(write: Write) -> None:
        # If getting here took long, the database was away, and the holders could not reach it either.
        if monotonic() - started > LONGEST_GAP_SECONDS + QUEUE_SECONDS:
            return
        lapsed = [
            turn
            for turn in await write.all(turn_endings.active_of_conversation(write.conversation_id))
            if (end := turn["lease_expires_at"]) and end <= write.now
            if longest_lease is None or (turn["lease_seconds"] or 0) <= longest_lease
        ]
        await turn_endings.abort(write, lapsed, Ending(TurnStatus.FAILED, "The Turn's lease ran out."))

    async def fail_in_free(write: Write) -> None:
        passed_over: dict[str, bool] = {}
        free: dict[str, _Lapsed] = {}
        while not free and (found := await write.all(_lock_lapsed(longest_lease, list(passed_over)))):
            free = {row["conversation_id"]: row for row in found if row["locked_conversation_id"]}
            passed_over |= {
                row["conversation_id"]: row["is_overdue"]
                for row in reversed(found)
                if row["conversation_id"] not in free
            }
        overdue[:] = [key for key, is_overdue in passed_over.items() if is_overdue]
        for row in free.values():
            write.hold(row)
            await fail_in_held(write)

    async def fail_in_overdue(write: Write) -> None:
        if await write.try_lock(locks.conversation(overdue[0])):
            await fail_in_held(write)

    _, changed = await mutations.run(database, SYSTEM, fail_in_free)
    if overdue and not changed:
        # Any of them, so that one which stays locked cannot keep the watchdog from the others.
        random.shuffle(overdue)
        with suppress(StillBusy):
            _, changed = await mutations.run(database, SYSTEM, fail_in_overdue, hurried=QUEUE_SECONDS)
    return changed
