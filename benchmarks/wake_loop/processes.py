"""The processes that send and work, and counting processes' CPU time."""

import asyncio
import multiprocessing
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import psutil
import uvloop

from .contenders import SENDERS, Contender

Role = Callable[[Contender, Connection], Coroutine[Any, Any, None]]


class Child(NamedTuple):
    process: psutil.Process
    pipe: Connection

    def ask(self, question: Any) -> Any:
        self.pipe.send(question)
        return self.pipe.recv()


@contextmanager
def child(role: Role, contender: Contender) -> Iterator[Child]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_main, args=(role, contender, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        yield Child(psutil.Process(process.pid), ours)
    finally:
        ours.close()
        process.join(5)
        process.kill()


def _main(role: Role, contender: Contender, pipe: Connection) -> None:
    with suppress(EOFError):
        uvloop.run(role(contender, pipe))


async def _answer(pipe: Connection, answer: Callable[[Any], Awaitable[Any]]) -> None:
    """Until the benchmark closes the pipe, or dies."""
    pipe.send("ready")
    while True:
        pipe.send(await answer(await asyncio.to_thread(pipe.recv)))


async def send(contender: Contender, pipe: Connection) -> None:
    """Is asked for units and the seconds between them, and answers with the time at which each was sent."""
    async with contender.sender() as send_one:

        async def send_all(question: tuple[range, float | None]) -> dict[int, float]:
            (units, interval), times, began = question, {}, time.time()
            unsent = iter(units)

            async def one_sender() -> None:
                for unit in unsent:
                    if interval:
                        await asyncio.sleep(began + (unit - units.start) * interval - time.time())
                    times[unit] = time.time()
                    await send_one(unit)

            await asyncio.gather(*(one_sender() for _ in range(SENDERS)))
            return times

        await _answer(pipe, send_all)


async def work(contender: Contender, pipe: Connection) -> None:
    """Answers with the units that it has started since it was last asked, and when."""
    starts: list[tuple[int, float]] = []
    working = asyncio.create_task(contender.work(lambda unit: starts.append((unit, time.time()))))

    async def take_starts(_: None) -> list[tuple[int, float]]:
        if working.done():
            working.result()
        taken, starts[:] = starts[:], []
        return taken

    try:
        await _answer(pipe, take_starts)
    finally:
        working.cancel()
        await asyncio.wait([working])


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """With that of their children which have ended."""
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total
