"""What the legacy import could not settle by itself."""

from sqlalchemy import func, select, union, update
from sqlalchemy.dialects.postgresql import insert

from .. import indexes, records
from ..engine.listings import Listing, equal
from ..engine.lookups import by
from ..engine.statements import Query, among, statement
from ..engine.writes import Write
from ..enums import AnomalyKind
from ..errors import not_found
from ..plans import any_row, rows_of, unindexed
from ..rows import Row
from ..tables import Expression, anomalies, sessions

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
_RESOLVE = update(anomalies).values(resolved_at=func.clock_timestamp())

BY_ID = by(Row, select(*records.ANOMALY), _anomaly.anomaly_id)
ALL = Listing(
    "anomalies",
    select(*records.ANOMALY),
    (_anomaly.position,),
    (indexes.ANOMALIES_IN_ORDER, indexes.ANOMALIES_BY_KIND),
    filters=equal(_anomaly.resolved, _anomaly.kind),
)


def _open_about(session_ids: list[str]) -> Expression:
    return _anomaly.session_ids.overlap(session_ids) & _anomaly.resolved_at.is_(None)


@statement(tuple[str])
def resolve(anomaly_ids: list[str]) -> Query:
    named = among(_anomaly.anomaly_id, anomaly_ids), unindexed(~_anomaly.resolved)
    return _RESOLVE.where(*named).returning(_anomaly.anomaly_id)


@statement()
def resolve_of_conversation(conversation_id: str) -> Query:
    return _RESOLVE.where(rows_of(indexes.OPEN_ANOMALIES_BY_CONVERSATION.select(key=[conversation_id])))


@statement()
def resolve_settled(session_ids: list[str]) -> Query:
    unmapped = indexes.SESSIONS_BY_ID.among(_anomaly.session_ids).where(unindexed(sessions.c.role.is_(None)))
    return _RESOLVE.where(
        _open_about(session_ids), unindexed(_anomaly.kind.in_(ABOUT_SESSIONS), ~any_row(unmapped))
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
    ways = (
        stored.where(among(_anomaly.anomaly_id, anomaly_ids)),
        indexes.OPEN_ANOMALIES_BY_CONVERSATION.among(conversation_ids, *stored.selected_columns),
        stored.where(_open_about(session_ids), _anomaly.conversation_id.is_(None)),
    )
    # The offset keeps each from being read along the primary key, whose order would suit the union.
    return select(union(*(select(way.offset(0).subquery()) for way in ways)).subquery())


async def dismiss(write: Write, anomaly_id: str) -> Row:
    write.changed = bool(await write.all(resolve([anomaly_id])))
    anomaly = await write.maybe(BY_ID(anomaly_id))
    if anomaly is None:
        raise not_found("anomaly", anomaly_id, "anomalyId")
    return anomaly
