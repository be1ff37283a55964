"""Messages from the user and between members."""

from dataclasses import replace
from typing import Any

from sqlalchemy import ARRAY, Text, func, select

from .. import json_text, records
from ..engine import locks, retries
from ..engine.listings import Listing
from ..engine.lookups import by
from ..engine.statements import RUN_ID, Row, Statement, param
from ..engine.writes import Write
from ..errors import not_found
from ..ownership import members, runs
from ..tables import messages
from ..work import mailboxes
from . import lifecycle

_m = messages.c

BY_ID = by(records.in_visible_run(messages, records.MESSAGE), _m.run_id, _m.message_id)
OF_RUN = Listing(
    "Run.messages",
    select(*records.MESSAGE),
    (_m.position,),
    _m.run_id,
    filters=(_m.to_member_id,),
    unfiltered=(_m.position > 0,),
)
UNREAD_OF_RUN = replace(OF_RUN, query=OF_RUN.query.where(_m.read_at.is_(None)), unfiltered=())

_LOCK_TO_SEND = locks.run_with(retries.stored_hash(messages), members.ROSTER, *locks.HOLDER)
_known = mailboxes.named(RUN_ID, param("message_ids", ARRAY(Text)), _m.message_id)
_LOCK_TO_READ = locks.run_with(func.array(_known.scalar_subquery()).label("known"))
_READ = Statement(select(*records.MESSAGE).where(_m.run_id == RUN_ID, _m.message_id == param("message_id")))


async def _send(
    write: Write, run_id: str, message_id: str, as_turn: dict[str, str] | None = None, **fields: Any
) -> tuple[Row, Row]:
    """Returns the Run as it was, and the message."""
    run = await locks.run(write, run_id, _LOCK_TO_SEND, as_turn, message_id=message_id)
    input_hash = json_text.fingerprint(**fields)
    if retries.is_replay(run["stored_hash"], input_hash, "messageId", message_id):
        return run, await write.one(_READ, run_id=run_id, message_id=message_id)
    locks.require_holder(run, as_turn)
    locks.require_live(run)
    if fields["sender"] == "USER" and run["status"] == "STARTING":
        locks.require_running(run)
    members.require(run, fields.get("from_member_id"), "fromMemberId")
    members.require(run, fields["to_member_id"], "toMemberId")
    stored = {
        "message_id": message_id,
        "input_hash": input_hash,
        "metadata": json_text.dumps(fields.get("metadata")),
    }
    (message,) = await mailboxes.deliver(write, run_id, [fields | stored])
    return run, message


async def send(write: Write, **input: Any) -> Row:
    _, message = await _send(write, sender="MEMBER", **input)
    return message


async def send_from_user(write: Write, **input: Any) -> Row:
    run, message = await _send(write, sender="USER", **input)
    if write.changed and run["status"] == "PAUSED":
        await lifecycle.enter_running(write, run)
    return message


async def acknowledge(write: Write, run_id: str, message_ids: list[str]) -> Row:
    run = await locks.run(write, run_id, _LOCK_TO_READ, message_ids=message_ids)
    if unknown := set(message_ids).difference(run["known"]):
        raise not_found("message in this Run named", min(unknown), "messageIds")
    await mailboxes.mark_read(write, run_id, message_ids)
    # Checked afterwards, so that a retry which has nothing left to mark succeeds on an ended Run.
    if write.changed:
        locks.require_live(run)
    return await write.one(runs.READ, run_id=run_id)
