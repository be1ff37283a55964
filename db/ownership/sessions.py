"""Sessions, and the rows that map them to a Run."""

from typing import Any

from sqlalchemy import LargeBinary, Text, func, insert, select, true

from .. import json_text, records
from ..engine.listings import Listing
from ..engine.lookups import Selection, by
from ..engine.statements import (
    CONVERSATION_ID,
    NOW,
    RUN_ID,
    Expression,
    Row,
    Statement,
    among,
    arrays,
    unnested,
)
from ..engine.writes import Write
from ..errors import Code, Refusal, retired
from ..tables import mappings, sessions

_s, _m = sessions.c, mappings.c

BY_ID = by(select(*records.SESSION).where(records.SESSION_VISIBLE), _s.session_id)
OF_RUN = Listing(
    "Run.sessions",
    select(*records.SESSION, _m.position).join_from(mappings, sessions, _s.session_id == _m.session_id),
    (_m.position,),
    parent=_m.run_id,
    unfiltered=(_m.position > 0,),
)

_NAMED = among(_s.session_id, "session_ids")
# Whether any of the ids is in use, hidden rows included. If so, `DESCRIBE` tells more.
TAKEN = select(func.count() > 0).where(_NAMED).scalar_subquery().label("taken")
DESCRIBE = Statement(
    select(_s.session_id, _s.role, _s.run_id, _s.input_hash, records.SESSION_VISIBLE.label("visible")).where(
        _NAMED
    )
)

_new = unnested(
    "new",
    session_id=Text,
    role=Text,
    member_id=Text,
    parent_session_id=Text,
    agent_id=Text,
    title=Text,
    metadata=Text,
    input_hash=LargeBinary,
)
_OWN_COLUMNS = [name for name in _new.c.keys()[:-1] if name != "member_id"]
INSERT_SESSIONS = insert(sessions).from_select(
    ["conversation_id", "run_id", "created_at", *_OWN_COLUMNS],
    select(CONVERSATION_ID, RUN_ID, NOW, *(_new.c[name] for name in _OWN_COLUMNS))
    .where(_new.c.role != "COORDINATOR")
    # In one order, so that two Conversations that race for the same ids cannot deadlock.
    .order_by(_new.c.session_id.collate("C")),
)
_MAPPING_COLUMNS = ["conversation_id", "run_id", "session_id", "role", "member_id"]
_mappings = select(CONVERSATION_ID, RUN_ID, _new.c.session_id, _new.c.role, _new.c.member_id)
INSERT_MAPPINGS = insert(mappings).from_select(_MAPPING_COLUMNS, _mappings)
_created = INSERT_SESSIONS.returning(_s.session_id).cte("created")
# Both as CTEs. Counting makes the mappings wait, so that the Sessions' key and order decide every race.
INSERT_BOTH = (
    insert(mappings)
    .from_select(
        _MAPPING_COLUMNS, _mappings.where(select(func.count()).select_from(_created).scalar_subquery() >= 0)
    )
    .cte("mapped")
)


def descendants(*where: Expression) -> Selection:
    """The ids of the unmapped Sessions below those in `session_ids`, going only through ones that match."""
    children = select(_s.session_id).where(_s.role.is_(None), *where).correlate_except(sessions)
    below = children.where(among(_s.parent_session_id, "session_ids")).cte("below", recursive=True)
    # The offset makes each step a probe. As a plain join, it may compare every Session with every parent.
    step = children.where(_s.parent_session_id == below.c.session_id).offset(0).lateral("child")
    return select(below.union(select(step).join_from(below, step, true())))


def announce(write: Write, run_id: str, session: dict[str, Any]) -> None:
    write.emit(
        "SESSION_MAPPED",
        run_id,
        session["session_id"],
        role=session["role"],
        memberId=session.get("member_id"),
        replacesSessionId=session.get("replaces_session_id"),
    )


def to_insert(new_sessions: list[dict[str, Any]]) -> dict[str, Any]:
    """The parameters of `INSERT_SESSIONS` and `INSERT_MAPPINGS`."""
    return arrays("new", _new, new_sessions)


def prepare(role: str, parent_session_id: str, given: dict[str, Any]) -> dict[str, Any]:
    session = given | {"role": role, "parent_session_id": parent_session_id}
    input_hash = json_text.fingerprint(**session)
    return session | {"input_hash": input_hash, "metadata": json_text.dumps(given.get("metadata"))}


def already_exists(session: Row, advice: str = "Use a new sessionId") -> Refusal:
    """For a row of `DESCRIBE`."""
    session_id, run_id = session["session_id"], session["run_id"]
    if not session["visible"]:
        return retired("Session", session_id)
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
