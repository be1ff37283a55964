"""Reading Events. `Write.emit` appends them."""

from sqlalchemy import select

from .. import records
from ..engine.listings import AnyOf, Listing
from ..engine.lookups import by
from ..engine.statements import TextValue
from ..enums import EventKind
from ..rows import EventRow
from ..tables import Expression, events
from ..visibility import visible

_event = events.c
_VISIBLE = select(*records.EVENT).where(visible(_event.conversation_id))

BY_ID = by(EventRow, _VISIBLE, _event.conversation_id, _event.sequence, home="conversation_id")
OF_CONVERSATION = Listing("Conversation.events", _VISIBLE, (_event.sequence,), _event.conversation_id)
OF_RUN = Listing(
    "Run.events", select(*records.EVENT), (_event.sequence,), _event.run_id, any_of=AnyOf("kind", _event.kind)
)


def last_time(run_id: TextValue, kind: EventKind | None = None) -> Expression:
    """The time of a Run's latest Event, or of its latest of one kind."""
    own = select(_event.created_at).where(_event.run_id == run_id, *([_event.kind == kind] if kind else []))
    return own.order_by(_event.sequence.desc()).limit(1).correlate_except(events).scalar_subquery()
