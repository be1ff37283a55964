"""A pending approval request's end, also without a decision, as when its task or its Run ends."""

from operator import itemgetter

from sqlalchemy import Update, update

from .. import indexes, records
from ..engine.statements import Call, Query, statement
from ..engine.writes import Write
from ..enums import ApprovalStatus, EventKind, NoticeKind
from ..ownership import members
from ..plans import rows_of
from ..rows import ApprovalRow
from ..tables import Expression, SelectQuery, approvals
from . import boards, mailboxes, notices
from .mailboxes import Notice

_approval = approvals.c


def _ending(status: ApprovalStatus, *where: Expression) -> Update:
    return update(approvals).where(*where).values(status=status).returning(*records.APPROVAL)


def _pending_for(run_id: str, task_id: str) -> SelectQuery:
    return indexes.APPROVALS_BY_TASK.select(key=(task_id, run_id, ApprovalStatus.PENDING))


@statement(ApprovalRow)
def of_run(run_id: str) -> Query:
    return _ending(ApprovalStatus.CANCELLED, rows_of(boards.pending_approvals(run_id)))


@statement(ApprovalRow)
def of_task(run_id: str, task_id: str) -> Query:
    return _ending(ApprovalStatus.CANCELLED, rows_of(_pending_for(run_id, task_id)))


@statement(ApprovalRow)
def superseded(run_id: str, task_id: str, member_id: str) -> Query:
    earlier = _pending_for(run_id, task_id).where(_approval.member_id == member_id)
    return _ending(ApprovalStatus.SUPERSEDED, rows_of(earlier))


@statement(ApprovalRow)
def by_id(run_id: str, approval_id: str) -> Query:
    return _ending(ApprovalStatus.CANCELLED, _approval.run_id == run_id, _approval.approval_id == approval_id)


def announce(write: Write, approval: ApprovalRow) -> None:
    ids = {
        "approvalId": approval["approval_id"],
        "memberId": approval["member_id"],
        "taskId": approval["task_id"],
    }
    write.emit(EventKind.APPROVAL_CHANGED, approval["run_id"], details=ids | {"status": approval["status"]})
    if approval["status"] != ApprovalStatus.PENDING:
        notices.doubt(
            write, members.COORDINATOR, NoticeKind.APPROVAL_REQUESTED, {"approvalId": approval["approval_id"]}
        )


async def withdraw(write: Write, which: Call[ApprovalRow]) -> list[ApprovalRow]:
    """With a call of one of the statements above. A member who waits for a decision is told that none will come."""
    withdrawn = sorted(await write.all(which), key=itemgetter("position"))
    for approval in withdrawn:
        announce(write, approval)
        run_id, approval_id, member_id = approval["run_id"], approval["approval_id"], approval["member_id"]
        is_news = approval["status"] == ApprovalStatus.CANCELLED and member_id != write.member_id
        if is_news and run_id == write.conversation.live_run_id:
            text = f"Approval {approval_id} was cancelled, so no decision will come."
            notice = Notice(member_id, NoticeKind.APPROVAL_CANCELLED, text, {"approvalId": approval_id})
            mailboxes.notify(write, run_id, [notice])
    return withdrawn
