"""Mail for members who have unfinished work and nothing that would wake them, so that no Run stalls."""

from collections.abc import Iterable

from sqlalchemy import select

from .. import tables
from ..engine.lookups import lookup
from ..engine.statements import sql
from ..engine.writes import Write
from ..enums import NoticeKind
from ..ownership import active_turns, members
from ..plans import any_row
from ..rows import Row
from ..tables import SelectQuery
from . import boards, mailboxes
from .mailboxes import Notice

TEXTS = {
    NoticeKind.RUN_RESUMED: "The Run was resumed, and you have unfinished work.",
    NoticeKind.TURN_FAILED: "Your last Turn failed, and you have unfinished work.",
    NoticeKind.WORKER_RESPAWNED: "You took over from another Session, and you have unfinished work.",
    NoticeKind.WORK_REMAINS: "Your unread notices are no longer needed, but you have other unfinished work.",
}

_mailbox = tables.mailboxes.c


class _Unreminded(Row):
    member_id: str
    # Null if the member has no active Turn.
    interrupted: bool | None


@lookup(_Unreminded)
def _unreminded(run_id: str, member_id: str) -> SelectQuery:
    """The member, if it has unfinished work and no unread mail."""
    mail = select(tables.mailboxes).where(_mailbox.run_id == run_id, _mailbox.member_id == member_id)
    session_id = members.session_id_of(run_id, member_id)
    interrupted = active_turns.current(
        session_id, tables.turns.c.interrupted & (tables.turns.c.run_id == run_id)
    )
    return select(
        sql(member_id).label("member_id"), interrupted.scalar_subquery().label("interrupted")
    ).where(
        ~any_row(mail.correlate_except(tables.mailboxes)),
        boards.has_unfinished_work(run_id, member_id),
    )


async def send(write: Write, run_id: str, kind: NoticeKind, member_ids: Iterable[str]) -> list[str]:
    """Remind those of these members who need it. Returns which."""
    found = await write.all(*(_unreminded(run_id, member_id) for member_id in sorted(member_ids)))
    if kind == NoticeKind.RUN_RESUMED:
        # A wake that the pause interrupted and that still runs is followed by its reminder when it ends.
        found = [member for member in found if not member["interrupted"]]
    elif kind == NoticeKind.WORK_REMAINS:
        found = [member for member in found if member["interrupted"] is None]
    mailboxes.notify(write, run_id, [Notice(member["member_id"], kind, TEXTS[kind]) for member in found])
    return [member["member_id"] for member in found]
