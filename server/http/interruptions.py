"""Stops an HTTP request whose client has left or whose time is up."""

import asyncio
from typing import cast

from starlette.types import Receive

from ...resolvers import limits

# Nearly every request is over sooner than this, and then has cost one timer and no task.
GRACE_SECONDS = 0.1


class Watch:
    """Cancels the task that made it. That task asks `interrupted` whether the cancellation was ours."""

    __slots__ = ("_listener", "_loop", "_receive", "_slow", "_task", "_timer", "body_read", "timed_out")

    def __init__(self, loop: asyncio.AbstractEventLoop, receive: Receive) -> None:
        self._loop = loop
        self._receive = receive
        self._task = cast(asyncio.Task[None], asyncio.current_task(loop))
        self._timer = loop.call_later(GRACE_SECONDS, self._begin)
        self._listener: asyncio.Task[None] | None = None
        self._slow = self.body_read = self.timed_out = False

    def listen(self) -> None:
        """Says that the body has been read, so that all `receive` can still bring is the disconnect."""
        self.body_read = True
        if self._slow:
            self._listener = self._loop.create_task(self._await_disconnect())

    def interrupted(self) -> bool:
        left = self._listener is not None and self._listener.done()
        return (self.timed_out or left) and self._task.uncancel() == 0

    def stop(self) -> None:
        self._timer.cancel()
        if self._listener is not None:
            self._listener.cancel()

    def _begin(self) -> None:
        self._slow = True
        self._timer = self._loop.call_later(limits.REQUEST_SECONDS - GRACE_SECONDS, self._expire)
        if self.body_read:
            self.listen()

    def _expire(self) -> None:
        self.timed_out = True
        self.stop()
        self._task.cancel()

    async def _await_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._timer.cancel()
        self._task.cancel()
