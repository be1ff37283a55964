"""What is open on a Run's board of tasks and approvals, as conditions for the statements that judge a Run."""

from sqlalchemy import and_, any_, func, or_, select, true

from ..engine.statements import TextValue, sql
from ..enums import OPEN_STATUSES, ApprovalPolicy, ApprovalStatus
from ..ownership import members
from ..tables import Expression, SelectQuery, approvals, runs, tasks

_task, _approval = tasks.c, approvals.c

OPEN = _task.status.in_(OPEN_STATUSES)
PENDING = _approval.status == ApprovalStatus.PENDING

_blocker = tasks.alias("blocker")
OPEN_BLOCKERS = (
    select(func.array_agg(_blocker.c.task_id))
    .where(_blocker.c.run_id == _task.run_id, _blocker.c.task_id == any_(_task.blocked_by))
    .where(_blocker.c.status.in_(OPEN_STATUSES))
    .correlate(tasks)
    .scalar_subquery()
)


def any_row(query: SelectQuery) -> Expression:
    """As EXISTS, but always a probe. The planner may turn EXISTS into a join that reads a whole table."""
    return query.with_only_columns(true(), maintain_column_froms=True).limit(1).scalar_subquery().is_not(None)


def has_task(run_id: TextValue, *where: Expression) -> Expression:
    return any_row(select(tasks).where(_task.run_id == run_id, *where).correlate_except(tasks))


def has_pending_approval(run_id: TextValue, *where: Expression) -> Expression:
    return any_row(
        select(approvals).where(_approval.run_id == run_id, PENDING, *where).correlate_except(approvals)
    )


def has_unfinished_work(run_id: TextValue, member_id: TextValue) -> Expression:
    """An open, unblocked task that the member owns or, for the coordinator, an approval that it must decide."""
    policy = (
        select(runs.c.approval_policy).where(runs.c.run_id == run_id).correlate_except(runs).scalar_subquery()
    )
    return or_(
        has_task(run_id, _task.owner_member_id == member_id, OPEN, OPEN_BLOCKERS.is_(None)),
        and_(
            sql(member_id) == members.COORDINATOR,
            policy == ApprovalPolicy.COORDINATOR,
            has_pending_approval(run_id),
        ),
    )
