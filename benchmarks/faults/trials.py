"""One trial: start everything, write while faults strike, let it settle, and clean up."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import product
from pathlib import Path
from random import Random

import asyncpg

from runroster.db.access import tokens
from runroster.db.actors import Scope
from runroster.db.engine import connections
from runroster.db.engine.database import Database
from runroster.migrations import runner

from . import mutations, processes
from .journal import Feed, Journal
from .picture import TENANTS, Conversation
from .postgres import Pair
from .replicas import Replica
from .subscribers import Subscriber
from .workload import Workload
from .writers import Writer

WRITERS = 32
WAITING_CLAIMERS = 8
SUBSCRIBERS_PER_CONVERSATION = 2
OPERATIONS_PER_ROUND_OF_FAULTS = 5000
# So that each fault strikes a system that is at work again.
OPERATIONS_BETWEEN_FAULTS = 100
SLOWEST_OPERATIONS_PER_SECOND = 20
# A freeze soon has every writer waiting, so many short ones try more writes than a long one would.
FREEZES_PER_FAULT = 10
FREEZE_SECONDS = 0.2

# What enforces an invariant that the workload tries to break and that Python leaves to PostgreSQL.
REMOVALS = {
    "one_live_run_per_conversation": "DROP INDEX one_live_run_per_conversation",
    "one_current_session_per_member": "DROP INDEX one_current_session_per_member",
    "one_running_turn_per_session": "DROP INDEX one_running_turn_per_session",
    "active_turns_name_one_run": "DROP TRIGGER active_turns_name_one_run ON agent_org_turns",
}
_QUIET = """SELECT NOT EXISTS (SELECT FROM agent_org_deletions)
AND NOT EXISTS (SELECT FROM agent_org_turns WHERE status = 'RUNNING' AND lease_expires_at IS NOT NULL)"""


@asynccontextmanager
async def run(
    operations: int,
    seed: int,
    *,
    with_faults: bool = True,
    without: Sequence[str] = (),
    on_fault: Callable[[int, str], None] = lambda done, fault: None,
) -> AsyncIterator[tuple[asyncpg.Connection, Journal]]:
    """A connection to the database as the trial left it, and the clients' journal."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="runroster-faults-")))
        # As root PostgreSQL runs as another user, who must be able to pass through.
        folder.chmod(0o711)  # noqa: ASYNC240
        trial = _Trial(folder, Random(seed), on_fault)
        stack.callback(trial.pair.kill)
        stack.callback(trial.kill_replicas)
        seconds = 3 * processes.PATIENCE_SECONDS + operations // SLOWEST_OPERATIONS_PER_SECOND
        try:
            async with asyncio.timeout(seconds):
                await trial.start([REMOVALS[name] for name in without])
                await trial.work(operations, with_faults)
        except TimeoutError:
            raise processes.Stuck(f"The trial did not end within {seconds} s.") from None
        trial.kill_replicas()
        trial.journal.server_errors += [error for replica in trial.replicas for error in replica.errors()]
        sql = await connections.connect(trial.pair.primary.url)
        stack.callback(sql.terminate)
        await sql.execute("ANALYZE")
        yield sql, trial.journal


class _Trial:
    def __init__(self, folder: Path, random: Random, on_fault: Callable[[int, str], None]) -> None:
        self.journal = Journal()
        self.pair = Pair(folder)
        self.replicas = [Replica(folder / f"server-{number}.log", self.pair.url) for number in (1, 2)]
        self._random, self._on_fault = random, on_fault
        # Apart, so that a seed gives the same faults however the clients' draws interleave.
        self._fate = Random(random.random())
        self._tokens: dict[str, str] = {}
        self._clients: list[Writer | Subscriber] = []
        self._faults: dict[str, Callable[[], Awaitable[None]]] = {
            "kill a server": self._kill_server,
            "kill the primary": lambda: self.pair.crash(self.pair.primary),
            "kill the standby": lambda: self.pair.crash(self.pair.standby),
            "kill the primary and promote the standby": self.pair.fail_over,
            "freeze the standby": self._freeze_standby,
            "drop the database's connections": self.pair.drop_connections,
            "drop the clients' connections": self._drop_clients,
        }

    async def start(self, statements: list[str]) -> None:
        await self.pair.start()
        await runner.migrate(self.pair.url)
        for statement in statements:
            await self.pair.primary.ask(statement)
        async with Database.open(self.pair.url, pool_size=1) as database:
            holders = [*product(mutations.NAMES, ("admin", "worker")), ("subscriber", "reader")]
            for (purpose, role), tenant in product(holders, TENANTS):
                name, scope = (
                    mutations.token_name(purpose, role, tenant),
                    Scope(tenant, None) if tenant else None,
                )
                self._tokens[name] = await tokens.create(database, name, role, scope)
        async with asyncio.TaskGroup() as group:
            for replica in self.replicas:
                group.create_task(replica.start())

    def kill_replicas(self) -> None:
        for replica in self.replicas:
            replica.kill()

    async def work(self, operations: int, with_faults: bool) -> None:
        following: list[asyncio.Task[None]] = []

        def subscribe(conversation: Conversation) -> None:
            token = self._tokens[mutations.token_name("subscriber", "reader", conversation.tenant)]
            for feed in (Feed(conversation.id) for _ in range(SUBSCRIBERS_PER_CONVERSATION)):
                subscriber = Subscriber(feed, self._random, self.replicas, token)
                self.journal.feeds.append(feed)
                self._clients.append(subscriber)
                following.append(group.create_task(subscriber.follow()))

        async with asyncio.TaskGroup() as group:
            workload = Workload(self._random, subscribe)
            striking = group.create_task(self._strike(operations, with_faults))
            plans = [workload.next] * WRITERS + [workload.next_waiting_claim] * WAITING_CLAIMERS
            writers = {Writer(self._random, self.replicas, self._tokens): plan for plan in plans}
            self._clients += writers
            await asyncio.gather(
                *(writer.work(plan, self.journal, striking.done) for writer, plan in writers.items())
            )
            await self._settle()
            for task in following:
                task.cancel()

    async def _strike(self, operations: int, with_faults: bool) -> None:
        """Ends once every fault has struck and enough operations are done."""
        rounds = max(1, operations // OPERATIONS_PER_ROUND_OF_FAULTS) if with_faults else 0
        names = list(self._faults)
        schedule = [name for _ in range(rounds) for name in self._fate.sample(names, len(names))]
        for index, name in enumerate(schedule, 1):
            await self._reach(operations * index // (len(schedule) + 1))
            self._on_fault(len(self.journal.operations), name)
            await self._faults[name]()
            self.journal.faults.append(name)
        await self._reach(operations)

    async def _reach(self, count: int) -> None:
        done = self.journal.operations
        count = max(count, len(done) + OPERATIONS_BETWEEN_FAULTS)

        async def has_grown() -> bool:
            for replica in self.replicas:
                replica.require_alive()
            return len(done) > before

        while (before := len(done)) < count:
            await processes.until(has_grown, "any operation to be answered")

    async def _kill_server(self) -> None:
        replica = self._fate.choice(self.replicas)
        replica.kill()
        await replica.start()

    async def _freeze_standby(self) -> None:
        for _ in range(FREEZES_PER_FAULT):
            with self.pair.standby.frozen():
                start = time.monotonic()
                await asyncio.sleep(FREEZE_SECONDS)
                self.journal.freezes.append((start, time.monotonic()))
            await asyncio.sleep(FREEZE_SECONDS)

    async def _drop_clients(self) -> None:
        for client in self._clients:
            client.hang_up()

    async def _settle(self) -> None:
        """Waits until the watchdogs have nothing left to write, and the subscribers nothing left to read."""

        async def is_quiet() -> bool:
            # A watchdog that logs errors may never finish, and the trial has failed already.
            return any(replica.errors() for replica in self.replicas) or await self.pair.primary.ask(_QUIET)

        await processes.until(is_quiet, "every deletion to be purged and every lease to lapse")
        query = "SELECT array_agg((conversation_id, last_event_sequence)) FROM agent_org_conversations"
        last = dict(await self.pair.primary.ask(query))

        async def caught_up() -> bool:
            return all(
                feed.refusals or feed.position >= last.get(feed.conversation_id, float("inf"))
                for feed in self.journal.feeds
            )

        # A feed that stays behind is for the checker to report.
        with suppress(processes.Stuck):
            await processes.until(caught_up, "the feeds")
