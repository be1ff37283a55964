"""Delivering and reading mail, and with it the record of who is due to be woken.

A mailbox row exists exactly while a member of a live Run has unread mail. Its `due_at` is null while the Run is not
RUNNING, and once the member's tries are used up. Triggers keep who the member is, and whether it is busy.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from uuid import uuid4

from sqlalchemy import Boolean, and_, case, delete, func, literal_column, null, select, true, update
from sqlalchemy.dialects.postgresql import Insert

from .. import indexes, json_text
from ..actors import SYSTEM
from ..engine.lookups import lookup
from ..engine.statements import Query, TextValue, statement
from ..engine.vectors import Change, change, insert_rows
from ..engine.writes import Write
from ..enums import EventKind, MessageSender, NoticeKind, RunStatus
from ..json_text import JsonObject
from ..ownership import members
from ..plans import probe
from ..rows import Row
from ..tables import Expression, SelectQuery, mailboxes, messages, runs
from ..times import Time

_mailbox, _message = mailboxes.c, messages.c


class Mail(NamedTuple):
    message_id: str
    sender: MessageSender
    from_member_id: str | None
    to_member_id: str
    text: str
    metadata: str
    actor: str
    input_hash: bytes | None


class Notice(NamedTuple):
    """A message from the system."""

    to_member_id: str
    kind: NoticeKind
    text: str
    facts: JsonObject | None = None


class Mailbox(Row):
    member_id: str
    failed_wakes: int
    exhausted: bool
    # Null for a moment, between marking the last message read and closing the mailbox.
    oldest_message_id: str | None


def notice_metadata(kind: NoticeKind, facts: JsonObject | None = None) -> str:
    """Stored notices are found again by this exact text."""
    return json_text.dumps({"notice": kind, **(facts or {})})


def is_notice(kind: NoticeKind) -> Expression:
    """Of a message from the system."""
    return func.starts_with(_message.metadata, notice_metadata(kind).removesuffix("}"), type_=Boolean)


@statement(tuple[str, str])
def all_unread(run_id: str) -> Query:
    return indexes.UNREAD_MESSAGES_IN_ORDER.select(_message.message_id, _message.to_member_id, key=[run_id])


def _of_run(run_id: TextValue, column: Expression) -> Expression:
    return select(column).where(runs.c.run_id == run_id).correlate_except(runs).scalar_subquery()


def _if_running(run_id: str, time: Time | None) -> Expression:
    # As a condition, the status would offer the planner the index of all RUNNING Runs.
    return _of_run(run_id, case((runs.c.status == RunStatus.RUNNING, time)))


def _of(run_id: str, member_id: str) -> Expression:
    return and_(_mailbox.run_id == run_id, _mailbox.member_id == member_id)


# A member has one try more than its Run has delays. SQLAlchemy would not correlate a column in an upsert.
EXHAUSTED = _mailbox.failed_wakes > _of_run(
    literal_column(f"{mailboxes.name}.run_id"), func.cardinality(runs.c.retry_delays_seconds)
)


def unread(run_id: TextValue, member_id: TextValue, *columns: Expression) -> SelectQuery:
    """A member's unread mail, oldest first."""
    return indexes.UNREAD_MESSAGES_BY_RECIPIENT.select(*columns, key=(member_id, run_id))


@lookup(Mailbox)
def of_member(run_id: str, member_id: str) -> SelectQuery:
    oldest = (
        unread(run_id, member_id, _message.message_id).limit(1).scalar_subquery().label("oldest_message_id")
    )
    return select(_mailbox.member_id, _mailbox.failed_wakes, EXHAUSTED.label("exhausted"), oldest).where(
        _of(run_id, member_id)
    )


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
    actor: str,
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
def _open_and_end_wait(run_id: str, member_id: str, now: Time) -> Query:
    new = _new_mailbox(run_id, member_id, now)
    sooner = {"due_at": func.least(_mailbox.due_at, new.excluded.due_at)}
    return new.on_conflict_do_update(
        index_elements=list(mailboxes.primary_key), set_=sooner, where=~EXHAUSTED
    )


@change
def _open_and_renew_tries(run_id: str, member_id: str, now: Time) -> Query:
    new = _new_mailbox(run_id, member_id, now)
    sooner = {"due_at": func.least(_mailbox.due_at, new.excluded.due_at)}
    renewed = sooner | {"failed_wakes": case((EXHAUSTED, 0), else_=_mailbox.failed_wakes)}
    return new.on_conflict_do_update(index_elements=list(mailboxes.primary_key), set_=renewed)


@change
def _mark_read(run_id: str, message_id: str, now: Time) -> Query:
    return (
        update(messages)
        .where(_message.run_id == run_id, _message.message_id == message_id)
        .values(read_at=now)
    )


@change
def close(run_id: str, member_id: str) -> Query:
    return delete(mailboxes).where(_of(run_id, member_id))


@change
def _schedule(run_id: str, member_id: str, failed_wakes: int, due_at: Time | None) -> Query:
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

    Each is a probe of its own. Given `= ANY`, the planner reads a Run's whole history if most Runs have little.
    """
    ids = func.unnest(message_ids).table_valued("message_id").render_derived("named")
    this = select(*columns).where(_message.run_id == run_id, _message.message_id == ids.c.message_id)
    found = probe(this.correlate_except(messages))
    return select(found).join_from(ids, found, true()).correlate_except(ids, found)


def send(write: Write, run_id: str, mail: Mail) -> None:
    """Any mail ends its recipient's wait. Only the user's and the coordinator's give an exhausted one more tries."""
    renews = mail.sender == MessageSender.USER or mail.from_member_id == members.COORDINATOR
    _deliver(write, run_id, [mail], _open_and_renew_tries if renews else _open_and_end_wait)


def notify(write: Write, run_id: str, notices: Iterable[Notice], *, ends_wait: bool = True) -> list[str]:
    """Returns the ids of the messages."""
    mail = [
        Mail(
            f"system-{uuid4()}",
            MessageSender.SYSTEM,
            None,
            to,
            text,
            notice_metadata(kind, facts),
            SYSTEM.name,
            None,
        )
        for to, kind, text, facts in notices
    ]
    _deliver(write, run_id, mail, _open_and_end_wait if ends_wait else _open)
    return [message.message_id for message in mail]


def _deliver(write: Write, run_id: str, mail: list[Mail], open_mailbox: Change[[str, str, Time]]) -> None:
    for message in mail:
        details = {"messageId": message.message_id, "sender": message.sender}
        details |= {"fromMemberId": message.from_member_id, "toMemberId": message.to_member_id}
        write.emit(EventKind.MESSAGE_SENT, run_id, details=details)
        write.conversation.may_wake = True
    write.apply(*(_store(run_id, write.now, *message) for message in mail))
    recipients = dict.fromkeys(message.to_member_id for message in mail)
    write.apply(*(open_mailbox(run_id, member_id, write.now) for member_id in recipients))


def schedule(write: Write, run_id: str, tries: Iterable[tuple[str, int, Time | None]]) -> None:
    """For each member's id, how many of its wakes have failed, and when the next is due."""
    if calls := [_schedule(run_id, *each) for each in tries]:
        write.apply(*calls)
        write.conversation.may_wake = True


def mark_read(write: Write, run_id: str, message_ids: list[str]) -> None:
    """For unread messages. The caller sees to their mailboxes."""
    if message_ids:
        write.emit(EventKind.MESSAGES_READ, run_id, details={"messageIds": message_ids})
        write.apply(*(_mark_read(run_id, message_id, write.now) for message_id in message_ids))


async def take_out(write: Write, run_id: str, recipients: dict[str, str]) -> list[str]:
    """Mark unread messages read outside a wake, given each one's recipient. Returns the members left with no mail."""
    of_members = [of_member(run_id, member_id) for member_id in dict.fromkeys(recipients.values())]
    before = await write.all(*of_members)
    mark_read(write, run_id, list(recipients))
    emptied = [box["member_id"] for box in await write.all(*of_members) if box["oldest_message_id"] is None]
    write.apply(*(close(run_id, member_id) for member_id in emptied))
    # Failures count only while the same oldest message is unread.
    moved_on = [
        box["member_id"]
        for box in before
        if box["failed_wakes"] and not box["exhausted"] and box["oldest_message_id"] in recipients
    ]
    schedule(write, run_id, ((member_id, 0, write.now) for member_id in moved_on if member_id not in emptied))
    return emptied
