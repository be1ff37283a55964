"""Sessions, and the rows that map them to a Run."""

from collections.abc import Sequence
from typing import NamedTuple, NotRequired, TypedDict

from sqlalchemy import func, select, true

from .. import json_text, records, visibility
from ..engine.listings import Listing
from ..engine.lookups import by
from ..engine.statements import Query, among, statement
from ..engine.vectors import change, insert_rows
from ..engine.writes import Write
from ..enums import EventKind, SessionRole
from ..errors import Code, Refusal, Retired, id_taken
from ..json_text import JsonObject
from ..rows import Row, SessionRow
from ..tables import Expression, SelectQuery, conversations, mappings, sessions
from ..times import Time

_session, _mapping = sessions.c, mappings.c

BY_ID = by(
    SessionRow,
    select(*records.SESSION).where(visibility.SESSION),
    _session.session_id,
    home="session_conversation_id",
)
OF_RUN = Listing(
    "Run.sessions",
    select(*records.SESSION, _mapping.position).join_from(
        mappings, sessions, _session.session_id == _mapping.session_id
    ),
    (_mapping.position,),
    parent=_mapping.run_id,
    unfiltered=(_mapping.position > 0,),
)
# The legacy Sessions of a Conversation that are in none of its Runs.
UNMAPPED_IDS = Listing(
    "unmapped sessions",
    select(_session.session_id).where(_session.role.is_(None)),
    (_session.session_id,),
    parent=_session.conversation_id,
)


class SessionInput(TypedDict):
    session_id: str
    agent_id: NotRequired[str | None]
    title: NotRequired[str | None]
    metadata: NotRequired[JsonObject | None]


class WorkerInput(SessionInput):
    member_id: str
    replaces_session_id: NotRequired[str | None]


class NewSession(NamedTuple):
    session_id: str
    role: SessionRole
    member_id: str | None = None
    parent_session_id: str | None = None
    agent_id: str | None = None
    title: str | None = None
    metadata: JsonObject | None = None
    replaces_session_id: str | None = None

    @property
    def input_hash(self) -> bytes:
        return json_text.fingerprint(self._asdict())


class Described(Row):
    session_id: str
    role: SessionRole | None
    run_id: str | None
    input_hash: bytes | None
    conversation_id: str | None
    tenant: str | None
    visible: bool


class Taken(Row):
    taken: bool


def taken(session_ids: Sequence[str]) -> Expression:
    """Whether any of the ids is in use, hidden rows included. If so, `describe` tells more."""
    found = select(func.count() > 0).where(among(_session.session_id, session_ids))
    return found.correlate_except(sessions).scalar_subquery().label("taken")


_tenant = select(conversations.c.tenant).where(conversations.c.conversation_id == _session.conversation_id)
DESCRIBED = [
    *_session["session_id", "role", "run_id", "input_hash", "conversation_id"],
    _tenant.scalar_subquery().label("tenant"),
    visibility.SESSION.label("visible"),
]


@statement(Described)
def describe(session_ids: list[str]) -> Query:
    return select(*DESCRIBED).where(among(_session.session_id, session_ids))


@change
def _insert(
    session_id: str,
    role: SessionRole,
    parent_session_id: str | None,
    agent_id: str | None,
    title: str | None,
    metadata: str,
    input_hash: bytes,
    conversation_id: str,
    run_id: str,
    created_at: Time,
) -> Query:
    return insert_rows(sessions, locals())


@change
def _map(
    conversation_id: str, run_id: str, session_id: str, role: SessionRole, member_id: str | None
) -> Query:
    return insert_rows(mappings, locals())


def insert(write: Write, run_id: str, new: Sequence[NewSession]) -> None:
    """Create Sessions. They go in by id, so that two Conversations that race for the same ids cannot deadlock."""
    place = write.conversation_id, run_id, write.now
    write.apply(
        *(
            _insert(
                each.session_id,
                each.role,
                each.parent_session_id,
                each.agent_id,
                each.title,
                json_text.dumps(each.metadata),
                each.input_hash,
                *place,
            )
            for each in sorted(new, key=lambda each: each.session_id)
        )
    )


def map_to(write: Write, run_id: str, new: Sequence[NewSession]) -> None:
    for each in new:
        if each.role != SessionRole.COORDINATOR:
            details = {
                "role": each.role,
                "memberId": each.member_id,
                "replacesSessionId": each.replaces_session_id,
            }
            write.emit(EventKind.SESSION_MAPPED, run_id, each.session_id, details)
    write.apply(
        *(_map(write.conversation_id, run_id, each.session_id, each.role, each.member_id) for each in new)
    )


def new_workers(root_id: str, workers: Sequence[WorkerInput]) -> list[NewSession]:
    return [NewSession(role=SessionRole.WORKER, parent_session_id=root_id, **worker) for worker in workers]


def descendants(session_ids: Sequence[str], *where: Expression) -> SelectQuery:
    """The ids of the unmapped Sessions below these, going down only through ones that match `where`."""
    children = select(_session.session_id).where(_session.role.is_(None), *where).correlate_except(sessions)
    below = children.where(among(_session.parent_session_id, session_ids)).cte("below", recursive=True)
    # The offset makes each step a probe. As a plain join, it may compare every Session with every parent.
    step = children.where(_session.parent_session_id == below.c.session_id).offset(0).lateral("child")
    return select(below.union(select(step).join_from(below, step, true())))


def already_exists(write: Write, session: Described, advice: str = "Use a new sessionId") -> Refusal:
    session_id, run_id = session["session_id"], session["run_id"]
    if not write.actor.sees(session["conversation_id"], session["tenant"]):
        return id_taken(session_id)
    if not session["visible"]:
        return Retired("Session", session_id)
    if run_id is not None:
        state = f"belongs to Run {run_id!r} for good"
    elif session["role"] is not None:
        state = "is the root of a Conversation"
    else:
        state = "is an unmapped legacy Session, which only assignLegacySession can map"
    return Refusal(
        Code.SESSION_ALREADY_MAPPED,
        f"Session {session_id!r} {state}. {advice}.",
        sessionId=session_id,
        ownerRunId=run_id,
    )


def not_in_run(session_id: str, run_id: str, field: str) -> Refusal:
    return Refusal(
        Code.SESSION_NOT_IN_RUN,
        f"Session {session_id!r} is not a current Session of Run {run_id!r}. Check {field}.",
        field=field,
    )
