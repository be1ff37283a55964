"""Claiming wakes: opening a leased Turn for each member who has unread mail and nothing to do."""

from itertools import groupby
from operator import itemgetter
from typing import NamedTuple
from uuid import uuid4

from sqlalchemy import FromClause, func, select, true

from .. import json_text, records, tables, visibility
from ..engine import locks, retries
from ..engine.lookups import list_lookup
from ..engine.statements import Query, TextValue, statement
from ..engine.vectors import change, insert_rows
from ..engine.writes import Write
from ..enums import TurnStatus
from ..errors import not_found
from ..ownership import members, runs
from ..rows import MessageRow, Row
from ..tables import SelectQuery, mappings, messages
from ..times import Time
from ..work import mailboxes, turn_endings, turns

MAX_MESSAGES = 128
MAX_WAKE_BYTES = 1024 * 1024
# A claim stops here, so that its answer stays well within the limit and no claimed wake goes unseen.
MAX_CLAIM_BYTES = 4 * 1024 * 1024

_mailbox, _mapping, _turn, _message = tables.mailboxes.c, mappings.c, tables.turns.c, messages.c


class _Claimed(turn_endings.EndingTurn):
    input_hash: bytes


class _Due(Row):
    """One unread message of a member that is due."""

    run_id: str
    member_id: str
    session_id: str
    failed_wakes: int
    message_id: str
    size: int


class _Wake(NamedTuple):
    member: _Due
    turn_id: str
    message_ids: list[str]


@list_lookup(MessageRow)
def mail(session_id: str, turn_id: str) -> SelectQuery:
    turn = select(_turn.run_id, _turn.message_ids).where(
        _turn.session_id == session_id, _turn.turn_id == turn_id
    )
    turn = turn.limit(1).correlate_except(tables.turns).lateral("turn")
    carried = mailboxes.named(turn.c.run_id, turn.c.message_ids, *records.MESSAGE).lateral("mail")
    return select(carried).join_from(turn, carried, true())


def _idle_session(run_id: TextValue, member_id: TextValue) -> FromClause:
    """The member's current Session, unless it has an active Turn."""
    return (
        select(_mapping.session_id, _mapping.conversation_id)
        .where(_mapping.run_id == run_id, _mapping.member_id == member_id, members.CURRENT)
        .where(turns.current(_mapping.session_id, _turn.status).scalar_subquery().is_(None))
        .limit(1)
        .correlate_except(mappings)
        .lateral("idle")
    )


def _lock_due_among(candidates: SelectQuery, limit: int) -> SelectQuery:
    """Each step is a lateral probe, so that the work ends with the limit and only what is taken gets locked."""
    box = candidates.subquery("box")
    due = select(box).where(box.c.due_at <= func.statement_timestamp()).order_by(box.c.due_at).subquery("due")
    idle = _idle_session(due.c.run_id, due.c.member_id)
    locked = locks.lock_of(idle.c.conversation_id, skip_locked=True)
    return (
        select(due.c.run_id, due.c.member_id).join_from(due, idle, true()).join(locked, true()).limit(limit)
    )


@statement(tuple[str, str])
def _lock_due(limit: int) -> Query:
    return _lock_due_among(select(tables.mailboxes), limit)


@statement(tuple[str, str])
def _lock_due_in_run(limit: int, run_id: str) -> Query:
    # The offset keeps the planner from searching the due members of all Runs.
    return _lock_due_among(select(tables.mailboxes).where(_mailbox.run_id == run_id).offset(0), limit)


@statement()
def _lock_claim(claim_id: str) -> Query:
    """Two calls with one claimId take turns, so that the second finds the first one's Turns."""
    return select(func.pg_advisory_xact_lock(func.hashtextextended(claim_id, 0)))


@statement(_Claimed)
def _claimed(claim_id: str) -> Query:
    claimed = turn_endings.ENDING.add_columns(_turn.input_hash).where(
        _turn.claim_id == claim_id, visibility.TURN
    )
    return claimed.order_by(_turn.position)


@list_lookup(_Due)
def _still_due(run_id: str, member_id: str) -> SelectQuery:
    mailbox = select(tables.mailboxes).where(_mailbox.run_id == run_id, _mailbox.member_id == member_id)
    mailbox = mailbox.limit(1).correlate_except(tables.mailboxes).lateral("mailbox")
    idle = _idle_session(run_id, member_id)
    size = func.octet_length(_message.text) + func.octet_length(_message.metadata)
    oldest = (
        select(_message.message_id, size.label("size"))
        .where(_message.run_id == run_id, _message.to_member_id == member_id, _message.read_at.is_(None))
        .order_by(_message.position)
        .limit(MAX_MESSAGES)
        .correlate_except(messages)
        .lateral("oldest")
    )
    found = select(mailbox, idle.c.session_id, oldest).select_from(
        mailbox.join(idle, true()).join(oldest, true())
    )
    return found.where(mailbox.c.due_at <= func.statement_timestamp())


@change
def _open(
    run_id: str,
    conversation_id: str,
    session_id: str,
    turn_id: str,
    attempt: int,
    message_ids: list[str],
    started_at: Time,
    lease_seconds: int,
    claim_id: str,
    input_hash: bytes,
) -> Query:
    given = locals() | {"status": TurnStatus.RUNNING, "created_at": started_at}
    return insert_rows(tables.turns, given | {"lease_expires_at": turns.lease_end(started_at, lease_seconds)})


async def claim(
    write: Write, claim_id: str, limit: int, lease_seconds: int, run_id: str | None = None
) -> list[_Claimed]:
    """The claim's running Turns."""
    input_hash = json_text.fingerprint({"limit": limit, "lease_seconds": lease_seconds, "run_id": run_id})
    await write.all(_lock_claim(claim_id))
    earlier = await write.all(_claimed(claim_id))
    if earlier and retries.is_replay(earlier[0]["input_hash"], input_hash, "claimId", claim_id):
        return [turn for turn in earlier if turn["status"] == TurnStatus.RUNNING]

    due = await write.all(_lock_due(limit) if run_id is None else _lock_due_in_run(limit, run_id))
    if not due:
        if run_id is not None and not await write.maybe(runs.BY_ID(run_id)):
            raise not_found("Run", run_id, "runId")
        return []
    # Read again under the locks: the first reading may predate another claimer's commit.
    for woken_run_id, wakes in _pack(await write.all(*(_still_due(*member) for member in due))).items():
        await write.lock(locks.run(woken_run_id))
        for member, turn_id, message_ids in wakes:
            session_id, failed_wakes = member["session_id"], member["failed_wakes"]
            turn_endings.announce(write, woken_run_id, session_id, turn_id, TurnStatus.RUNNING)
            ids, lease = (
                (woken_run_id, write.conversation_id, session_id, turn_id),
                (write.now, lease_seconds),
            )
            write.apply(_open(*ids, failed_wakes + 1, message_ids, *lease, claim_id, input_hash))
        # This keeps them out of other claims' way. However a wake ends, it makes its member due again.
        taken = (wake.member for wake in wakes)
        write.apply(
            *(
                mailboxes.schedule(woken_run_id, each["member_id"], each["failed_wakes"], None)
                for each in taken
            )
        )
    return await write.all(_claimed(claim_id))


def _pack(unread: list[_Due]) -> dict[str, list[_Wake]]:
    """Each member's oldest mail, as much as fits one wake, grouped by Run."""
    by_run: dict[str, list[_Wake]] = {}
    claim_bytes = 0
    for _, (first, *others) in groupby(unread, itemgetter("n")):
        message_ids, wake_bytes = [first["message_id"]], first["size"]
        for message in others:
            if wake_bytes + message["size"] > MAX_WAKE_BYTES:
                break
            message_ids.append(message["message_id"])
            wake_bytes += message["size"]
        claim_bytes += wake_bytes
        if by_run and claim_bytes > MAX_CLAIM_BYTES:
            break
        by_run.setdefault(first["run_id"], []).append(_Wake(first, f"wake-{uuid4()}", message_ids))
    return by_run
