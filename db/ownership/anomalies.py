"""What the legacy import could not settle by itself."""

from sqlalchemy import any_, exists, func, select, union, update
from sqlalchemy.dialects.postgresql import insert

from .. import records
from ..engine.listings import Listing
from ..engine.lookups import by
from ..engine.statements import CONVERSATION_ID, Row, Statement, among, param
from ..engine.writes import Write
from ..errors import not_found
from ..tables import Texts, anomalies, sessions

# These are about unmapped Sessions, and are settled once each of them is assigned or deleted.
ABOUT_SESSIONS = (
    "AMBIGUOUS_WORKER",
    "CONFLICTING_TURNS",
    "FOREIGN_TURN",
    "ROSTER_MISMATCH",
    "MEMBER_CONTESTED",
    "ORPHAN_WORKER",
    "PARENT_CYCLE",
)

_a = anomalies.c

BY_ID = by(select(*records.ANOMALY), _a.anomaly_id)
ALL = Listing("anomalies", select(*records.ANOMALY), (_a.position,), filters=(_a.resolved, _a.kind))

_resolve = update(anomalies).where(~_a.resolved).values(resolved_at=func.clock_timestamp())
RESOLVE_OF_CONVERSATION = Statement(_resolve.where(_a.conversation_id == CONVERSATION_ID))
RESOLVE_SETTLED = Statement(
    _resolve.where(
        _a.session_ids.overlap(param("session_ids", Texts)),
        _a.kind.in_(ABOUT_SESSIONS),
        ~exists().where(sessions.c.session_id == any_(_a.session_ids), sessions.c.role.is_(None)),
    )
)
RESOLVE = Statement(_resolve.where(among(_a.anomaly_id, "anomaly_ids")))

_FOUND = (_a.anomaly_id, _a.kind, _a.conversation_id, _a.run_ids, _a.session_ids, _a.explanation)
_record = insert(anomalies).values({column: param(column.name, column.type) for column in _FOUND})
# One that is found again is brought up to date with the file, and never opened again.
RECORD = Statement(
    _record.on_conflict_do_update(
        index_elements=[_a.anomaly_id],
        set_={name: _record.excluded[name] for name in ("run_ids", "session_ids", "explanation")},
        where=~_a.resolved,
    )
)
_stored = select(*_FOUND, _a.resolved)
_open = _stored.where(~_a.resolved)
# Those with the given ids, and the open ones about the given Conversations or about Sessions that have none.
ABOUT = Statement(
    select(
        union(
            _stored.where(among(_a.anomaly_id, "anomaly_ids")),
            _open.where(among(_a.conversation_id, "conversation_ids")),
            # Not IS NULL, which would offer the planner an index that holds every orphan's anomaly.
            _open.where(
                _a.session_ids.overlap(param("session_ids", Texts)), func.num_nulls(_a.conversation_id) == 1
            ),
        ).subquery()
    )
)

_THIS = _a.anomaly_id == param("anomaly_id")
_DISMISS = Statement(_resolve.where(_THIS).returning(_a.anomaly_id))
_READ = Statement(select(*records.ANOMALY).where(_THIS))


async def dismiss(write: Write, anomaly_id: str) -> Row:
    write.changed = bool(await write.all(_DISMISS, anomaly_id=anomaly_id))
    anomaly = await write.one(_READ, anomaly_id=anomaly_id)
    if anomaly is None:
        raise not_found("anomaly", anomaly_id, "anomalyId")
    return anomaly
