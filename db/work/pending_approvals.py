"""Ending pending approval requests without a decision, as the end of their task or their Run does."""

from sqlalchemy import or_, update

from .. import records
from ..engine.statements import Query, sql, statement
from ..engine.writes import Write
from ..enums import ApprovalStatus, EventKind
from ..rows import ApprovalRow
from ..tables import approvals

_approval = approvals.c
PENDING = _approval.status == ApprovalStatus.PENDING


@statement(ApprovalRow)
def _withdraw(
    run_id: str, status: ApprovalStatus, approval_id: str | None, task_id: str | None, member_id: str | None
) -> Query:
    only = {_approval.approval_id: approval_id, _approval.task_id: task_id, _approval.member_id: member_id}
    matching = (or_(sql(value).is_(None), column == value) for column, value in only.items())
    pending = update(approvals).where(_approval.run_id == run_id, PENDING, *matching)
    return pending.values(status=status).returning(*records.APPROVAL)


def announce(write: Write, approval: ApprovalRow) -> None:
    ids = {
        "approvalId": approval["approval_id"],
        "memberId": approval["member_id"],
        "taskId": approval["task_id"],
    }
    write.emit(EventKind.APPROVAL_CHANGED, approval["run_id"], details=ids | {"status": approval["status"]})


async def withdraw(
    write: Write,
    run_id: str,
    status: ApprovalStatus = ApprovalStatus.CANCELLED,
    *,
    approval_id: str | None = None,
    task_id: str | None = None,
    member_id: str | None = None,
) -> list[ApprovalRow]:
    """All the Run's pending requests, or only those with the given ids."""
    withdrawn = await write.all(_withdraw(run_id, status, approval_id, task_id, member_id))
    for approval in withdrawn:
        announce(write, approval)
    return withdrawn
