"""Reading Events. `Write.emit` appends them."""

from collections.abc import Iterable

from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import array

from .. import indexes, records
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
OF_CONVERSATION = Listing(
    "Conversation.events", _VISIBLE, (_event.sequence,), (indexes.EVENTS_IN_ORDER,), _event.conversation_id
)
OF_RUN = Listing(
    "Run.events",
    select(*records.EVENT),
    (_event.sequence,),
    (indexes.RUN_EVENTS_BY_KIND,),
    _event.run_id,
    any_of=AnyOf("kind", _event.kind, tuple(EventKind)),
)


def last_time(run_id: TextValue, kinds: Iterable[EventKind] = EventKind) -> Expression:
    """The time of a Run's latest Event of these kinds."""
    wanted = func.unnest(array(list(kinds))).table_valued("kind").render_derived("wanted")
    last = indexes.RUN_EVENTS_BY_KIND.select(_event.created_at, key=(run_id, wanted.c.kind), backward=True)
    return select(func.max(last.limit(1).scalar_subquery())).select_from(wanted).scalar_subquery()
