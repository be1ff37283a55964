"""Taking turns on the event loop.

The loop runs whatever is ready in the order that it came, so one party's thousand requests would all run between any
two steps of another's heartbeat. Here each family has a slice of time in each round of the loop. Operations ask at
points of their own choosing whether it is used up, and then wait for a later round.

A step that has begun cannot be cut short, so a round with a backlog can be long all the same. After such a round the
backlog rests for as long again, if a family that asks for little has a request in flight.
"""

import asyncio
from collections.abc import Mapping
from time import perf_counter, thread_time

from ...db.actors import Party
from ...db.engine.shares import FairQueue

# Slices are CPU time, so that batches of reads do not shrink just when the machine is busy. An ordinary burst fits one.
SLICE_SECONDS = 0.005
# A heartbeat takes some twenty rounds. So a family with a backlog has a short slice just after another has asked.
SHORT_SLICE_SECONDS = 0.0005
SHARED_SECONDS = 0.1
MOST_CALLED = 32
# A family asks for little if it has no backlog, and at most so many requests in flight.
FEW_REQUESTS = 4
SHORTEST_REST_SECONDS, LONGEST_REST_SECONDS = 0.001, 0.05
_USED_UP = (-1.0, -1.0)


class _Line:
    """One family's operations that wait. Each is told whether it is the first of its round."""

    __slots__ = ("called", "missed", "queue")

    def __init__(self) -> None:
        self.queue: FairQueue[asyncio.Future[bool]] = FairQueue()
        # How many were called for this round, and those of them who found the slice used up.
        self.called = 0
        self.missed: list[asyncio.Future[bool]] = []

    def call_next(self) -> bool:
        """Calls a few more than fitted into the last round. Returns whether there were any."""
        wanted = min(MOST_CALLED, 2 + (self.called - len(self.missed)) * 5 // 4)
        turns, self.missed = [turn for turn in self.missed if not turn.cancelled()], []
        while len(turns) < wanted and (entry := self.queue.pop()):
            if not entry[1].cancelled():
                turns.append(entry[1])
        for turn in turns:
            turn.set_result(turn is turns[0])
        self.called = len(turns)
        return bool(turns)


class Pace:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._call_soon = self._loop.call_soon
        # Each family's number of requests in flight, which a server keeps.
        self.in_flight: Mapping[str, int] = {}
        self._called_at, self._rest_until = 0.0, None
        # When each family's slice of this round ends: at the earliest by the wall's clock, which is five times
        # as quick to read, and then by the CPU's.
        self._ends: dict[str, tuple[float, float]] = {}
        self._lines: dict[str, _Line] = {}
        self._is_counting = False
        self._last_family, self._shared_until = "", 0.0

    def is_used_up(self, party: Party) -> bool:
        end = self._ends.get(party.family)
        if end is not None:
            return perf_counter() > end[0] and thread_time() > end[1]
        now, family = perf_counter(), party.family
        if family != self._last_family:
            self._last_family, self._shared_until = family, now + SHARED_SECONDS
        seconds = SHORT_SLICE_SECONDS if family in self._lines and now < self._shared_until else SLICE_SECONDS
        self._ends[family] = now + seconds, thread_time() + seconds
        if not self._is_counting:
            self._is_counting, self._called_at = True, now
            self._call_soon(self._next_round)
        return False

    async def wait(self, party: Party) -> None:
        """For a party whose slice is used up."""
        line = self._lines.get(party.family) or self._lines.setdefault(party.family, _Line())
        turn: asyncio.Future[bool] = asyncio.Future()
        line.queue.push(party, turn)
        while True:
            # The first always goes on, or new arrivals could keep the whole line waiting.
            is_first = await turn
            if not self.is_used_up(party) or is_first:
                return
            line.missed.append(turn := asyncio.Future())

    def _next_round(self) -> None:
        self._ends.clear()
        if self._lines and self._must_rest():
            self._ends.update(dict.fromkeys(self._lines, _USED_UP))
            self._loop.call_later(SHORTEST_REST_SECONDS, self._next_round)
            return
        self._called_at, self._rest_until = perf_counter(), None
        if self._lines:
            self._lines = {family: line for family, line in self._lines.items() if line.call_next()}
        self._is_counting = bool(self._lines)
        if self._is_counting:
            self._call_soon(self._next_round)

    def _must_rest(self) -> bool:
        now = perf_counter()
        self._rest_until = self._rest_until or now + min(now - self._called_at, LONGEST_REST_SECONDS)
        return now < self._rest_until and any(
            count <= FEW_REQUESTS and family not in self._lines for family, count in self.in_flight.items()
        )
