"""Mail for members who have unfinished work and nothing that would wake them, so that no Run stalls."""

from sqlalchemy import exists, literal, or_, select, union

from .. import tables
from ..engine.statements import Query, among, sql, statement
from ..engine.writes import Write
from ..enums import ApprovalPolicy
from ..ownership import members
from ..tables import approvals, runs
from . import mailboxes, pending_approvals, tasks
from .mailboxes import Notice

_task, _mailbox = tables.tasks.c, tables.mailboxes.c


@statement(tuple[str])
def _without_mail(run_id: str, member_ids: list[str] | None) -> Query:
    """The members with unfinished work and no unread mail: all, or only those among `member_ids`."""
    owners = select(_task.owner_member_id.label("member_id")).where(
        _task.run_id == run_id, _task.owner_member_id.is_not(None), tasks.OPEN, tasks.OPEN_BLOCKERS.is_(None)
    )
    decider = select(literal(members.COORDINATOR)).where(
        exists().where(runs.c.run_id == run_id, runs.c.approval_policy == ApprovalPolicy.COORDINATOR),
        exists().where(approvals.c.run_id == run_id, pending_approvals.PENDING),
    )
    member_id = union(owners, decider).subquery("busy").c.member_id
    has_mail = exists().where(_mailbox.run_id == run_id, _mailbox.member_id == member_id)
    wanted = or_(sql(member_ids).is_(None), among(member_id, member_ids))
    return select(member_id).where(wanted, ~has_mail).order_by(member_id)


async def after_resume(write: Write, run_id: str) -> None:
    await _remind(write, run_id, None, "RUN_RESUMED", "The Run was resumed, and you have unfinished work.")


async def after_failed_turn(write: Write, run_id: str, member_id: str) -> bool:
    """Returns whether the member was mailed."""
    text = "Your last Turn failed, and you have unfinished work."
    return await _remind(write, run_id, [member_id], "TURN_FAILED", text)


async def after_respawn(write: Write, run_id: str, member_ids: list[str]) -> None:
    text = "You took over from another Session, and you have unfinished work."
    await _remind(write, run_id, member_ids, "WORKER_RESPAWNED", text)


async def _remind(write: Write, run_id: str, member_ids: list[str] | None, kind: str, text: str) -> bool:
    found = await write.all(_without_mail(run_id, member_ids))
    mailboxes.notify(write, run_id, [Notice(member_id, text, {"notice": kind}) for (member_id,) in found])
    return bool(found)
