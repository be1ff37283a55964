"""A Run's roster: the coordinator and the workers, each with its current Session."""

from collections import Counter
from typing import Any

from sqlalchemy import Text, and_, case, exists, func, select

from .. import records
from ..engine.lookups import ListLookup, Lookup
from ..engine.statements import RUN_ID, Expression, Row
from ..errors import Code, Refusal, not_found
from ..tables import mappings, messages, sessions, turns

COORDINATOR = "coordinator"
MAX_MEMBERS = 256

_m = mappings.c
CURRENT = and_(_m.member_id.is_not(None), ~_m.replaced)
# The Run's member ids, for a locking statement.
ROSTER = (
    select(func.array_agg(_m.member_id)).where(_m.run_id == RUN_ID, CURRENT).scalar_subquery().label("roster")
)


# A member's row is also its Session's record.
OF_RUN = ListLookup(
    lambda key: (
        select(*records.SESSION, _m.member_id, _m.run_id.label("member_run_id"))
        .join_from(mappings, sessions, sessions.c.session_id == _m.session_id)
        .where(_m.run_id == key.run_id, CURRENT)
        .order_by(_m.position)
    ),
    run_id=Text,
)


def _status(key: Any) -> Expression:
    t = turns.c
    own = and_(t.session_id == key.session_id, t.run_id == key.run_id)
    last = (
        select(t.status)
        .where(own, t.started_at.is_not(None))
        .order_by(t.started_at.desc(), t.position.desc())
    )
    return case(
        (exists().where(own, t.status == "RUNNING").correlate_except(turns), "WORKING"),
        (last.limit(1).correlate_except(turns).scalar_subquery() == "FAILED", "FAILED"),
        else_="IDLE",
    )


STATUS = Lookup(lambda key: select(_status(key).label("value")), run_id=Text, session_id=Text)
UNREAD = Lookup(
    lambda key: select(func.count().label("value")).where(
        messages.c.run_id == key.run_id,
        messages.c.to_member_id == key.member_id,
        messages.c.read_at.is_(None),
    ),
    run_id=Text,
    member_id=Text,
)


def require(run: Row, member_id: str | None, field: str) -> None:
    """`run` was locked with the `ROSTER` column."""
    if member_id is not None and member_id not in run["roster"]:
        raise not_found("member of this Run named", member_id, field)


def require_room(count: int) -> None:
    if count > MAX_MEMBERS:
        raise Refusal(
            Code.LIMIT_EXCEEDED,
            f"A Run holds at most {MAX_MEMBERS} members, the coordinator included. Respawn or reuse one.",
            field="workers",
        )


def taken(roster: list[str], joining: list[str]) -> Refusal:
    member_id = Counter([*roster, *joining]).most_common(1)[0][0]
    return Refusal(
        Code.MEMBER_TAKEN,
        f"Member {member_id!r} already has a Session in this Run. Choose another memberId, or respawn a worker "
        "by naming its current Session in replacesSessionId.",
        memberId=member_id,
    )
