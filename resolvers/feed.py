"""The feed of Events. Each subscriber reads the stored Events from its own position, so none is missed or repeated."""

from collections.abc import AsyncGenerator
from typing import Any

from ..db.engine import listings
from ..db.engine.database import Database
from ..db.engine.lookups import Lookup
from ..db.errors import Code, Refusal, invalid
from ..db.ownership import changes, events
from ..db.ownership.changes import Latest
from ..db.times import Time
from ..executor import Several
from .bells import Bell, Waker
from .loaders import Load
from .polling import Poller, Reader

# All that a slow subscriber holds in memory.
PAGE_SIZE = 100
# One that is up to date expects few Events, and so needs room for few.
FIRST_PAGE_SIZE = 10
CONVERSATIONS_PER_POLL = 1000
POLL_SECONDS = 0.2
POLL_SECONDS_BEHIND_DOORBELL = 1

# It starts with the subscriber's last Event, to show that this is still the stored one.
_PAGE = listings.page(
    events.OF_CONVERSATION,
    listings.PageForm(backward=False, after=True, before=False, filters=(), inclusive=True),
)


def history_changed() -> Refusal:
    return Refusal(
        Code.HISTORY_CHANGED,
        "The database has gone back in time, as after a failover or a restore, so changes that you were sent may be "
        "lost. Read again, and subscribe anew.",
    )


class _Subscriber:
    __slots__ = ("is_waiting", "last_event_at", "sequence")

    def __init__(self, sequence: int, last_event_at: Time | None) -> None:
        self.sequence = sequence
        self.last_event_at = last_event_at
        self.is_waiting = False


class Feed:
    def __init__(self, database: Database, load: Load) -> None:
        self._database = database
        self._load = load
        self._waker = Waker()
        self._followed: dict[str, tuple[Bell, set[_Subscriber]]] = {}
        self._poller = Poller(
            self._poll, lambda: POLL_SECONDS_BEHIND_DOORBELL if database.doorbell.listening else POLL_SECONDS
        )
        self.close = self._poller.close

    async def follow(
        self, reader: Reader, conversation_id: str, latest: Latest, after: int | None
    ) -> AsyncGenerator[Several]:
        """The pages of Events after a sequence number, or after the latest, until the Conversation is deleted."""
        last = latest["last_event_sequence"]
        if after is not None and not 0 <= after <= last:
            raise invalid("afterSequence", f"must be from 0 to the Conversation's lastEventSequence, {last}")
        subscriber = (
            _Subscriber(last, latest["last_event_at"]) if after in (None, last) else _Subscriber(after, None)
        )
        # A process with no subscriber needs no listening connection.
        if self._poller.start():
            self._database.listen(self._ring)
        bell, others = self._followed.setdefault(conversation_id, (Bell(self._waker), set()))
        others.add(subscriber)
        size = PAGE_SIZE if last - subscriber.sequence >= FIRST_PAGE_SIZE else FIRST_PAGE_SIZE
        try:
            while True:
                # Counted before the read, so that a commit during it is heard.
                rings = bell.rings
                page = await _next_page(reader, conversation_id, subscriber, size)
                if page is None:
                    return
                is_full = len(page) == size
                if page:
                    subscriber.sequence, subscriber.last_event_at = (
                        page[-1]["sequence"],
                        page[-1]["created_at"],
                    )
                    yield page
                size = PAGE_SIZE if is_full else FIRST_PAGE_SIZE
                if not is_full:
                    subscriber.is_waiting = True
                    await reader.rest(bell, rings)
                    subscriber.is_waiting = False
        finally:
            others.remove(subscriber)
            if not others:
                del self._followed[conversation_id]

    def _ring(self, conversation_id: str, may_wake: bool) -> None:
        if followed := self._followed.get(conversation_id):
            followed[0].ring()

    async def _poll(self) -> None:
        followed = list(self._followed)
        for start in range(0, len(followed), CONVERSATIONS_PER_POLL):
            await self._check(followed[start : start + CONVERSATIONS_PER_POLL])

    async def _check(self, conversation_ids: list[str]) -> None:
        """Rings for any difference, and not only for a higher number, since numbers can go back."""
        for conversation_id, row in zip(
            conversation_ids, await self._load(changes.LATEST, conversation_ids), strict=True
        ):
            latest = row and (row["last_event_sequence"], row["last_event_at"])
            _, subscribers = self._followed.get(conversation_id, (None, ()))
            if any(each.is_waiting and latest != (each.sequence, each.last_event_at) for each in subscribers):
                self._ring(conversation_id, False)


async def _next_page(
    reader: Reader, conversation_id: str, subscriber: _Subscriber, size: int
) -> Several | None:
    """None once the Conversation is deleted."""

    async def read(lookup: Lookup[..., Any], key: object) -> Any:
        return (await reader.read(lookup, [key]))[0]

    page = await read(_PAGE, (conversation_id, size + 1, subscriber.sequence))
    if not page and await read(changes.LATEST, conversation_id) is None:
        if (await read(changes.fate, (conversation_id, 0)))["was_deleted"]:
            return None
        raise history_changed()
    stored_at = page[0]["created_at"] if page and page[0]["sequence"] == subscriber.sequence else None
    if subscriber.last_event_at not in (None, stored_at):
        raise history_changed()
    subscriber.last_event_at = stored_at
    return Several(page[:size] if stored_at is None else page[1:])
