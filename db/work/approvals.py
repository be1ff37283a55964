"""Approval requests as records, and the ways a pending one lapses. `decisions` has the mutations."""

from sqlalchemy import and_, or_, select, update

from .. import records
from ..engine.listings import Listing
from ..engine.lookups import by
from ..engine.statements import RUN_ID, Row, Statement, param
from ..engine.writes import Write
from ..tables import approvals

_a = approvals.c

BY_ID = by(records.in_visible_run(approvals, records.APPROVAL), _a.run_id, _a.approval_id)
OF_RUN = Listing(
    "Run.approvals",
    select(*records.APPROVAL),
    (_a.position,),
    _a.run_id,
    filters=(_a.status,),
    unfiltered=(_a.position > 0,),
)

_FILTERS = ("approval_id", "task_id", "member_id")
_WITHDRAW = Statement(
    update(approvals)
    .where(
        _a.run_id == RUN_ID,
        _a.status == "PENDING",
        and_(*(or_(param(name).is_(None), _a[name] == param(name)) for name in _FILTERS)),
    )
    .values(status=param("status"))
    .returning(*records.APPROVAL)
)


def announce(write: Write, approval: Row) -> None:
    write.emit(
        "APPROVAL_CHANGED",
        approval["run_id"],
        approvalId=approval["approval_id"],
        memberId=approval["member_id"],
        taskId=approval["task_id"],
        status=approval["status"],
    )


async def withdraw(write: Write, run_id: str, status: str = "CANCELLED", **only: str) -> list[Row]:
    """End the Run's pending requests undecided: all, or `only` those with these values of `_FILTERS`."""
    withdrawn = await write.all(_WITHDRAW, run_id=run_id, status=status, **(dict.fromkeys(_FILTERS) | only))
    for approval in withdrawn:
        announce(write, approval)
    return withdrawn
