"""Messages from the user and between members."""

from dataclasses import replace

from sqlalchemy import select

from .. import indexes, json_text, records
from ..access import authority
from ..engine import locks, retries
from ..engine.listings import AnyOf, Listing, equal
from ..engine.lookups import by, list_lookup
from ..engine.writes import Write
from ..enums import MessageSender, RunStatus
from ..errors import not_found
from ..json_text import JsonObject
from ..ownership import members, runs
from ..rows import MessageRow, Row, RunRow
from ..tables import Expression, SelectQuery, messages
from ..work import mailboxes
from ..work.mailboxes import Mail
from . import lifecycle

_message = messages.c

BY_ID = by(
    MessageRow,
    records.in_visible_run(messages, records.MESSAGE),
    _message.run_id,
    _message.message_id,
    home="conversation_id",
)
_BY_SENDER = indexes.MESSAGES_BY_SENDER, indexes.MESSAGES_BY_PAIR
OF_RUN = Listing(
    "Run.messages",
    select(*records.MESSAGE),
    (_message.position,),
    (indexes.MESSAGES_IN_ORDER, indexes.MESSAGES_BY_RECIPIENT, *_BY_SENDER),
    _message.run_id,
    filters=equal(_message.to_member_id, _message.from_member_id),
    any_of=AnyOf("is_unread", indexes.IS_UNREAD, (False, True)),
)
UNREAD_OF_RUN = replace(
    OF_RUN,
    indexes=(indexes.UNREAD_MESSAGES_IN_ORDER, indexes.UNREAD_MESSAGES_BY_RECIPIENT, *_BY_SENDER),
    any_of=AnyOf("is_unread", indexes.IS_UNREAD, (True,)),
)


class _RunToSendIn(members.WithRoster, retries.Twin):
    pass


class _Named(Row):
    message_id: str
    to_member_id: str
    is_read: bool


@locks.on_run(_RunToSendIn)
def _lock_to_send(run_id: str, message_id: str) -> list[Expression]:
    return [retries.stored_hash(messages, run_id, message_id), members.roster(run_id)]


@list_lookup(_Named)
def _named(run_id: str, message_ids: list[str]) -> SelectQuery:
    is_read = _message.read_at.is_not(None).label("is_read")
    return mailboxes.named(run_id, message_ids, _message.message_id, _message.to_member_id, is_read)


async def send(
    write: Write,
    run_id: str,
    message_id: str,
    to_member_id: str,
    text: str,
    metadata: JsonObject | None = None,
    from_member_id: str | None = None,
) -> MessageRow:
    """With no `from_member_id` it is the user's, and resumes a paused Run."""
    sender = MessageSender.USER if from_member_id is None else MessageSender.MEMBER
    run = await write.lock(_lock_to_send(run_id, message_id))
    addresses = {"sender": sender, "from_member_id": from_member_id, "to_member_id": to_member_id}
    input_hash = json_text.fingerprint(addresses | {"text": text, "metadata": metadata})
    if retries.is_replay(run["stored_hash"], input_hash, "messageId", message_id):
        return await write.one(BY_ID(run_id, message_id))
    if worker := await authority.of_worker(write, run_id):
        worker.require_member(from_member_id, "fromMemberId", "It may send mail only as that member.")
    runs.require_live(run)
    if sender == MessageSender.USER and run["status"] == RunStatus.STARTING:
        runs.require_running(run)
    members.require(run, from_member_id, "fromMemberId")
    members.require(run, to_member_id, "toMemberId")
    content = text, json_text.dumps(metadata), write.actor.name, input_hash
    mail = Mail(message_id, sender, from_member_id, to_member_id, *content)
    mailboxes.send(write, run_id, mail)
    if sender == MessageSender.USER:
        # A person is there, so the team gets a new budget, and its coordinator may be told of idleness again.
        write.conversation.wakes_in_a_row, write.conversation.idle_notice_id = 0, None
        if run["status"] == RunStatus.PAUSED and lifecycle.may_resume(write, run):
            await lifecycle.enter_running(write, run)
    return records.made(records.MESSAGE, mail._asdict() | {"run_id": run_id, "created_at": write.now})


async def acknowledge(write: Write, run_id: str, message_ids: list[str]) -> RunRow:
    run = await write.lock(locks.run(run_id))
    named = await write.all(_named(run_id, message_ids))
    if unknown := set(message_ids).difference(message["message_id"] for message in named):
        raise not_found("message in this Run named", min(unknown), "messageIds")
    if unread := {each["message_id"]: each["to_member_id"] for each in named if not each["is_read"]}:
        if worker := await authority.of_worker(write, run_id):
            for member_id in unread.values():
                worker.require_member(member_id, "messageIds", "It may acknowledge only that member's mail.")
        runs.require_live(run)
        await mailboxes.take_out(write, run_id, unread)
    return await write.one(runs.read(run_id))
