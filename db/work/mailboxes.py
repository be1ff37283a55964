"""Delivering and reading mail, and with it the record of who is due to be woken.

A mailbox row exists exactly while a member of a live Run has unread mail.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from uuid import uuid4

from sqlalchemy import and_, case, delete, exists, func, null, select, true, update
from sqlalchemy.dialects.postgresql import Insert

from .. import json_text, times
from ..engine.statements import Query, TextValue, among, statement
from ..engine.vectors import change, insert_rows
from ..engine.writes import Write
from ..enums import EventKind, MessageSender, RunStatus
from ..json_text import JsonObject
from ..ownership import members
from ..tables import Expression, SelectQuery, mailboxes, messages, runs
from ..times import Time

BACK_OFF = (60 * times.SECOND, 300 * times.SECOND)

_mailbox, _message = mailboxes.c, messages.c


class Mail(NamedTuple):
    message_id: str
    sender: MessageSender
    from_member_id: str | None
    to_member_id: str
    text: str
    metadata: str
    input_hash: bytes | None


class Notice(NamedTuple):
    """A message from the system. `facts` becomes its metadata."""

    to_member_id: str
    text: str
    facts: JsonObject


def _if_running(run_id: str, time: Time | None) -> Expression:
    # As a condition, the status would offer the planner the index of all RUNNING Runs.
    due = select(case((runs.c.status == RunStatus.RUNNING, time))).where(runs.c.run_id == run_id)
    return due.correlate_except(runs).scalar_subquery()


def _of(run_id: str, member_id: str) -> Expression:
    return and_(_mailbox.run_id == run_id, _mailbox.member_id == member_id)


@change
def _store(
    run_id: str,
    created_at: Time,
    message_id: str,
    sender: MessageSender,
    from_member_id: str | None,
    to_member_id: str,
    text: str,
    metadata: str,
    input_hash: bytes | None,
) -> Query:
    return insert_rows(messages, locals())


def _new_mailbox(run_id: str, member_id: str, now: Time) -> Insert:
    return insert_rows(
        mailboxes, {"run_id": run_id, "member_id": member_id, "due_at": _if_running(run_id, now)}
    )


@change
def _open(run_id: str, member_id: str, now: Time) -> Query:
    return _new_mailbox(run_id, member_id, now).on_conflict_do_nothing()


@change
def _open_afresh(run_id: str, member_id: str, now: Time) -> Query:
    new = _new_mailbox(run_id, member_id, now)
    afresh = {"failed_wakes": 0, "due_at": func.least(_mailbox.due_at, new.excluded.due_at)}
    return new.on_conflict_do_update(index_elements=list(mailboxes.primary_key), set_=afresh)


@statement(tuple[str, str])
def _mark_read(run_id: str, message_ids: list[str], now: Time) -> Query:
    unread = _message.run_id == run_id, among(_message.message_id, message_ids), _message.read_at.is_(None)
    return (
        update(messages)
        .where(*unread)
        .values(read_at=now)
        .returning(_message.message_id, _message.to_member_id)
    )


@change
def _close_if_empty(run_id: str, member_id: str) -> Query:
    unread = _message.run_id == _mailbox.run_id, _message.to_member_id == _mailbox.member_id
    return delete(mailboxes).where(
        _of(run_id, member_id), ~exists().where(*unread, _message.read_at.is_(None))
    )


@change
def schedule(run_id: str, member_id: str, failed_wakes: int, due_at: Time | None) -> Query:
    due = _if_running(run_id, due_at)
    return update(mailboxes).where(_of(run_id, member_id)).values(failed_wakes=failed_wakes, due_at=due)


@change
def release_all(run_id: str, now: Time) -> Query:
    return update(mailboxes).where(_mailbox.run_id == run_id).values(failed_wakes=0, due_at=now)


@change
def hold_all(run_id: str) -> Query:
    return update(mailboxes).where(_mailbox.run_id == run_id).values(due_at=null())


@change
def close_all(run_id: str) -> Query:
    return delete(mailboxes).where(_mailbox.run_id == run_id)


def named(run_id: TextValue, message_ids: Sequence[str] | Expression, *columns: Expression) -> SelectQuery:
    """The messages in an array of ids, in its order.

    Each is a probe of its own, as a range that only the primary key has in order. Given `= ANY`, the planner reads
    a Run's whole history if most Runs have little.
    """
    ids = func.unnest(message_ids).table_valued("message_id").render_derived("named")
    found = (
        select(*columns)
        .where(_message.run_id == run_id, _message.message_id.between(ids.c.message_id, ids.c.message_id))
        .order_by(_message.message_id)
        .limit(1)
        .correlate_except(messages)
        .lateral("message")
    )
    return select(found).join_from(ids, found, true()).correlate_except(ids, found)


def deliver(write: Write, run_id: str, mail: Sequence[Mail], resets: bool = True) -> None:
    """New mail gives its recipient all its tries again, unless `resets` is off."""
    for message in mail:
        details = {"messageId": message.message_id, "sender": message.sender}
        details |= {"fromMemberId": message.from_member_id, "toMemberId": message.to_member_id}
        write.emit(EventKind.MESSAGE_SENT, run_id, details=details)
    write.apply(*(_store(run_id, write.now, *message) for message in mail))
    recipients = dict.fromkeys(message.to_member_id for message in mail)
    write.apply(
        *((_open_afresh if resets else _open)(run_id, member_id, write.now) for member_id in recipients)
    )


def notify(write: Write, run_id: str, notices: Iterable[Notice], *, of_failure: bool = False) -> None:
    """A notice of failure gives no new tries, or two failing members could wake each other for ever."""
    mail = [
        Mail(f"system-{uuid4()}", MessageSender.SYSTEM, None, member_id, text, json_text.dumps(facts), None)
        for member_id, text, facts in notices
    ]
    deliver(write, run_id, mail, resets=not of_failure)


async def mark_read(write: Write, run_id: str, message_ids: list[str]) -> None:
    if read := dict(await write.all(_mark_read(run_id, message_ids, write.now))):
        in_order = [key for key in dict.fromkeys(message_ids) if key in read]
        write.emit(EventKind.MESSAGES_READ, run_id, details={"messageIds": in_order})
        write.apply(*(_close_if_empty(run_id, member_id) for member_id in set(read.values())))


def reset(write: Write, run_id: str, member_ids: Iterable[str]) -> None:
    write.apply(*(schedule(run_id, member_id, 0, write.now) for member_id in member_ids))


def back_off(write: Write, run_id: str, member_id: str, session_id: str, failed_wakes: int) -> None:
    """After the member's wake number `failed_wakes` has failed or was cancelled."""
    exhausted = failed_wakes > len(BACK_OFF)
    write.apply(
        schedule(
            run_id, member_id, failed_wakes, None if exhausted else write.now + BACK_OFF[failed_wakes - 1]
        )
    )
    if exhausted:
        write.emit(EventKind.WAKES_EXHAUSTED, run_id, session_id, {"memberId": member_id})
    if exhausted and member_id != members.COORDINATOR:
        text = f"Member {member_id} failed {failed_wakes} wakes in a row. Message or respawn it to try again."
        notice = Notice(members.COORDINATOR, text, {"notice": "WAKES_EXHAUSTED", "memberId": member_id})
        notify(write, run_id, [notice], of_failure=True)
