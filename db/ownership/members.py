"""A Run's roster: the coordinator and the workers, each with its current Session."""

from collections import Counter
from collections.abc import Iterable

from sqlalchemy import case, func, select

from .. import indexes, records, tables, visibility
from ..engine import locks
from ..engine.lookups import by, list_lookup, lookup, through
from ..engine.statements import Query, TextValue, statement
from ..enums import MemberStatus, TurnStatus
from ..errors import Code, Refusal, not_found
from ..plans import count_of
from ..rows import Row, SessionRow
from ..tables import Expression, SelectQuery, mappings, turns
from . import active_turns, sessions

COORDINATOR = "coordinator"
MAX_MEMBERS = 256

_mapping, _turn = mappings.c, turns.c


class WithRoster(locks.LockedRun):
    roster: list[str]


def roster(run_id: str) -> Expression:
    member_ids = indexes.MEMBERS_IN_ORDER.select(_mapping.member_id, key=[run_id])
    return func.array(member_ids.scalar_subquery()).label("roster")


@locks.on_run(WithRoster)
def lock(run_id: str) -> list[Expression]:
    return [roster(run_id)]


@statement(tuple[list[str]])
def ids(run_id: str) -> Query:
    return select(roster(run_id))


def session_id_of(run_id: TextValue, member_id: TextValue) -> Expression:
    """The id of a member's current Session."""
    return indexes.MEMBERS_BY_ID.select(_mapping.session_id, key=(run_id, member_id)).scalar_subquery()


# A member's row is also its Session's record.
_MEMBERS = sessions.of_mappings(_mapping.member_id, _mapping.run_id.label("member_run_id"))
BY_ID = through(
    Row,
    _MEMBERS.where(visibility.visible(_mapping.conversation_id, _mapping.run_id)),
    indexes.MEMBERS_BY_ID,
    2,
)
BY_ID.home = "session_conversation_id"
MAPPING = by(Row, select(_mapping.member_id), _mapping.run_id, _mapping.session_id)


@list_lookup(Row)
def of_run(run_id: str) -> SelectQuery:
    return indexes.MEMBERS_IN_ORDER.read(_MEMBERS, run_id)


@list_lookup(Row)
def first_of_run(run_id: str) -> SelectQuery:
    """Most rosters end within these, and room for so few is much easier to find than for `MAX_MEMBERS`."""
    return of_run.build(run_id).limit(first_of_run.rows_per_key)


of_run.rows_per_key, first_of_run.rows_per_key = MAX_MEMBERS, 16


@lookup(SessionRow)
def successor(run_id: str | None, session_id: str) -> SelectQuery:
    """The Session that replaced this one: the member's next, which may have been replaced in turn."""
    own = mappings.alias("own")
    replaced = indexes.REPLACED_MEMBERS.select(_mapping.session_id, key=(own.c.run_id, own.c.member_id))
    next_replaced = replaced.where(_mapping.position > own.c.position).limit(1)
    successor_id = func.coalesce(
        next_replaced.scalar_subquery(), session_id_of(own.c.run_id, own.c.member_id)
    )
    found = select(case((own.c.replaced, successor_id))).where(
        own.c.run_id == run_id, own.c.session_id == session_id
    )
    return select(*records.SESSION).where(
        tables.sessions.c.session_id == found.correlate_except(own).scalar_subquery()
    )


@lookup(Row)
def status(run_id: str, session_id: str) -> SelectQuery:
    started = indexes.TURNS_BY_START.select(_turn.status, key=(session_id, run_id), backward=True)
    last = started.limit(1).scalar_subquery()
    is_running = (_turn.run_id == run_id) & (_turn.status == TurnStatus.RUNNING)
    running = active_turns.current(session_id, is_running).scalar_subquery()
    working, failed = (running, MemberStatus.WORKING), (last == TurnStatus.FAILED, MemberStatus.FAILED)
    return select(case(working, failed, else_=MemberStatus.IDLE).label("value"))


@lookup(Row)
def unread_count(run_id: str, member_id: str) -> SelectQuery:
    unread = indexes.UNREAD_MESSAGES_BY_RECIPIENT.select(key=(member_id, run_id))
    return select(count_of(unread).label("value"))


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
