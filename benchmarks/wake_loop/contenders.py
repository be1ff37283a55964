"""How each contender is set up, sends a unit, works, and shows in its tables what it has done.

A peer is imported only by the processes that use it, so the other benchmarks run without it.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import asyncpg

from runroster_client import Client, NewWorker, Turn, Worker

CONVERSATIONS, MEMBERS = 320, 10
UNITS = CONVERSATIONS * MEMBERS
SENDERS = SLOTS = 32

Send = Callable[[int], Awaitable[object]]
NoteStart = Callable[[int], None]


class Contender(Protocol):
    # The time at which each unit so far was recorded as done, and how many rows show anything else.
    DONE_AT: ClassVar[str]
    NOT_DONE: ClassVar[str]
    WORKER_PROCESSES: ClassVar[int]
    database_url: str

    async def prepare(self) -> None: ...

    def sender(self) -> AbstractAsyncContextManager[Send]: ...

    async def work(self, note_start: NoteStart) -> None: ...


@dataclass
class Runroster:
    """All by default, but for the number of slots."""

    DONE_AT: ClassVar = "SELECT finished_at FROM agent_org_turns WHERE status = 'COMPLETED'"
    NOT_DONE: ClassVar = """SELECT (SELECT count(*) FROM agent_org_turns WHERE status <> 'COMPLETED')
        + (SELECT count(*) FROM agent_org_messages WHERE read_at IS NULL)"""
    WORKER_PROCESSES: ClassVar = 1
    database_url: str
    # A URL and a token.
    for_senders: tuple[str, str]
    for_workers: tuple[str, str]

    async def prepare(self) -> None:
        members = [NewWorker(f"member-{number}", agent_id="agent") for number in range(MEMBERS)]
        async with Client(*self.for_senders) as roster:
            for number in range(CONVERSATIONS):
                await roster.create_conversation(f"chat-{number}")
                await roster.create_run(f"chat-{number}", run_id=f"run-{number}", workers=members)

    @asynccontextmanager
    async def sender(self) -> AsyncIterator[Send]:
        async with Client(*self.for_senders) as roster:
            yield lambda unit: roster.send_group_message(
                f"run-{unit % CONVERSATIONS}",
                str(unit),
                to_member_id=f"member-{unit // CONVERSATIONS % MEMBERS}",
            )

    async def work(self, note_start: NoteStart) -> None:
        async with Client(*self.for_workers) as roster:
            worker = Worker(roster, concurrency=SLOTS)

            @worker.agent("agent")
            async def handle(turn: Turn) -> None:
                for message in turn.messages:
                    note_start(int(message.text))

            await worker.run()


@dataclass
class Procrastinate:
    """For throughput its manual advises async tasks, `concurrency`, and more worker processes.

    On 2 cores these settings were the fastest, of 1 to 4 processes with 1 to 8 connections each.
    """

    DONE_AT: ClassVar = "SELECT at FROM procrastinate_events WHERE type = 'succeeded'"
    NOT_DONE: ClassVar = (
        "SELECT count(*) FROM procrastinate_jobs WHERE status <> 'succeeded' OR attempts <> 1"
    )
    WORKER_PROCESSES: ClassVar = 2
    POOL_SIZE: ClassVar = 2
    database_url: str

    def _app(self, note_start: NoteStart = lambda _: None) -> Any:
        from procrastinate import App, PsycopgConnector

        app = App(connector=PsycopgConnector(conninfo=self.database_url, min_size=self.POOL_SIZE))

        @app.task(name="unit")
        async def handle(unit: int) -> None:
            note_start(unit)

        return app

    async def prepare(self) -> None:
        async with self._app().open_async() as app:
            await app.schema_manager.apply_schema_async()

    @asynccontextmanager
    async def sender(self) -> AsyncIterator[Send]:
        async with self._app().open_async() as app:
            yield lambda unit: app.tasks["unit"].defer_async(unit=unit)

    async def work(self, note_start: NoteStart) -> None:
        async with self._app(note_start).open_async() as app:
            await app.run_worker_async(
                concurrency=SLOTS // self.WORKER_PROCESSES, install_signal_handlers=False
            )


@dataclass
class PgQueuer:
    """As its guide to tuning advises: asyncpg, a pool for the senders, one connection for the worker, its autovacuum
    settings, and the largest batch that the slots allow. Its tables stay durable, as the others' are."""

    DONE_AT: ClassVar = "SELECT created FROM pgqueuer_log WHERE status = 'successful'"
    NOT_DONE: ClassVar = "SELECT count(*) FROM pgqueuer"
    WORKER_PROCESSES: ClassVar = 1
    POOL_SIZE: ClassVar = SENDERS
    database_url: str

    @asynccontextmanager
    async def _queries(self) -> AsyncIterator[Any]:
        from pgqueuer import AsyncpgPoolDriver, Queries

        async with asyncpg.create_pool(
            self.database_url, min_size=self.POOL_SIZE, max_size=self.POOL_SIZE
        ) as pool:
            yield Queries(AsyncpgPoolDriver(pool))

    async def prepare(self) -> None:
        async with self._queries() as queries:
            await queries.install()
            await queries.optimize_autovacuum()

    @asynccontextmanager
    async def sender(self) -> AsyncIterator[Send]:
        async with self._queries() as queries:
            yield lambda unit: queries.enqueue("unit", b"%d" % unit)

    async def work(self, note_start: NoteStart) -> None:
        from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager

        connection = await asyncpg.connect(self.database_url)
        manager = QueueManager(Queries(AsyncpgDriver(connection)))

        @manager.entrypoint("unit")
        async def handle(job: Job) -> None:
            note_start(int(job.payload or b""))

        try:
            await manager.run(batch_size=SLOTS // 2, max_concurrent_tasks=SLOTS)
        finally:
            await connection.close()
