"""Mail for members who have unfinished work and nothing that would wake them, so that no Run stalls."""

from sqlalchemy import exists, literal, or_, select, union

from .. import tables
from ..engine.statements import RUN_ID, Statement, among, param
from ..engine.writes import Write
from ..ownership import members
from ..tables import Texts, approvals, runs
from . import mailboxes, tasks
from .mailboxes import Notice

_task, _box = tables.tasks.c, tables.mailboxes.c
_busy = union(
    select(_task.owner_member_id.label("member_id")).where(
        _task.run_id == RUN_ID, _task.owner_member_id.is_not(None), tasks.OPEN, tasks.OPEN_BLOCKERS.is_(None)
    ),
    select(literal(members.COORDINATOR)).where(
        exists().where(runs.c.run_id == RUN_ID, runs.c.approval_policy == "COORDINATOR"),
        exists().where(approvals.c.run_id == RUN_ID, approvals.c.status == "PENDING"),
    ),
).subquery("busy")
_STALLED = Statement(
    select(_busy.c.member_id)
    .where(
        or_(param("member_ids", Texts).is_(None), among(_busy.c.member_id, "member_ids")),
        ~exists().where(_box.run_id == RUN_ID, _box.member_id == _busy.c.member_id),
    )
    .order_by(_busy.c.member_id)
)


async def after_resume(write: Write, run_id: str) -> None:
    await _remind(write, run_id, None, "RUN_RESUMED", "The Run was resumed, and you have unfinished work.")


async def after_failed_turn(write: Write, run_id: str, member_id: str) -> bool:
    """Returns whether the member was mailed."""
    return await _remind(
        write, run_id, [member_id], "TURN_FAILED", "Your last Turn failed, and you have unfinished work."
    )


async def after_respawn(write: Write, run_id: str, member_ids: list[str]) -> None:
    text = "You took over from another Session, and you have unfinished work."
    await _remind(write, run_id, member_ids, "WORKER_RESPAWNED", text)


async def _remind(write: Write, run_id: str, member_ids: list[str] | None, kind: str, text: str) -> bool:
    stalled = await write.all(_STALLED, run_id=run_id, member_ids=member_ids)
    await mailboxes.notify(
        write, run_id, [Notice(row["member_id"], text, {"notice": kind}) for row in stalled]
    )
    return bool(stalled)
