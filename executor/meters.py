"""How an execution shares its process with others."""

import asyncio
from typing import Protocol


class Meter(Protocol):
    @property
    def held(self) -> int:
        """Zero while the execution is so small that it need not ask whether to pause."""
        ...

    def note(self, size: int) -> None:
        """The answer has come to take about so many more bytes of memory."""

    def must_pause(self) -> bool: ...

    async def pause(self) -> None: ...


class Unmetered:
    """Counts nothing, and gives other tasks a turn whenever a part of the answer has been built."""

    held = 0

    def note(self, size: int) -> None:
        pass

    def must_pause(self) -> bool:
        return True

    async def pause(self) -> None:
        await asyncio.sleep(0)


UNMETERED = Unmetered()
