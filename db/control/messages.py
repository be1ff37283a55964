"""Messages from the user and between members."""

from dataclasses import replace

from sqlalchemy import func, select

from .. import json_text, records
from ..access import authority
from ..engine import locks, retries
from ..engine.listings import Listing
from ..engine.lookups import by
from ..engine.writes import Write
from ..enums import MessageSender, RunStatus
from ..errors import not_found
from ..json_text import JsonObject
from ..ownership import members, runs
from ..rows import MessageRow, RunRow
from ..tables import Expression, messages
from ..work import mailboxes
from ..work.mailboxes import Mail
from . import lifecycle

_message = messages.c

BY_ID = by(
    MessageRow, records.in_visible_run(messages, records.MESSAGE), _message.run_id, _message.message_id
)
OF_RUN = Listing(
    "Run.messages",
    select(*records.MESSAGE),
    (_message.position,),
    _message.run_id,
    filters=(_message.to_member_id,),
    unfiltered=(_message.position > 0,),
)
UNREAD_OF_RUN = replace(OF_RUN, query=OF_RUN.query.where(_message.read_at.is_(None)), unfiltered=())


class _RunToSendIn(members.WithRoster, retries.Twin):
    pass


class _RunToReadIn(locks.LockedRun):
    known: list[str]


@locks.on_run(_RunToSendIn)
def _lock_to_send(run_id: str, message_id: str) -> list[Expression]:
    return [retries.stored_hash(messages, run_id, message_id), members.roster(run_id)]


@locks.on_run(_RunToReadIn)
def _lock_to_read(run_id: str, message_ids: list[str]) -> list[Expression]:
    return [
        func.array(mailboxes.named(run_id, message_ids, _message.message_id).scalar_subquery()).label("known")
    ]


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
    await authority.check(write, run_id)
    runs.require_live(run)
    if sender == MessageSender.USER and run["status"] == RunStatus.STARTING:
        runs.require_running(run)
    members.require(run, from_member_id, "fromMemberId")
    members.require(run, to_member_id, "toMemberId")
    mail = Mail(message_id, sender, from_member_id, to_member_id, text, json_text.dumps(metadata), input_hash)
    mailboxes.deliver(write, run_id, [mail])
    if sender == MessageSender.USER and run["status"] == RunStatus.PAUSED:
        await lifecycle.enter_running(write, run)
    return records.made(records.MESSAGE, mail._asdict() | {"run_id": run_id, "created_at": write.now})


async def acknowledge(write: Write, run_id: str, message_ids: list[str]) -> RunRow:
    run = await write.lock(_lock_to_read(run_id, message_ids))
    if unknown := set(message_ids).difference(run["known"]):
        raise not_found("message in this Run named", min(unknown), "messageIds")
    await mailboxes.mark_read(write, run_id, message_ids)
    # Checked afterwards, so that a retry which has nothing left to mark succeeds on an ended Run.
    if write.changed:
        runs.require_live(run)
    return await write.one(runs.read(run_id))
