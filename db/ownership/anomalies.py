"""What the legacy import could not settle by itself."""

from sqlalchemy import any_, exists, func, select, union, update
from sqlalchemy.dialects.postgresql import insert

from .. import records
from ..engine.listings import Listing, equal
from ..engine.lookups import by
from ..engine.statements import Query, among, statement
from ..engine.writes import Write
from ..enums import AnomalyKind
from ..errors import not_found
from ..rows import Row
from ..tables import anomalies, sessions

# These are about unmapped Sessions, and are settled once each of them is assigned or deleted.
ABOUT_SESSIONS = (
    AnomalyKind.AMBIGUOUS_WORKER,
    AnomalyKind.CONFLICTING_TURNS,
    AnomalyKind.FOREIGN_TURN,
    AnomalyKind.ROSTER_MISMATCH,
    AnomalyKind.MEMBER_CONTESTED,
    AnomalyKind.ORPHAN_WORKER,
    AnomalyKind.PARENT_CYCLE,
)

_anomaly = anomalies.c
_RESOLVE = update(anomalies).where(~_anomaly.resolved).values(resolved_at=func.clock_timestamp())

BY_ID = by(Row, select(*records.ANOMALY), _anomaly.anomaly_id)
ALL = Listing(
    "anomalies",
    select(*records.ANOMALY),
    (_anomaly.position,),
    filters=equal(_anomaly.resolved, _anomaly.kind),
)


@statement(tuple[str])
def resolve(anomaly_ids: list[str]) -> Query:
    return _RESOLVE.where(among(_anomaly.anomaly_id, anomaly_ids)).returning(_anomaly.anomaly_id)


@statement()
def resolve_of_conversation(conversation_id: str) -> Query:
    return _RESOLVE.where(_anomaly.conversation_id == conversation_id)


@statement()
def resolve_settled(session_ids: list[str]) -> Query:
    unmapped = exists().where(sessions.c.session_id == any_(_anomaly.session_ids), sessions.c.role.is_(None))
    return _RESOLVE.where(
        _anomaly.session_ids.overlap(session_ids), _anomaly.kind.in_(ABOUT_SESSIONS), ~unmapped
    )


@statement()
def record(
    anomaly_id: str,
    kind: str,
    conversation_id: str | None,
    run_ids: list[str],
    session_ids: list[str],
    explanation: str,
) -> Query:
    """One that is found again is brought up to date with the file, and never opened again."""
    new = insert(anomalies).values(locals())
    updated = {name: new.excluded[name] for name in ("run_ids", "session_ids", "explanation")}
    return new.on_conflict_do_update(
        index_elements=[_anomaly.anomaly_id], set_=updated, where=~_anomaly.resolved
    )


@statement(tuple[str, str, str | None, list[str], list[str], str, bool])
def about(anomaly_ids: list[str], conversation_ids: list[str], session_ids: list[str]) -> Query:
    """Those with these ids, and the open ones about these Conversations or about Sessions that have none."""
    stored = select(
        *_anomaly[
            "anomaly_id", "kind", "conversation_id", "run_ids", "session_ids", "explanation", "resolved"
        ]
    )
    still_open = stored.where(~_anomaly.resolved)
    # Not IS NULL, which would offer the planner an index that holds every orphan's anomaly.
    is_orphan = func.num_nulls(_anomaly.conversation_id) == 1
    found = union(
        stored.where(among(_anomaly.anomaly_id, anomaly_ids)),
        still_open.where(among(_anomaly.conversation_id, conversation_ids)),
        still_open.where(_anomaly.session_ids.overlap(session_ids), is_orphan),
    )
    return select(found.subquery())


async def dismiss(write: Write, anomaly_id: str) -> Row:
    write.changed = bool(await write.all(resolve([anomaly_id])))
    anomaly = await write.maybe(BY_ID(anomaly_id))
    if anomaly is None:
        raise not_found("anomaly", anomaly_id, "anomalyId")
    return anomaly
