"""A Run's roster: the coordinator and the workers, each with its current Session."""

from collections import Counter
from collections.abc import Iterable

from sqlalchemy import and_, case, exists, func, select

from .. import records, visibility
from ..engine import locks
from ..engine.lookups import by, list_lookup, lookup
from ..engine.statements import Query, TextValue, statement
from ..enums import MemberStatus, TurnStatus
from ..errors import Code, Refusal, not_found
from ..rows import Row, SessionRow
from ..tables import Expression, SelectQuery, mappings, messages, sessions, turns

COORDINATOR = "coordinator"
MAX_MEMBERS = 256

_mapping, _turn, _message = mappings.c, turns.c, messages.c
CURRENT = and_(_mapping.member_id.is_not(None), ~_mapping.replaced)


class WithRoster(locks.LockedRun):
    roster: list[str]


def roster(run_id: str) -> Expression:
    member_ids = select(func.array_agg(_mapping.member_id)).where(_mapping.run_id == run_id, CURRENT)
    return member_ids.correlate_except(mappings).scalar_subquery().label("roster")


@locks.on_run(WithRoster)
def lock(run_id: str) -> list[Expression]:
    return [roster(run_id)]


@statement(tuple[list[str]])
def ids(run_id: str) -> Query:
    return select(roster(run_id))


def session_id_of(run_id: TextValue, member_id: TextValue) -> Expression:
    """The id of a member's current Session."""
    current = select(_mapping.session_id).where(
        _mapping.run_id == run_id, _mapping.member_id == member_id, CURRENT
    )
    return current.correlate_except(mappings).scalar_subquery()


# A member's row is also its Session's record.
_MEMBERS = (
    select(*records.SESSION, _mapping.member_id, _mapping.run_id.label("member_run_id"))
    .join_from(mappings, sessions, sessions.c.session_id == _mapping.session_id)
    .where(CURRENT)
)
BY_ID = by(
    Row,
    _MEMBERS.where(visibility.visible(_mapping.conversation_id, _mapping.run_id)),
    _mapping.run_id,
    _mapping.member_id,
    home="session_conversation_id",
)
MAPPING = by(Row, select(_mapping.member_id), _mapping.run_id, _mapping.session_id)


@list_lookup(Row)
def of_run(run_id: str) -> SelectQuery:
    return _MEMBERS.where(_mapping.run_id == run_id).order_by(_mapping.position)


@lookup(SessionRow)
def successor(run_id: str | None, session_id: str) -> SelectQuery:
    """The Session that replaced this one: the member's next, which may have been replaced in turn."""
    own, later = mappings.alias("own"), mappings.alias("later")
    next_replaced = (
        select(later.c.session_id)
        .where(later.c.run_id == own.c.run_id, later.c.member_id == own.c.member_id, later.c.replaced)
        .where(later.c.position > own.c.position)
        .order_by(later.c.position)
        .limit(1)
        .correlate(own)
    )
    successor_id = func.coalesce(
        next_replaced.scalar_subquery(), session_id_of(own.c.run_id, own.c.member_id)
    )
    found = select(case((own.c.replaced, successor_id))).where(
        own.c.run_id == run_id, own.c.session_id == session_id
    )
    return select(*records.SESSION).where(
        sessions.c.session_id == found.correlate_except(own).scalar_subquery()
    )


@lookup(Row)
def status(run_id: str, session_id: str) -> SelectQuery:
    own = and_(_turn.session_id == session_id, _turn.run_id == run_id)
    last = select(_turn.status).where(own, _turn.started_at.is_not(None)).correlate_except(turns)
    last = last.order_by(_turn.started_at.desc(), _turn.position.desc()).limit(1).scalar_subquery()
    running = exists().where(own, _turn.status == TurnStatus.RUNNING).correlate_except(turns)
    working, failed = (running, MemberStatus.WORKING), (last == TurnStatus.FAILED, MemberStatus.FAILED)
    return select(case(working, failed, else_=MemberStatus.IDLE).label("value"))


@lookup(Row)
def unread_count(run_id: str, member_id: str) -> SelectQuery:
    return select(func.count().label("value")).where(
        _message.run_id == run_id, _message.to_member_id == member_id, _message.read_at.is_(None)
    )


def require(run: WithRoster, member_id: str | None, field: str) -> None:
    if member_id is not None and member_id not in run["roster"]:
        raise not_found("member of this Run named", member_id, field)


def require_room(count: int) -> None:
    if count > MAX_MEMBERS:
        raise Refusal(
            Code.LIMIT_EXCEEDED,
            f"A Run holds at most {MAX_MEMBERS} members, the coordinator included. Respawn or reuse one.",
            field="workers",
        )


def taken(roster: list[str], joining: Iterable[str | None]) -> Refusal:
    member_id = Counter([*roster, *joining]).most_common(1)[0][0]
    return Refusal(
        Code.MEMBER_TAKEN,
        f"Member {member_id!r} already has a Session in this Run. Choose another memberId, or respawn a worker "
        "by naming its current Session in replacesSessionId.",
        memberId=member_id,
    )
