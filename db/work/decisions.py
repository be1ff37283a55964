"""Requesting, deciding and cancelling an approval."""

from typing import Any

from sqlalchemy import insert, select, update

from .. import json_text, records, tables
from ..engine import locks, retries
from ..engine.retries import INPUT_HASH
from ..engine.statements import NOW, RUN_ID, Row, Statement, param
from ..engine.writes import SYSTEM, Write
from ..errors import Code, Refusal, invalid, not_found
from ..ownership import members
from . import approvals, mailboxes, tasks
from .mailboxes import Notice

_a = tables.approvals.c
_THIS = (_a.run_id == RUN_ID, _a.approval_id == param("approval_id"))
_LOCK = locks.run_with(retries.stored_hash(tables.approvals), members.ROSTER, *locks.HOLDER)
_READ = Statement(
    select(*records.APPROVAL, _a.content.label("plan"), _a.feedback.label("whole_feedback")).where(*_THIS)
)
_INSERT = Statement(
    insert(tables.approvals)
    .values(
        status="PENDING",
        created_at=NOW,
        input_hash=INPUT_HASH,
        **{
            name: param(name)
            for name in ("run_id", "approval_id", "member_id", "task_id", "title", "content")
        },
    )
    .returning(*records.APPROVAL)
)
_DECIDE = Statement(
    update(tables.approvals)
    .where(*_THIS)
    .values(
        status=param("status"), feedback=param("feedback"), decided_by=param("decided_by"), decided_at=NOW
    )
    .returning(*records.APPROVAL)
)
_STATUS_AFTER = {"APPROVE": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED"}


async def request(
    write: Write, run_id: str, approval_id: str, as_turn: dict[str, str] | None = None, **fields: Any
) -> Row:
    fields = {"task_id": None} | fields
    member_id, task_id = fields["member_id"], fields["task_id"]
    run = await locks.run(write, run_id, _LOCK, as_turn, approval_id=approval_id)
    input_hash = json_text.fingerprint(**fields)
    if retries.is_replay(run["stored_hash"], input_hash, "approvalId", approval_id):
        return await _read(write, run_id, approval_id)
    locks.require_holder(run, as_turn)
    locks.require_live(run)
    members.require(run, member_id, "memberId")
    if task_id is not None:
        task = await tasks.read(write, run_id, task_id)
        tasks.require_open(task)
        tasks.require_unblocked(task)
        await approvals.withdraw(write, run_id, "SUPERSEDED", task_id=task_id, member_id=member_id)
    approval = await write.one(
        _INSERT, run_id=run_id, approval_id=approval_id, input_hash=input_hash, **fields
    )
    approvals.announce(write, approval)
    if run["approval_policy"] == "AUTOMATIC":
        return await _settle(write, approval, fields["content"], "APPROVED", None, SYSTEM.name)
    if run["approval_policy"] == "COORDINATOR":
        text = f"Member {member_id} asks for approval {approval_id}: {fields['title']}"
        notice = Notice(
            members.COORDINATOR, text, {"notice": "APPROVAL_REQUESTED", "approvalId": approval_id}
        )
        await mailboxes.notify(write, run_id, [notice])
    return approval


async def decide(
    write: Write, run_id: str, approval_id: str, decision: str, feedback: str | None = None
) -> Row:
    status = _STATUS_AFTER[decision]
    if status == "CHANGES_REQUESTED" and not (feedback or "").strip():
        raise invalid("feedback", "is needed to request changes")
    run = await locks.run(write, run_id)
    approval = await _read(write, run_id, approval_id)
    policy = run["approval_policy"]
    if write.actor.role not in ("admin", policy.lower()):
        raise Refusal(
            Code.FORBIDDEN,
            f"This Run's approval policy is {policy}, so a {write.actor.role} token cannot decide.",
        )
    if (approval["status"], approval["whole_feedback"], approval["decided_by"]) == (
        status,
        feedback,
        write.actor.name,
    ):
        return approval
    _require_pending(run, approval)
    locks.require_running(run)
    return await _settle(write, approval, approval["plan"], status, feedback, write.actor.name)


async def cancel(write: Write, run_id: str, approval_id: str) -> Row:
    run = await locks.run(write, run_id)
    approval = await _read(write, run_id, approval_id)
    if approval["status"] == "CANCELLED":
        return approval
    _require_pending(run, approval)
    (cancelled,) = await approvals.withdraw(write, run_id, approval_id=approval_id)
    return cancelled


async def _read(write: Write, run_id: str, approval_id: str) -> Row:
    approval = await write.one(_READ, run_id=run_id, approval_id=approval_id)
    if approval is None:
        raise not_found("approval in this Run named", approval_id, "approvalId")
    return approval


def _require_pending(run: Row, approval: Row) -> None:
    locks.require_live(run)
    if approval["status"] != "PENDING":
        raise Refusal(
            Code.APPROVAL_NOT_PENDING,
            f"Approval {approval['approval_id']!r} is already {approval['status']}. Read the Run's approvals again.",
            status=approval["status"],
        )


async def _settle(
    write: Write, pending: Row, plan: str, status: str, feedback: str | None, decided_by: str
) -> Row:
    run_id, approval_id = pending["run_id"], pending["approval_id"]
    approval = await write.one(
        _DECIDE,
        run_id=run_id,
        approval_id=approval_id,
        status=status,
        feedback=feedback,
        decided_by=decided_by,
    )
    approvals.announce(write, approval)
    verdict = "was approved" if status == "APPROVED" else "needs changes"
    text = f"Approval {approval_id} {verdict}" + (f": {feedback}" if feedback else ".")
    facts = {"notice": "APPROVAL_DECIDED", "approvalId": approval_id, "status": status}
    await mailboxes.notify(write, run_id, [Notice(approval["member_id"], text, facts)])
    if status == "APPROVED" and approval["task_id"] is not None:
        task = await tasks.read(write, run_id, approval["task_id"])
        await tasks.change(write, task, {"status": "COMPLETED", "output": plan})
    return approval
