"""Delivering and reading mail, and with it the record of who is due to be woken.

A mailbox row exists exactly while a member of a live Run has unread mail.
"""

from typing import Any, NamedTuple
from uuid import uuid4

from sqlalchemy import (
    Boolean,
    Integer,
    LargeBinary,
    Text,
    case,
    delete,
    exists,
    func,
    null,
    select,
    true,
    update,
)
from sqlalchemy.dialects.postgresql import insert

from .. import json_text, records, times
from ..engine.lookups import Selection
from ..engine.statements import NOW, RUN_ID, Expression, Row, Statement, among, arrays, param, unnested
from ..engine.writes import Write
from ..ownership import members
from ..tables import Time, mailboxes, messages, runs

BACK_OFF = (60 * times.SECOND, 300 * times.SECOND)

_box, _message = mailboxes.c, messages.c
_OF_RUN = _box.run_id == RUN_ID
_OF_MEMBERS = among(_box.member_id, "member_ids")


def _if_running(time: Expression) -> Expression:
    # As a condition, the status would offer the planner the index of all RUNNING Runs.
    return select(case((runs.c.status == "RUNNING", time))).where(runs.c.run_id == RUN_ID).scalar_subquery()


_new = unnested(
    "mail",
    message_id=Text,
    sender=Text,
    from_member_id=Text,
    to_member_id=Text,
    text=Text,
    metadata=Text,
    input_hash=LargeBinary,
)
_open = insert(mailboxes).from_select(
    ["run_id", "member_id", "due_at"], select(RUN_ID, _new.c.to_member_id, _if_running(NOW)).distinct()
)
_DELIVER = Statement(
    insert(messages)
    .from_select(["run_id", "created_at", *_new.c.keys()[:-1]], select(RUN_ID, NOW, *list(_new.c)[:-1]))
    .returning(*records.MESSAGE)
    .add_cte(
        _open.on_conflict_do_update(
            index_elements=[_box.run_id, _box.member_id],
            set_={"failed_wakes": 0, "due_at": func.least(_box.due_at, _open.excluded.due_at)},
            where=param("resets", Boolean),
        ).cte("opened")
    )
)
_MARK_READ = Statement(
    update(messages)
    .where(_message.run_id == RUN_ID, among(_message.message_id, "message_ids"), _message.read_at.is_(None))
    .values(read_at=NOW)
    .returning(_message.message_id, _message.to_member_id)
)
_UNREAD = (
    _message.run_id == _box.run_id,
    _message.to_member_id == _box.member_id,
    _message.read_at.is_(None),
)
_CLOSE_EMPTY = Statement(delete(mailboxes).where(_OF_RUN, _OF_MEMBERS, ~exists().where(*_UNREAD)))
_reset = update(mailboxes).where(_OF_RUN).values(failed_wakes=0, due_at=_if_running(NOW))
_RESET = Statement(_reset.where(_OF_MEMBERS))
_POSTPONE = Statement(
    update(mailboxes)
    .where(_OF_RUN, _box.member_id == param("member_id"))
    .values(failed_wakes=param("failed_wakes", Integer), due_at=_if_running(param("due_at", Time)))
)

# What a Run's change of status means for all of its mailboxes.
RELEASE = Statement(_reset)
HOLD = Statement(update(mailboxes).where(_OF_RUN).values(due_at=null()))
CLOSE = Statement(delete(mailboxes).where(_OF_RUN))
# Keeps members out of other claims' way during their wakes. However a wake ends, it makes its member due again.
TAKE = update(mailboxes).where(_OF_RUN, _OF_MEMBERS).values(due_at=null())


def named(run_id: Expression, message_ids: Expression, *columns: Expression) -> Selection:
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
    return select(found).join_from(ids, found, true())


class Notice(NamedTuple):
    """A message from the system. `facts` becomes its metadata."""

    to_member_id: str
    text: str
    facts: dict[str, Any]


async def deliver(write: Write, run_id: str, mail: list[dict[str, Any]], resets: bool = True) -> list[Row]:
    """New mail renews the recipient's wake budget, unless `resets` is off."""
    for message in mail:
        write.emit(
            "MESSAGE_SENT",
            run_id,
            messageId=message["message_id"],
            sender=message["sender"],
            fromMemberId=message.get("from_member_id"),
            toMemberId=message["to_member_id"],
        )
    return (
        await write.all(_DELIVER, run_id=run_id, resets=resets, **arrays("mail", _new, mail)) if mail else []
    )


async def notify(write: Write, run_id: str, notices: list[Notice], *, of_failure: bool = False) -> None:
    """A notice of failure leaves the wake budget alone, or two failing members could wake each other for ever."""
    mail = [
        {
            "message_id": f"system-{uuid4()}",
            "sender": "SYSTEM",
            "to_member_id": notice.to_member_id,
            "text": notice.text,
            "metadata": json_text.dumps(notice.facts),
        }
        for notice in notices
    ]
    await deliver(write, run_id, mail, resets=not of_failure)


async def mark_read(write: Write, run_id: str, message_ids: list[str]) -> None:
    read = dict(map(tuple, await write.all(_MARK_READ, run_id=run_id, message_ids=message_ids)))
    if read:
        write.emit(
            "MESSAGES_READ", run_id, messageIds=[key for key in dict.fromkeys(message_ids) if key in read]
        )
        await write.all(_CLOSE_EMPTY, run_id=run_id, member_ids=list(set(read.values())))


async def reset(write: Write, run_id: str, member_ids: list[str]) -> None:
    await write.all(_RESET, run_id=run_id, member_ids=member_ids)


async def back_off(write: Write, run_id: str, member_id: str, session_id: str, failed_wakes: int) -> None:
    """After the member's wake number `failed_wakes` has failed or was cancelled."""
    exhausted = failed_wakes > len(BACK_OFF)
    due_at = None if exhausted else write.now + BACK_OFF[failed_wakes - 1]
    if exhausted:
        write.emit("WAKES_EXHAUSTED", run_id, session_id, memberId=member_id)
    await write.all(_POSTPONE, run_id=run_id, member_id=member_id, failed_wakes=failed_wakes, due_at=due_at)
    if exhausted and member_id != members.COORDINATOR:
        text = f"Member {member_id} failed {failed_wakes} wakes in a row. Message or respawn it to try again."
        notice = Notice(members.COORDINATOR, text, {"notice": "WAKES_EXHAUSTED", "memberId": member_id})
        await notify(write, run_id, [notice], of_failure=True)
