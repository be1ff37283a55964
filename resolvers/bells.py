"""Waking subscribers. One write may concern thousands, so they are woken a few in each round of the event loop."""

import asyncio
from collections import deque

WOKEN_PER_ROUND = 64
# Bells take turns, so that one with many sleepers does not delay the others.
WOKEN_PER_TURN = 16

_Sleepers = dict[asyncio.Future[None], None]


class Waker:
    def __init__(self) -> None:
        self._due: deque[_Sleepers] = deque()

    def wake(self, sleepers: _Sleepers) -> None:
        if not self._due:
            asyncio.get_running_loop().call_soon(self._wake_some)
        self._due.append(sleepers)

    def _wake_some(self) -> None:
        left = WOKEN_PER_ROUND
        while self._due and left > 0:
            sleepers = self._due.popleft()
            for _ in range(min(len(sleepers), WOKEN_PER_TURN)):
                sleeper, _ = sleepers.popitem()
                if not sleeper.cancelled():
                    sleeper.set_result(None)
                left -= 1
            if sleepers:
                self._due.append(sleepers)
        if self._due:
            asyncio.get_running_loop().call_soon(self._wake_some)


class Bell:
    """Ringing it costs the same however many wait."""

    __slots__ = ("_sleepers", "_waker", "rings")

    def __init__(self, waker: Waker) -> None:
        self._waker = waker
        self._sleepers: _Sleepers = {}
        self.rings = 0

    def ring(self) -> None:
        self.rings += 1
        if self._sleepers:
            self._waker.wake(self._sleepers)
            self._sleepers = {}

    async def wait(self, rings: int) -> None:
        """Until it has rung more often than this."""
        if self.rings == rings:
            sleepers, sleeper = self._sleepers, asyncio.get_running_loop().create_future()
            sleepers[sleeper] = None
            try:
                await sleeper
            finally:
                sleepers.pop(sleeper, None)
