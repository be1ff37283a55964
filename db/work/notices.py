"""Withdrawing the notices that ask for something which is no longer wanted, so that they wake and block nobody.

A rule says which notices it has put in doubt. They are judged at the end of its write, when all else has changed.
"""

from collections.abc import Iterable

from sqlalchemy import Boolean, Text, and_, any_, case, cast, func, select, true
from sqlalchemy.dialects.postgresql import JSONB

from .. import indexes
from ..engine.lookups import list_lookup
from ..engine.writes import Write
from ..enums import MessageSender, NoticeKind
from ..json_text import JsonObject
from ..ownership import active_turns, members
from ..rows import Row
from ..tables import Expression, SelectQuery, messages, tasks, turns
from . import boards, mailboxes, reminders

_message = messages.c


class _Unwanted(Row):
    message_id: str
    to_member_id: str
    position: int


def _is_unwanted(idle_notice_id: str | None) -> Expression:
    """Of a message: it is an unread notice that asks for something in vain, and no running wake carries it."""
    run_id, member_id = _message.run_id, _message.to_member_id

    def fact(name: str) -> Expression:
        return func.jsonb_extract_path_text(cast(_message.metadata, JSONB), name, type_=Text).collate("C")

    kind, owned = fact("notice"), tasks.c.owner_member_id.is_not_distinct_from(member_id)
    is_wanted = case(
        # The system's messages from an import have other metadata, which need not even fit jsonb.
        (~func.starts_with(_message.metadata, '{"notice":', type_=Boolean), true()),
        (
            kind == NoticeKind.TASK_READY,
            boards.has_task(run_id, tasks.c.task_id == fact("taskId"), boards.OPEN, owned),
        ),
        (
            kind == NoticeKind.APPROVAL_REQUESTED,
            boards.is_pending(run_id, fact("approvalId")),
        ),
        (kind == NoticeKind.RUN_IDLE, _message.message_id.is_not_distinct_from(idle_notice_id)),
        (kind.in_(list(reminders.TEXTS)), boards.has_unfinished_work(run_id, member_id)),
        else_=true(),
    )
    carries = active_turns.current(
        members.session_id_of(run_id, member_id), _message.message_id == any_(turns.c.message_ids)
    )
    is_notice = and_(_message.sender == MessageSender.SYSTEM, _message.read_at.is_(None))
    return and_(is_notice, ~is_wanted, carries.scalar_subquery().is_not(True))


_COLUMNS = _message["message_id", "to_member_id", "position"]


@list_lookup(_Unwanted)
def _unwanted_like(run_id: str, member_id: str, metadata: str, idle_notice_id: str | None) -> SelectQuery:
    alike = indexes.UNREAD_NOTICES.select(*_COLUMNS, key=(run_id, member_id, func.hashtext(metadata)))
    return alike.where(_is_unwanted(idle_notice_id))


@list_lookup(_Unwanted)
def _unwanted_among(run_id: str, message_ids: list[str], idle_notice_id: str | None) -> SelectQuery:
    found = mailboxes.named(
        run_id, message_ids, *_COLUMNS, _is_unwanted(idle_notice_id).label("unwanted")
    ).lateral()
    return select(found).where(found.c.unwanted)


def doubt(write: Write, member_id: str, kind: NoticeKind, facts: JsonObject | None = None) -> None:
    """Have this notice judged. If it was about some of the member's work, the member's reminders are judged too."""
    doubtful = write.conversation.doubtful_notices
    doubtful.add((member_id, mailboxes.notice_metadata(kind, facts)))
    if facts:
        doubtful.update((member_id, mailboxes.notice_metadata(reminder)) for reminder in reminders.TEXTS)


async def withdraw_doubtful(write: Write, run_id: str) -> list[str]:
    """Returns the ids of the notices that were withdrawn."""
    state = write.conversation
    doubtful, state.doubtful_notices = state.doubtful_notices, set()
    unwanted = await write.all(
        *(_unwanted_like(run_id, *each, _wanted_idle_notice(write)) for each in doubtful)
    )
    await reminders.send(write, run_id, NoticeKind.WORK_REMAINS, await _withdraw(write, run_id, unwanted))
    return [notice["message_id"] for notice in unwanted]


async def withdraw_carried(write: Write, run_id: str, carried: Iterable[list[str]]) -> list[str]:
    """For the mail of wakes that have ended without reading it. Returns the members left with no mail."""
    calls = (_unwanted_among(run_id, message_ids, _wanted_idle_notice(write)) for message_ids in carried)
    return await _withdraw(write, run_id, await write.all(*calls))


def _wanted_idle_notice(write: Write) -> str | None:
    return write.conversation.idle_notice_id if write.conversation.idle else None


async def _withdraw(write: Write, run_id: str, unwanted: list[_Unwanted]) -> list[str]:
    in_order = sorted(unwanted, key=lambda notice: notice["position"])
    return await mailboxes.take_out(
        write, run_id, {each["message_id"]: each["to_member_id"] for each in in_order}
    )
