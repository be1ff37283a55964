"""Claiming wakes: opening a leased Turn for each member who has unread mail and nothing to do."""

from itertools import groupby
from operator import itemgetter
from typing import Any
from uuid import uuid4

from sqlalchemy import FromClause, Integer, Text, func, insert, select, true

from .. import json_text, records, tables
from ..engine import id_lists, locks, retries
from ..engine.lookups import ListLookup, Selection
from ..engine.retries import INPUT_HASH
from ..engine.statements import CONVERSATION_ID, NOW, RUN_ID, Row, Statement, arrays, param, unnested
from ..engine.writes import Write
from ..errors import not_found
from ..ownership import members
from ..tables import conversations, mappings, messages
from ..work import mailboxes, turn_intents, turns
from ..work.turn_intents import LEASE_SECONDS

MAX_MESSAGES = 128
MAX_WAKE_BYTES = 1024 * 1024
# A claim stops here, so that its answer stays well within the limit and no claimed wake goes unseen.
MAX_CLAIM_BYTES = 4 * 1024 * 1024

_box, _m, _t, _message = tables.mailboxes.c, mappings.c, tables.turns.c, messages.c
_CLAIM_ID = param("claim_id")


def _mail_of(key: Any) -> Selection:
    turn = select(_t.run_id, _t.message_ids).where(_t.session_id == key.session_id, _t.turn_id == key.turn_id)
    turn = turn.limit(1).correlate_except(tables.turns).lateral("turn")
    mail = mailboxes.named(turn.c.run_id, turn.c.message_ids, *records.MESSAGE).lateral("mail")
    return select(mail).join_from(turn, mail, true())


def _lock_due(boxes: Selection) -> Statement:
    """Each step is a lateral probe, so that the work ends with the limit and only what is taken gets locked."""
    box = boxes.subquery("box")
    due = select(box).where(box.c.due_at <= func.statement_timestamp()).order_by(box.c.due_at).subquery("due")
    idle = _idle_session(due)
    locked = (
        select(conversations.c.conversation_id)
        .where(conversations.c.conversation_id == idle.c.conversation_id)
        .with_for_update(key_share=True, skip_locked=True)
        .correlate_except(conversations)
        .lateral("locked")
    )
    query = select(due.c.run_id, due.c.member_id).join_from(due, idle, true()).join(locked, true())
    return Statement(query.limit(param("limit", Integer)))


def _idle_session(member: FromClause) -> FromClause:
    """The member's current Session, unless it has an active Turn."""
    active = select(_t.status).where(_t.session_id == _m.session_id, turns.ACTIVE)
    active = active.order_by(_t.status.desc(), _t.position).limit(1).correlate_except(tables.turns)
    return (
        select(_m.session_id, _m.conversation_id)
        .where(_m.run_id == member.c.run_id, _m.member_id == member.c.member_id, members.CURRENT)
        .where(active.scalar_subquery().is_(None))
        .limit(1)
        .correlate_except(mappings)
        .lateral("idle")
    )


MAIL = ListLookup(_mail_of, session_id=Text, turn_id=Text)

# Two calls with one claimId take turns, so that the second finds the first one's Turns.
_LOCK_CLAIM = Statement(select(func.pg_advisory_xact_lock(func.hashtextextended(_CLAIM_ID, 0))))
_CLAIMED = Statement(
    turns.IN_CONTEXT.add_columns(_t.input_hash)
    .where(_t.claim_id == _CLAIM_ID, records.TURN_VISIBLE)
    .order_by(_t.position)
)
_LOCK_DUE = _lock_due(select(tables.mailboxes))
# The offset keeps the planner from searching the due members of all Runs.
_LOCK_DUE_IN_RUN = _lock_due(select(tables.mailboxes).where(_box.run_id == RUN_ID).offset(0))
_RUN_EXISTS = Statement(select(true()).where(tables.runs.c.run_id == RUN_ID, records.RUN_VISIBLE))

_wanted = unnested("wanted", run_id=Text, member_id=Text)
_idle = _idle_session(_wanted)
_mailbox = (
    select(_box.failed_wakes, _box.due_at)
    .where(_box.run_id == _wanted.c.run_id, _box.member_id == _wanted.c.member_id)
    .limit(1)
    .lateral("mailbox")
)
_oldest = (
    select(
        _message.message_id,
        _message.position,
        (func.octet_length(_message.text) + func.octet_length(_message.metadata)).label("size"),
    )
    .where(_message.run_id == _wanted.c.run_id, _message.to_member_id == _wanted.c.member_id)
    .where(_message.read_at.is_(None))
    .order_by(_message.position)
    .limit(MAX_MESSAGES)
    .lateral("oldest")
)
# Read again under the locks: the first reading may predate another claimer's commit.
_STILL_DUE = Statement(
    select(_wanted, _idle.c.session_id, _mailbox.c.failed_wakes, _oldest.c.message_id, _oldest.c.size)
    .select_from(_wanted.join(_mailbox, true()).join(_idle, true()).join(_oldest, true()))
    .where(_mailbox.c.due_at <= func.statement_timestamp())
    .order_by(_wanted.c.n, _oldest.c.position)
)
_new = unnested("wake", session_id=Text, turn_id=Text, attempt=Integer, message_ids=Text)
_OPEN = {
    "run_id": RUN_ID,
    "conversation_id": CONVERSATION_ID,
    "status": param("status"),
    "created_at": NOW,
    "started_at": NOW.label("started_at"),
    "lease_seconds": LEASE_SECONDS,
    "lease_expires_at": turn_intents.lease_end(LEASE_SECONDS),
    "claim_id": _CLAIM_ID,
    "input_hash": INPUT_HASH,
    "session_id": _new.c.session_id,
    "turn_id": _new.c.turn_id,
    "attempt": _new.c.attempt,
    "message_ids": id_lists.split(_new.c.message_ids),
}
_INSERT = Statement(
    insert(tables.turns)
    .from_select(list(_OPEN), select(*_OPEN.values()))
    .returning(*records.TURN)
    .add_cte(mailboxes.TAKE.cte("taken"))
)


async def claim(
    write: Write, claim_id: str, limit: int, lease_seconds: int, run_id: str | None = None
) -> list[Row]:
    """The claim's running Turns, each with its `member_id`."""
    input_hash = json_text.fingerprint(limit=limit, lease_seconds=lease_seconds, run_id=run_id)
    await write.all(_LOCK_CLAIM, claim_id=claim_id)
    earlier = await write.all(_CLAIMED, claim_id=claim_id)
    if earlier and retries.is_replay(earlier[0]["input_hash"], input_hash, "claimId", claim_id):
        return [turn for turn in earlier if turn["status"] == "RUNNING"]

    due = await write.all(_LOCK_DUE if run_id is None else _LOCK_DUE_IN_RUN, limit=limit, run_id=run_id)
    if not due:
        if run_id is not None and not await write.one(_RUN_EXISTS, run_id=run_id):
            raise not_found("Run", run_id, "runId")
        return []
    opened: list[Row] = []
    mail = await write.all(_STILL_DUE, **arrays("wanted", _wanted, due))
    for woken_run_id, wakes in _pack(mail).items():
        await locks.run(write, woken_run_id)
        for wake in wakes:
            turns.announce(write, woken_run_id, wake["session_id"], wake["turn_id"], "RUNNING")
        rows = await write.all(
            _INSERT,
            run_id=woken_run_id,
            status="RUNNING",
            lease_seconds=lease_seconds,
            claim_id=claim_id,
            input_hash=input_hash,
            member_ids=[wake["member_id"] for wake in wakes],
            **arrays("wake", _new, wakes),
        )
        opened += [dict(turn, member_id=wake["member_id"]) for turn, wake in zip(rows, wakes, strict=True)]
    return opened


def _pack(mail: list[Row]) -> dict[str, list[dict[str, Any]]]:
    """Each member's oldest mail, as much as fits one wake, grouped by Run."""
    by_run: dict[str, list[dict[str, Any]]] = {}
    claim_bytes = 0
    for _, group in groupby(mail, itemgetter("n")):
        first, *others = group
        message_ids, wake_bytes = [first["message_id"]], first["size"]
        for message in others:
            if wake_bytes + message["size"] > MAX_WAKE_BYTES:
                break
            message_ids.append(message["message_id"])
            wake_bytes += message["size"]
        claim_bytes += wake_bytes
        if by_run and claim_bytes > MAX_CLAIM_BYTES:
            break
        by_run.setdefault(first["run_id"], []).append(
            {
                "session_id": first["session_id"],
                "member_id": first["member_id"],
                "turn_id": f"wake-{uuid4()}",
                "attempt": first["failed_wakes"] + 1,
                "message_ids": id_lists.join(message_ids),
            }
        )
    return by_run
