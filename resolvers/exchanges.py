"""What an operation that lasts may ask of the connection that it came on."""

from collections.abc import Callable
from time import perf_counter

from ..db.actors import Actor


class Exchange:
    """HTTP and WebSockets each override what applies to them. This one serves a caller in the same process."""

    def __init__(self) -> None:
        # What to call if the client leaves before its answer is ready.
        self.if_abandoned: list[Callable[[], object]] = []
        # A claim's wait for a wake is not part of the time that its answer took.
        self.waited_seconds = 0.0

    async def identify_again(self, actor: Actor) -> Actor:
        """Refuses if the token has been revoked or has expired since."""
        return actor

    def note_waiting(self, is_waiting: bool) -> None:
        """An operation that only waits must not count against the limit on those that work. It may be refused."""
        self.waited_seconds += -perf_counter() if is_waiting else perf_counter()

    def note_subscribed(self) -> None:
        """From now on the subscription misses nothing."""
