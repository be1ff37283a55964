"""Reading a Conversation's Events. `Write.emit` appends them."""

from sqlalchemy import select

from .. import records
from ..engine.listings import Listing
from ..tables import events
from ..visibility import visible

OF_CONVERSATION = Listing(
    "Conversation.events",
    select(*records.EVENT).where(visible(events.c.conversation_id)),
    (events.c.sequence,),
    events.c.conversation_id,
)
