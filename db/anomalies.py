"""What the legacy import could not settle by itself."""

from sqlalchemy import any_, exists, func, select, update

from . import records
from .errors import not_found
from .listings import Listing
from .lookups import by
from .statements import CONVERSATION_ID, Row, Statement, param
from .tables import Texts, anomalies, sessions
from .writes import Write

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
_THIS = _a.anomaly_id == param("anomaly_id")
_DISMISS = Statement(_resolve.where(_THIS).returning(_a.anomaly_id))
_READ = Statement(select(*records.ANOMALY).where(_THIS))


async def dismiss(write: Write, anomaly_id: str) -> Row:
    write.changed = bool(await write.all(_DISMISS, anomaly_id=anomaly_id))
    anomaly = await write.one(_READ, anomaly_id=anomaly_id)
    if anomaly is None:
        raise not_found("anomaly", anomaly_id, "anomalyId")
    return anomaly
