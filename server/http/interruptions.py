"""Stops an HTTP request whose client has left or whose time is up."""

import asyncio
from typing import cast

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from ...resolvers import limits
from .. import failures

# Listening for a disconnect takes a task, so it starts only after this long. Most requests are over by then.
GRACE_SECONDS = 0.1


class Interrupter:
    """Cancels its `with` block, and then raises ClientDisconnect or a refusal for being too slow."""

    __slots__ = ("_body_read", "_listener", "_loop", "_receive", "_slow", "_task", "_timer", "timed_out")

    def __init__(self, loop: asyncio.AbstractEventLoop, receive: Receive) -> None:
        self._loop = loop
        self._receive = receive
        self._task = cast(asyncio.Task[None], asyncio.current_task(loop))
        self._listener: asyncio.Task[None] | None = None
        self._slow = self._body_read = self.timed_out = False

    def __enter__(self) -> None:
        self._timer = self._loop.call_later(GRACE_SECONDS, self._end_grace)

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        self._timer.cancel()
        # A task that has finished cannot be cancelled, and this one finishes only when the client leaves.
        client_left = self._listener is not None and not self._listener.cancel()
        # The cancelled task's traceback refers back to this, and the whole request would wait for the collector.
        self._listener = None
        interrupted = raised is asyncio.CancelledError and (self.timed_out or client_left)
        if interrupted and self._task.uncancel() == 0:
            raise failures.out_of_time(self._body_read) if self.timed_out else ClientDisconnect

    def note_body_read(self) -> None:
        """From now on `receive` can bring nothing but the disconnect, so it is safe to listen to."""
        self._body_read = True
        if self._slow:
            self._listener = self._loop.create_task(self._await_disconnect())

    def listen_now(self) -> None:
        """For a request that will wait, and must know at once if its client leaves."""
        if not self._slow:
            self._timer.cancel()
            self._end_grace()

    def _end_grace(self) -> None:
        self._slow = True
        self._timer = self._loop.call_later(limits.REQUEST_SECONDS - GRACE_SECONDS, self._time_out)
        if self._body_read:
            self.note_body_read()

    def _time_out(self) -> None:
        self.timed_out = True
        if self._listener is not None:
            self._listener.cancel()
        self._task.cancel()

    async def _await_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._timer.cancel()
        self._task.cancel()
