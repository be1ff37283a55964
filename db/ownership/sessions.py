"""Sessions, and the rows that map them to a Run."""

from collections.abc import Sequence
from typing import NamedTuple, NotRequired, TypedDict

from sqlalchemy import select, true

from .. import indexes, json_text, records, visibility
from ..engine.listings import Listing
from ..engine.lookups import by
from ..engine.statements import Query, statement
from ..engine.vectors import change, insert_rows
from ..engine.writes import Write
from ..enums import EventKind, SessionRole
from ..errors import Code, Refusal, Retired, id_taken
from ..json_text import JsonObject
from ..plans import any_row, probe, unindexed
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


def of_mappings(*more: Expression) -> SelectQuery:
    """Each mapping's Session, with more columns."""
    session = probe(
        select(*records.SESSION).where(_session.session_id == _mapping.session_id).correlate(mappings)
    )
    return select(session, *more).join_from(mappings, session, true())


OF_RUN = Listing(
    "Run.sessions",
    of_mappings(_mapping.position),
    (_mapping.position,),
    (indexes.MAPPINGS_IN_ORDER,),
    _mapping.run_id,
)
# The legacy Sessions of a Conversation that are in none of its Runs. A page passes over the others, which suits
# an export, as that reads them all anyway.
UNMAPPED_IDS = Listing(
    "unmapped sessions",
    select(_session.session_id).where(unindexed(_session.role.is_(None))),
    (_session.session_id,),
    (indexes.SESSIONS_BY_CONVERSATION,),
    _session.conversation_id,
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
    return any_row(indexes.SESSIONS_BY_ID.among(session_ids)).label("taken")


_tenant = select(conversations.c.tenant).where(conversations.c.conversation_id == _session.conversation_id)
DESCRIBED = [
    *_session["session_id", "role", "run_id", "input_hash", "conversation_id"],
    _tenant.scalar_subquery().label("tenant"),
    visibility.SESSION.label("visible"),
]


@statement(Described)
def describe(session_ids: list[str]) -> Query:
    return indexes.SESSIONS_BY_ID.among(session_ids, *DESCRIBED)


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
    by_parent = indexes.UNMAPPED_SESSIONS_BY_PARENT
    children = by_parent.among(session_ids, _session.session_id).where(*where).subquery()
    below = select(children).cte("below", recursive=True)
    step = probe(by_parent.select(_session.session_id, key=[below.c.session_id]).where(*where))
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
