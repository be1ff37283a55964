"""What is open on a Run's board of tasks and approvals, as conditions for the statements that judge a Run."""

from sqlalchemy import and_, func, or_, select

from .. import indexes
from ..engine.statements import TextValue, sql
from ..enums import OPEN_STATUSES, ApprovalPolicy, ApprovalStatus
from ..ownership import members
from ..plans import any_row, unindexed
from ..tables import Expression, SelectQuery, approvals, runs, tasks

_task, _approval = tasks.c, approvals.c

OPEN = _task.status.in_(OPEN_STATUSES)

_blocker = tasks.alias("blocker")
_named = func.unnest(_task.blocked_by).table_valued("task_id").render_derived("named")
_is_open = select(_blocker.c.status.in_(OPEN_STATUSES)).correlate_except(_blocker)
_is_open = _is_open.where(_blocker.c.run_id == _task.run_id, _blocker.c.task_id == _named.c.task_id)
OPEN_BLOCKERS = (
    select(func.array_agg(_named.c.task_id))
    .where(_is_open.scalar_subquery())
    .correlate(tasks)
    .scalar_subquery()
)


def has_task(run_id: TextValue, *where: Expression) -> Expression:
    return any_row(select(tasks).where(_task.run_id == run_id, *where).correlate_except(tasks))


def pending_approvals(run_id: TextValue) -> SelectQuery:
    return indexes.APPROVALS_BY_STATUS.select(key=(run_id, ApprovalStatus.PENDING))


def has_pending_approval(run_id: TextValue) -> Expression:
    return any_row(pending_approvals(run_id))


def is_pending(run_id: TextValue, approval_id: TextValue) -> Expression:
    this = select(approvals).where(_approval.run_id == run_id, _approval.approval_id == approval_id)
    return any_row(
        this.where(unindexed(_approval.status == ApprovalStatus.PENDING)).correlate_except(approvals)
    )


def has_unfinished_work(run_id: TextValue, member_id: TextValue) -> Expression:
    """An open, unblocked task that the member owns or, for the coordinator, an approval that it must decide."""
    policy = (
        select(runs.c.approval_policy).where(runs.c.run_id == run_id).correlate_except(runs).scalar_subquery()
    )
    return or_(
        any_row(indexes.TASKS_BY_OWNER.select(key=(run_id, member_id)).where(OPEN, OPEN_BLOCKERS.is_(None))),
        and_(
            sql(member_id) == members.COORDINATOR,
            policy == ApprovalPolicy.COORDINATOR,
            has_pending_approval(run_id),
        ),
    )
