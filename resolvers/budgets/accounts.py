"""What one operation uses of the process's budgets."""

import asyncio
import gc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...db.actors import Party
from ...db.engine.shares import Slots
from ...db.errors import Refusal, unavailable
from .memory import Memory
from .pace import Pace

# What a request may use without the budget, so that a small one never waits for memory. Their number is limited.
FREE_BYTES = 32 * 1024
# Memory is asked for in steps of at least this.
STEP_BYTES = 64 * 1024
# Input that takes more memory than this is decoded and checked in a thread.
LARGE_BYTES = 128 * 1024
# An operation that has begun waits for no turn on the event loop until it uses more than this. Pausing those that
# are smaller splits their batches, which costs the benchmark's timeline a tenth more CPU time.
UNPACED_BYTES = 2 * 1024 * 1024
THREADS = 3
# Once large operations that failed have used so much, the garbage collector runs.
MOST_LITTER_BYTES = 32 * 1024 * 1024


def out_of_memory() -> Refusal:
    return unavailable("This token has too much in flight. Read its answers, or ask for less at once.")


class Budgets:
    def __init__(self) -> None:
        self.memory = Memory()
        self.pace = Pace()
        self.threads = ThreadPoolExecutor(THREADS, "runroster-compute")
        self.thread_slots = Slots(for_member=1, for_family=THREADS - 1, capacity=THREADS)
        self.litter_bytes = 0


class Account:
    """Sizes are estimates of Python's memory. This is also the executor's `Meter`."""

    __slots__ = (
        "_budgets",
        "document_bytes",
        "free",
        "has_waited",
        "held",
        "is_closed",
        "party",
        "reading",
        "used",
    )

    def __init__(self, budgets: Budgets, party: Party) -> None:
        self._budgets = budgets
        self.party = party
        # It uses at most what is free and what it holds of the budget.
        self.free = FREE_BYTES
        self.used = self.held = 0
        # The part of `used` that is for its document.
        self.document_bytes = 0
        self.has_waited = self.is_closed = False
        # Kept by `reading.py`, for an operation that reads much.
        self.reading: Any = None

    def try_to_use(self, size: int) -> bool:
        lacking = self.used + size - self.free - self.held
        if lacking > 0:
            if self.is_closed or not self._budgets.memory.has_room(self, lacking + STEP_BYTES):
                return False
            self._budgets.memory.change(self, lacking + STEP_BYTES)
        self.used += size
        return True

    async def use(self, size: int) -> None:
        """For what is about to be read or built. Waits until there is room."""
        while not self.try_to_use(size):
            lacking = self.used + size - self.free - self.held
            await self._wait_for(STEP_BYTES + (lacking if self.held else 0))

    def note(self, size: int) -> None:
        """For what exists already. If there was no room for it, the operation stops at its next pause."""
        self.used += size
        lacking = self.used - self.free - self.held
        if lacking > 0 and not self.is_closed:
            self._budgets.memory.change(self, lacking + STEP_BYTES)
            if self._budgets.memory.is_overdrawn(self):
                raise out_of_memory()

    def keep(self, size: int) -> None:
        """From now on it uses exactly this."""
        self.used = size
        if (self.held or size > self.free) and not self.is_closed:
            self._budgets.memory.change(self, max(0, size - self.free) - self.held)

    def begin_again(self, size: int = 0) -> None:
        """For a subscription, each of whose answers has the limits anew."""
        self.reading, self.has_waited = None, False
        self.keep(size)

    def note_failure(self) -> None:
        """An exception's traceback ties what its operation used into a cycle, and the collector counts no bytes."""
        budgets = self._budgets
        if self.used > LARGE_BYTES:
            budgets.litter_bytes += self.used
            if budgets.litter_bytes > MOST_LITTER_BYTES:
                budgets.litter_bytes = 0
                asyncio.get_running_loop().call_soon(gc.collect)

    def close(self) -> None:
        self.is_closed = True
        if self.held:
            self._budgets.memory.change(self, -self.held)

    def must_pause(self) -> bool:
        budgets = self._budgets
        if self.used > UNPACED_BYTES and budgets.pace.is_used_up(self.party):
            return True
        return self.held > 0 and not budgets.memory.has_room(self, 0)

    async def pause(self) -> None:
        """Waits for a turn on the event loop at which its party is within its share of memory."""
        memory = self._budgets.memory
        while True:
            await self.take_turn()
            if not self.held or memory.has_room(self, 0):
                return
            await self._wait_for(0)

    async def take_turn(self) -> None:
        if self._budgets.pace.is_used_up(self.party):
            await self._budgets.pace.wait(self.party)

    async def call[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a pure function whose time grows with the operation's input."""
        return await self.compute(function, *arguments) if self.used > LARGE_BYTES else function(*arguments)

    async def compute[T](
        self, function: Callable[..., T], *arguments: Any, cached: Callable[..., T | None] | None = None
    ) -> T:
        """Calls a pure function that may take long and cannot pause. In a thread, Python interrupts it for the loop.

        `cached` takes the same arguments, and has the result if another caller got it while this waited for a thread.
        """
        slots, party = self._budgets.thread_slots, self.party
        await slots.acquire(party)
        if cached and (known := cached(*arguments)) is not None:
            slots.release(party)
            return known

        def finish(done: asyncio.Future[T]) -> None:
            slots.release(party)
            done.exception()  # Otherwise asyncio logs a failure whose caller has left.

        # A thread cannot be stopped, so it keeps its slot to the end even if the caller is cancelled.
        result = asyncio.get_running_loop().run_in_executor(self._budgets.threads, function, *arguments)
        result.add_done_callback(finish)
        try:
            return await asyncio.shield(result)
        finally:
            del result  # Its exception refers to this frame.

    async def _wait_for(self, more: int) -> None:
        self.has_waited = True
        await self._budgets.memory.wish(self, more)
        if self.is_closed:
            # This is a load that has outlived its operation.
            self.close()
            raise asyncio.CancelledError
