"""Turns as records, and what follows when they end. `turn_intents` has the mutations."""

from sqlalchemy import Boolean, Text, null, select, update

from .. import records, tables
from ..engine import locks
from ..engine.listings import Listing
from ..engine.lookups import Lookup, by
from ..engine.statements import CONVERSATION_ID, NOW, RUN_ID, Row, Statement, among, arrays, param, unnested
from ..engine.writes import Write
from ..errors import Code, Refusal
from ..ownership import members
from ..tables import deletions, mappings, runs, sessions, turns
from . import mailboxes, reminders, tasks

_t = turns.c
ACTIVE = _t.finished_at.is_(None)

_own_run_id = select(sessions.c.run_id).where(sessions.c.session_id == _t.session_id).correlate(turns)
# A legacy Session may have worked for other Runs before it was mapped, and those Turns are hidden with it.
# IS TRUE is no index condition, so the Session is looked up only while its Conversation has a deletion.
_SESSION_VISIBLE = records.no_deletion(
    _t.conversation_id, (deletions.c.run_id == _own_run_id.scalar_subquery()).is_(True)
)
VISIBLE = records.TURN_VISIBLE & _SESSION_VISIBLE

BY_ID = by(select(*records.TURN).where(VISIBLE), _t.session_id, _t.turn_id)
OF_RUN = Listing("Run.turns", select(*records.TURN).where(_SESSION_VISIBLE), (_t.position,), _t.run_id)
# The RUNNING Turn, which sorts after QUEUED, or else the one that has waited longest.
CURRENT = Lookup(
    lambda key: (
        select(*records.TURN)
        .where(_t.session_id == key.session_id, ACTIVE, records.TURN_VISIBLE)
        .order_by(_t.status.desc(), _t.position)
    ),
    session_id=Text,
)

_box = tables.mailboxes.c
_member_id = (
    select(mappings.c.member_id)
    .where(mappings.c.run_id == _t.run_id, mappings.c.session_id == _t.session_id, ~mappings.c.replaced)
    .correlate(turns)
    .scalar_subquery()
)
# A Turn with all that `end` needs to know. A subagent or a replaced worker has no member_id.
# Subqueries are always probes, whereas a join may read a whole table that was small when it was last analysed.
IN_CONTEXT = select(
    *records.TURN,
    _t.finished_by_holder,
    _t.message_ids,
    select(runs.c.status).where(runs.c.run_id == _t.run_id).scalar_subquery().label("run_status"),
    _member_id.label("member_id"),
    select(_box.failed_wakes)
    .where(_box.run_id == _t.run_id, _box.member_id == _member_id)
    .scalar_subquery()
    .label("failed_wakes"),
).select_from(turns)
_active = IN_CONTEXT.where(ACTIVE)
_here = _active.where(_t.conversation_id == CONVERSATION_ID)
ACTIVE_OF_CONVERSATION = Statement(_here)
ACTIVE_OF_SESSIONS = Statement(_active.where(among(_t.session_id, "session_ids")))
QUEUED_OF_RUN = Statement(_here.where(_t.run_id == RUN_ID, _t.status == "QUEUED"))
LAPSED = Statement(_here.where(_t.lease_expires_at <= NOW))

_ending = unnested("ending", session_id=Text, turn_id=Text)
_END = Statement(
    update(turns)
    .where(_t.session_id == _ending.c.session_id, _t.turn_id == _ending.c.turn_id)
    .values(
        status=param("status"),
        error=param("error"),
        finished_at=NOW,
        finished_by_holder=param("by_holder", Boolean),
        lease_expires_at=null(),
    )
    .returning(*records.TURN)
)


def in_progress(session_id: str, turn_id: str, run_id: str) -> Refusal:
    return Refusal(
        Code.TURN_IN_PROGRESS,
        f"Session {session_id!r} still has the active Turn {turn_id!r} for Run {run_id!r}. Finish it, or call "
        "recoverConversation if its holder is gone.",
        sessionId=session_id,
        turnId=turn_id,
        ownerRunId=run_id,
    )


def announce(write: Write, run_id: str, session_id: str, turn_id: str, status: str) -> None:
    write.emit("TURN_STATUS_CHANGED", run_id, session_id, turnId=turn_id, status=status)


async def end(
    write: Write, active: list[Row], status: str, error: str | None = None, *, by_holder: bool = False
) -> list[Row]:
    """End Turns that were read `IN_CONTEXT`, and return their new records."""
    if not active:
        return []
    # The coordinator goes first, as a worker's failure may put mail in its box and outdate its `failed_wakes`.
    active = sorted(active, key=lambda turn: (turn["member_id"] != members.COORDINATOR, turn["position"]))
    for turn in active:
        announce(write, turn["run_id"], turn["session_id"], turn["turn_id"], status)
    ended = await write.all(
        _END, status=status, error=error, by_holder=by_holder, **arrays("ending", _ending, active)
    )
    for turn in active:
        if turn["status"] == "RUNNING":
            await _follow_up(write, turn, status)
    return ended


async def _follow_up(write: Write, turn: Row, status: str) -> None:
    run_id, member_id, is_wake = turn["run_id"], turn["member_id"], turn["attempt"] is not None
    if status == "COMPLETED" and is_wake:
        await mailboxes.mark_read(write, run_id, turn["message_ids"])
    if member_id is None or turn["run_status"] not in locks.LIVE_STATUSES:
        return
    if status == "COMPLETED":
        if is_wake or turn["failed_wakes"]:
            await mailboxes.reset(write, run_id, [member_id])
        return
    if status == "FAILED":
        await tasks.release(write, run_id, member_id)
    if is_wake and turn["failed_wakes"] is not None:
        await mailboxes.back_off(write, run_id, member_id, turn["session_id"], turn["failed_wakes"] + 1)
    elif status == "FAILED" and await reminders.after_failed_turn(write, run_id, member_id) and is_wake:
        # Its mail was acknowledged, and the count went with the mailbox. A reminder must not start it afresh.
        await mailboxes.back_off(write, run_id, member_id, turn["session_id"], turn["attempt"])
