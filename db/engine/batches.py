"""Concurrent writes that share a transaction and its statements, as concurrent reads share a statement.

Each write is an ordinary coroutine. They are stepped side by side: when all have come to a lookup, each kind of
lookup runs once for all its keys. A write only notes its changes, and those of the writes that were not refused
are sent together at the end. So a refusal has nothing to undo. A write that needs any other statement, and all of
them if a statement fails, run again in transactions of their own.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from itertools import groupby, islice, zip_longest
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import asyncpg

from ..actors import Party
from ..errors import Refusal
from . import pending
from .lines import Busy
from .pending import Stage
from .shares import FairQueue
from .statements import Statement

# One gathers the next writes while the other waits for its commit.
MOST_AT_ONCE = 2
MOST_WRITES = 64
# A write that is held up by another lock than its Conversation's must not hold up the rest.
LOCK_TIMEOUT = "50ms"


class Channel(Protocol):
    """How a write reaches the database."""

    def look_up(
        self, statement: Statement[..., Any], calls: Sequence[tuple[Any, ...]]
    ) -> Awaitable[list[Any]]: ...

    def run(self, text: str, *arguments: Any) -> Awaitable[list[Any]]: ...


class Alone(NamedTuple):
    """The channel of a write that has a transaction to itself."""

    connection: asyncpg.Connection

    def look_up(
        self, statement: Statement[..., Any], calls: Sequence[tuple[Any, ...]]
    ) -> Awaitable[list[Any]]:
        return self.connection.fetch(statement.compiled.text, *statement.encode(calls))

    def run(self, text: str, *arguments: Any) -> Awaitable[list[Any]]:
        return self.connection.fetch(text, *arguments)


class CannotShare(Exception):
    """Ends a write's attempt, of which nothing was stored, because it needs a transaction of its own."""


class _Read(NamedTuple):
    statement: Statement[..., Any]
    key: tuple[Any, ...]

    def __await__(self) -> Generator[Any, list[Any], list[Any]]:
        return (yield self)


class _Shared:
    def look_up(
        self, statement: Statement[..., Any], calls: Sequence[tuple[Any, ...]]
    ) -> Awaitable[list[Any]]:
        if len(calls) > 1:
            raise CannotShare
        return _Read(statement, calls[0])

    def run(self, text: str, *arguments: Any) -> Awaitable[list[Any]]:
        raise CannotShare


# A write's work gives its result, and the changes that are still to be sent.
Work = Callable[[Channel], Coroutine[Any, Any, tuple[Any, list[Stage]]]]


class _Job:
    __slots__ = ("answer", "error", "result", "stages", "steps", "work")

    steps: Coroutine[Any, Any, tuple[Any, list[Stage]]]

    def __init__(self, work: Work) -> None:
        self.work = work
        self.answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.result: Any = None
        self.error: BaseException | None = None
        self.stages: list[Stage] = []

    def step(self, rows: list[Any] | None) -> _Read | None:
        """Run to its next lookup, or to its end."""
        try:
            if not self.answer.cancelled():
                return self.steps.send(rows)
        except StopIteration as end:
            self.result, self.stages = end.value
        except (Busy, CannotShare, Refusal) as error:
            # A traceback would refer back to this job, and keep its whole batch for the garbage collector.
            self.error = error.with_traceback(None)
        except Exception as error:
            self.error = error
        return None

    def settle(self, failure: BaseException | None) -> None:
        if self.answer.done():
            return
        if error := failure or self.error:
            self.answer.set_exception(error)
        else:
            self.answer.set_result(self.result)


class Batches:
    def __init__(self, transaction: Callable[..., Awaitable[None]]) -> None:
        self._transaction = transaction
        self._queue: FairQueue[_Job] = FairQueue()
        self._tasks: set[asyncio.Task[None]] = set()
        # Transactions that are running, and whether one of them has yet to take its writes from the queue.
        self._running = 0
        self._gathering = False

    def submit(self, party: Party, work: Work) -> Awaitable[Any]:
        """The work's result, once it is committed."""
        job = _Job(work)
        self._queue.push(party, job)
        self._start()
        return job.answer

    async def close(self) -> None:
        await asyncio.gather(*self._tasks)

    def _start(self) -> None:
        if self._queue.families and not self._gathering and self._running < MOST_AT_ONCE:
            self._running += 1
            self._gathering = True
            task = asyncio.create_task(self._run())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def _take(self) -> list[_Job]:
        jobs = [job for _, job in islice(iter(self._queue.pop, None), MOST_WRITES)]
        self._gathering = False
        self._start()
        return jobs

    async def _run(self) -> None:
        jobs: list[_Job] = []

        async def work(connection: asyncpg.Connection) -> None:
            # Taken only now, so that those that came while the transaction began are in it.
            jobs.extend(self._take())
            try:
                await _run_together(connection, jobs)
            except asyncpg.PostgresError, ValueError:
                raise CannotShare from None

        failure = None
        try:
            await self._transaction(work, LOCK_TIMEOUT)
        except asyncpg.PostgresError:
            failure = CannotShare()
        except Exception as error:
            failure = error
        self._running -= 1
        for job in jobs or self._take():
            job.settle(failure)
        self._start()


async def _run_together(connection: asyncpg.Connection, jobs: list[_Job]) -> None:
    channel = _Shared()
    for job in jobs:
        job.steps = job.work(channel)
    try:
        reads = [(job, job.step(None)) for job in jobs]
        while reads:
            by_statement: dict[Statement[..., Any], list[tuple[_Job, tuple[Any, ...]]]] = {}
            for job, read in reads:
                if read is not None:
                    by_statement.setdefault(read.statement, []).append((job, read.key))
            reads = []
            for statement, askers in by_statement.items():
                rows = await Alone(connection).look_up(statement, [key for _, key in askers])
                found = {number: list(own) for number, own in groupby(rows, itemgetter(0))}
                reads += [(job, job.step(found.get(number, []))) for number, (job, _) in enumerate(askers, 1)]
    finally:
        for job in jobs:
            job.steps.close()
    # Each write has another Conversation, so their changes never touch the same row.
    for stages in zip_longest(*(job.stages for job in jobs if not job.answer.cancelled())):
        await connection.fetch(*pending.bound(pending.merged(filter(None, stages))))
