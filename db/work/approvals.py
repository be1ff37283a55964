"""Approvals: finding, requesting, deciding and cancelling them."""

from sqlalchemy import insert, select, update

from .. import indexes, json_text, records
from ..access import authority
from ..actors import SYSTEM
from ..engine import locks, retries
from ..engine.listings import AnyOf, Listing, equal
from ..engine.lookups import by
from ..engine.statements import Query, statement
from ..engine.writes import Write
from ..enums import ApprovalDecision, ApprovalPolicy, ApprovalStatus, NoticeKind, RunStatus, TaskStatus
from ..errors import Code, Refusal, invalid, not_found
from ..json_text import JsonObject
from ..ownership import members, runs
from ..rows import ApprovalRow, RunRow
from ..tables import Expression, approvals
from ..times import Time
from . import mailboxes, pending_approvals, tasks
from .mailboxes import Notice

_approval = approvals.c

BY_ID = by(
    ApprovalRow,
    records.in_visible_run(approvals, records.APPROVAL),
    _approval.run_id,
    _approval.approval_id,
    home="conversation_id",
)
OF_RUN = Listing(
    "Run.approvals",
    select(*records.APPROVAL),
    (_approval.position,),
    (indexes.APPROVALS_IN_ORDER, indexes.APPROVALS_BY_STATUS),
    _approval.run_id,
    filters=equal(_approval.status),
)
# Only a live Run has any, and a Run is ended before it is deleted, so none of these is hidden.
PENDING = Listing(
    "pendingApprovals",
    select(*records.APPROVAL),
    (_approval.created_at, _approval.position),
    (indexes.CONVERSATION_PENDING_APPROVALS, indexes.TENANT_PENDING_APPROVALS, indexes.PENDING_APPROVALS),
    filters=equal(_approval.tenant, _approval.conversation_id),
    any_of=AnyOf("policy", _approval.policy, tuple(ApprovalPolicy)),
)


class _RunToAskIn(members.WithRoster, retries.Twin):
    pass


class _WholeApproval(ApprovalRow):
    plan: str
    whole_feedback: str | None


@locks.on_run(_RunToAskIn)
def _lock(run_id: str, approval_id: str) -> list[Expression]:
    return [retries.stored_hash(approvals, run_id, approval_id), members.roster(run_id)]


_WHOLE = select(
    *records.APPROVAL, _approval.content.label("plan"), _approval.feedback.label("whole_feedback")
)
_WHOLE_BY_ID = by(_WholeApproval, _WHOLE, _approval.run_id, _approval.approval_id)


@statement(ApprovalRow)
def _insert(
    run_id: str,
    approval_id: str,
    member_id: str,
    task_id: str | None,
    title: str,
    content: str,
    metadata: str,
    input_hash: bytes,
    created_at: Time,
) -> Query:
    return (
        insert(approvals).values(locals() | {"status": ApprovalStatus.PENDING}).returning(*records.APPROVAL)
    )


@statement(ApprovalRow)
def _decide(
    run_id: str, approval_id: str, status: ApprovalStatus, feedback: str | None, by: str, now: Time
) -> Query:
    this = update(approvals).where(_approval.run_id == run_id, _approval.approval_id == approval_id)
    return this.values(status=status, feedback=feedback, decided_by=by, decided_at=now).returning(
        *records.APPROVAL
    )


async def request(
    write: Write,
    run_id: str,
    approval_id: str,
    member_id: str,
    title: str,
    content: str,
    task_id: str | None = None,
    metadata: JsonObject | None = None,
) -> ApprovalRow:
    run = await write.lock(_lock(run_id, approval_id))
    plan = {"title": title, "content": content, "metadata": metadata}
    input_hash = json_text.fingerprint({"member_id": member_id, "task_id": task_id} | plan)
    if retries.is_replay(run["stored_hash"], input_hash, "approvalId", approval_id):
        return await _read(write, run_id, approval_id)
    if worker := await authority.of_worker(write, run_id):
        worker.require_member(member_id, "memberId", "It may ask for approval only as that member.")
    runs.require_live(run)
    members.require(run, member_id, "memberId")
    if task_id is not None:
        task = await tasks.read(write, run_id, task_id)
        if worker:
            worker.require_member(task["owner_member_id"], "taskId", "It may name only a task that it owns.")
        tasks.require_open(task)
        tasks.require_unblocked(task)
        await pending_approvals.withdraw(write, pending_approvals.superseded(run_id, task_id, member_id))
    stored = title, content, json_text.dumps(metadata), input_hash
    approval = await write.one(_insert(run_id, approval_id, member_id, task_id, *stored, write.now))
    pending_approvals.announce(write, approval)
    if run["approval_policy"] == ApprovalPolicy.AUTOMATIC:
        return await _settle(write, approval, content, ApprovalStatus.APPROVED, None, SYSTEM.name)
    if run["approval_policy"] == ApprovalPolicy.COORDINATOR:
        text = f"Member {member_id} asks for approval {approval_id}: {title}"
        notice = Notice(members.COORDINATOR, NoticeKind.APPROVAL_REQUESTED, text, {"approvalId": approval_id})
        mailboxes.notify(write, run_id, [notice])
    return approval


async def decide(
    write: Write, run_id: str, approval_id: str, decision: ApprovalDecision, feedback: str | None = None
) -> ApprovalRow:
    status = (
        ApprovalStatus.APPROVED if decision == ApprovalDecision.APPROVE else ApprovalStatus.CHANGES_REQUESTED
    )
    if status == ApprovalStatus.CHANGES_REQUESTED and not (feedback or "").strip():
        raise invalid("feedback", "is needed to request changes")
    run = await write.lock(locks.run(run_id))
    approval = await _read(write, run_id, approval_id)
    policy, actor = run["approval_policy"], write.actor
    if not authority.may_decide(actor, policy):
        raise Refusal(
            Code.FORBIDDEN, f"This Run's approval policy is {policy}, so a {actor.role} token cannot decide."
        )
    if (approval["status"], approval["whole_feedback"], approval["decided_by"]) == (
        status,
        feedback,
        actor.name,
    ):
        return approval
    await authority.require_root(write, run_id)
    _require_pending(run, approval)
    if run["status"] != RunStatus.PAUSED:
        runs.require_running(run)
    return await _settle(write, approval, approval["plan"], status, feedback, actor.name)


async def cancel(write: Write, run_id: str, approval_id: str) -> ApprovalRow:
    run = await write.lock(locks.run(run_id))
    approval = await _read(write, run_id, approval_id)
    if approval["status"] == ApprovalStatus.CANCELLED:
        return approval
    if worker := await authority.of_worker(write, run_id):
        worker.require_member(
            approval["member_id"], "approvalId", "It may cancel only that member's requests."
        )
    _require_pending(run, approval)
    (cancelled,) = await pending_approvals.withdraw(write, pending_approvals.by_id(run_id, approval_id))
    return cancelled


async def _read(write: Write, run_id: str, approval_id: str) -> _WholeApproval:
    approval = await write.maybe(_WHOLE_BY_ID(run_id, approval_id))
    if approval is None:
        raise not_found("approval in this Run named", approval_id, "approvalId")
    return approval


def _require_pending(run: RunRow, approval: ApprovalRow) -> None:
    runs.require_live(run)
    if (status := approval["status"]) != ApprovalStatus.PENDING:
        message = f"Approval {approval['approval_id']!r} is already {status}. Read the Run's approvals again."
        raise Refusal(Code.APPROVAL_NOT_PENDING, message, status=status)


async def _settle(
    write: Write,
    pending: ApprovalRow,
    plan: str,
    status: ApprovalStatus,
    feedback: str | None,
    decided_by: str,
) -> ApprovalRow:
    run_id, approval_id = pending["run_id"], pending["approval_id"]
    approval = await write.one(_decide(run_id, approval_id, status, feedback, decided_by, write.now))
    pending_approvals.announce(write, approval)
    verdict = "was approved" if status == ApprovalStatus.APPROVED else "needs changes"
    text = f"Approval {approval_id} {verdict}" + (f": {feedback}" if feedback else ".")
    facts = {"approvalId": approval_id, "status": status}
    mailboxes.notify(write, run_id, [Notice(approval["member_id"], NoticeKind.APPROVAL_DECIDED, text, facts)])
    if status == ApprovalStatus.APPROVED and approval["task_id"] is not None:
        task = await tasks.read(write, run_id, approval["task_id"])
        await tasks.move(write, task, tasks.state_of(task)._replace(status=TaskStatus.COMPLETED, output=plan))
    return approval
