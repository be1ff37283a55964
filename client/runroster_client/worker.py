"""`Worker`: claims the wakes of some agents, and runs a handler for each."""

import asyncio
import logging
import math
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from uuid import uuid4

from .client import Client
from .errors import RunrosterError
from .holding import SHUT_DOWN, Hold, Holder
from .records import Wake
from .turns import Turn

logger = logging.getLogger(__name__)

Handler = Callable[[Turn], Awaitable[object]]

MOST_WAKES_PER_CLAIM = 100
# Well within the 30 s after which many proxies give up.
WAIT_SECONDS = 20
# On shutdown: how long cancelled handlers get to clean up, and then the server to take the wakes back.
CLEAN_UP_SECONDS = 4
HAND_BACK_SECONDS = 4


class Worker:
    def __init__(self, roster: Client, *, concurrency: int = 10, lease_seconds: int = 60) -> None:
        """`lease_seconds` is how long the wakes of a worker that was killed stay held."""
        if concurrency < 1 or lease_seconds < 1:
            raise ValueError("concurrency and lease_seconds must be at least 1.")
        self._roster = roster
        self._concurrency = concurrency
        # An outage is not a handler's failure, so a Turn's calls wait it out.
        self._holder = Holder(roster.retrying_for(math.inf), lease_seconds)
        self._handlers: dict[str, Handler] = {}
        # A task runs a handler, for which it needs a slot, and then finishes the Turn.
        self._running: set[asyncio.Task[None]] = set()
        self._handling: set[asyncio.Task[None] | None] = set()
        self._has_room = asyncio.Event()
        # The claim whose answer has yet to come.
        self._open_claim: Callable[..., Awaitable[list[Wake]]] | None = None
        # None unless it runs. Its result is the seconds of grace.
        self._stop_asked: asyncio.Future[float] | None = None
        self._stopped = asyncio.Event()

    def agent[SomeHandler: Handler](self, agent_id: str) -> Callable[[SomeHandler], SomeHandler]:
        """Registers the handler for the wakes of Sessions with this `agentId`."""
        if not isinstance(agent_id, str):
            raise TypeError('Name the agent, as in @worker.agent("writer").')

        def register(handler: SomeHandler) -> SomeHandler:
            if agent_id in self._handlers:
                raise ValueError(f"Agent {agent_id!r} has a handler already.")
            self._handlers[agent_id] = handler
            return handler

        return register

    async def run(self) -> None:
        """Until it is stopped or cancelled, or its token is refused. Then it hands back the wakes that it holds."""
        if not self._handlers:
            raise RuntimeError("Register a handler with @worker.agent first.")
        if self._stop_asked is not None:
            raise RuntimeError("This Worker is running already.")
        stop_asked = self._stop_asked = asyncio.get_running_loop().create_future()
        self._stopped.clear()
        self._roster._stop_before_close.add(self.stop)
        claiming = asyncio.create_task(self._claim())
        loops = [
            claiming,
            asyncio.create_task(self._holder.keep_leases()),
            asyncio.create_task(self._holder.watch()),
        ]
        try:
            with _exiting_on_sigterm():
                for ended in (await asyncio.wait([stop_asked, *loops], return_when="FIRST_COMPLETED"))[0]:
                    ended.result()
                claiming.cancel()
                if self._running and (grace_seconds := stop_asked.result()):
                    self._holder.start(self._settle_open_claim())
                    await asyncio.wait(self._running, timeout=grace_seconds)
        finally:
            claiming.cancel()
            try:
                await self._hand_back()
            finally:
                for task in (*loops, *self._holder.tasks):
                    task.cancel()
                self._holder.held.clear()
                self._roster._stop_before_close.discard(self.stop)
                self._stop_asked = self._open_claim = None
                self._stopped.set()
                await asyncio.gather(*loops, return_exceptions=True)

    async def stop(self, grace_seconds: float = 0) -> None:
        """Claims no more, gives the handlers this long to finish, and hands back the rest. Then `run` returns."""
        if self._stop_asked is not None:
            if not self._stop_asked.done():
                self._stop_asked.set_result(grace_seconds)
            if asyncio.current_task() not in self._running:
                await self._stopped.wait()

    async def _claim(self) -> None:
        holder = self._holder
        while True:
            while (room := self._room()) <= 0:
                self._has_room.clear()
                await self._has_room.wait()
            sent_at = monotonic()
            self._open_claim = self._open_claim or partial(
                holder.roster.claim_wakes,
                claim_id=str(uuid4()),
                agent_ids=list(self._handlers),
                limit=min(room, MOST_WAKES_PER_CLAIM),
                lease_seconds=holder.lease_seconds,
            )
            try:
                wakes = await self._open_claim(wait_seconds=WAIT_SECONDS)
            except RunrosterError as error:
                if error.code != "INTERNAL":
                    raise
                logger.error("A claim failed, and will be sent again: %s", error)
                await asyncio.sleep(1)
                continue
            self._open_claim = None
            for wake in wakes:
                task = self._holder.start(self._take(wake, self._hold(wake, sent_at)))
                self._running.add(task)
                self._handling.add(task)
                task.add_done_callback(self._free)
            # The handlers start first, and any that end at once leave their slots to the next claim.
            await asyncio.sleep(0)
            # A server that is stopping answers at once, however long a claim would wait.
            if not wakes and monotonic() - sent_at < 1:
                await asyncio.sleep(0.1)

    def _room(self) -> int:
        """The next claim need not wait until Turns have been finished, unless many are left to finish."""
        return min(self._concurrency - len(self._handling), 2 * self._concurrency - len(self._running))

    def _hold(self, wake: Wake, since: float) -> Hold:
        hold = Hold(wake.session_id, wake.turn_id, since)
        self._holder.held.add(hold)
        return hold

    def _free(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        self._free_slot(task)

    def _free_slot(self, task: asyncio.Task[None] | None) -> None:
        self._handling.discard(task)
        self._has_room.set()

    async def _take(self, wake: Wake, hold: Hold) -> None:
        turn = Turn(self._holder, hold, wake)
        try:
            async with self._holder.working(hold):
                await self._handlers[wake.agent_id or ""](turn)
        except Exception, asyncio.CancelledError, BaseExceptionGroup:
            if hold.ending and hold.ending.outcome == "FAILED":
                logger.exception("%r failed on attempt %d", turn, wake.attempt)
        self._free_slot(asyncio.current_task())
        await self._holder.finish(hold)

    async def _hand_back(self) -> None:
        holder = self._holder
        for hold in holder.held:
            hold.interrupt(SHUT_DOWN)
        if holder.tasks:
            await asyncio.wait(holder.tasks, timeout=CLEAN_UP_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(HAND_BACK_SECONDS):
                # What is left has a handler that ignores its cancellation, or a task that was cancelled from outside.
                await asyncio.gather(*map(holder.finish, holder.held))
                await self._settle_open_claim()
        if holder.held:
            message = "%d Turns could not be handed back, and will lapse with their leases."
            logger.warning(message, len(holder.held))

    async def _settle_open_claim(self) -> None:
        """Hands back the wakes of a claim whose answer was on its way when it was cancelled.

        A replay returns them. But to repeat a claim that got nothing would claim anew, so this first asks with the
        same id for an agent that does not exist, which conflicts only if the id was used.
        """
        if (claim := self._open_claim) is None:
            return
        try:
            await claim(agent_ids=[str(uuid4())])
        except RunrosterError as refusal:
            if refusal.code == "IDEMPOTENCY_CONFLICT":
                with suppress(RunrosterError):
                    holds = [self._hold(wake, monotonic()) for wake in await claim()]
                    await asyncio.gather(*map(self._holder.finish, holds))


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Makes SIGTERM unwind the program as Ctrl-C does, unless the program has a handler of its own.

    Python's default ends the process on the spot, so each deploy would cost every running wake a failure.
    """
    loop, is_ours = asyncio.get_running_loop(), False
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        # There are no such handlers on Windows, or outside the main thread.
        with suppress(NotImplementedError, RuntimeError, ValueError):
            loop.add_signal_handler(signal.SIGTERM, sys.exit)
            is_ours = True
    try:
        yield
    finally:
        if is_ours:
            loop.remove_signal_handler(signal.SIGTERM)
