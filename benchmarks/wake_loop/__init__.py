"""The loop that every team runs, through the Python client, against two job queues on the same PostgreSQL.

A unit is one message stored, handed to a waiting worker, and its Turn finished. For Procrastinate and PgQueuer it is
one job deferred, run and recorded. Each contender has a database of its own, with fsync on, and an empty handler.
Its 32 senders are one process, which sends each unit by itself and awaits its commit. Its 32 worker slots are in
other processes. All run on uvloop. `contenders.py` has each one's settings.

- Throughput. A round sends 3,200 units as fast as the senders can: for Runroster, one to each of the 10 workers of
  320 Conversations, so that no two share a Turn. It is timed from the first send until 99% are recorded, by the times
  in the contender's own tables. The last 1% is left out because PgQueuer records its last jobs on a timer.
- From send to start. One unit every 20 ms, for `--seconds` a round, timed from just before the send to the handler's
  first line. The median and p99 are of all rounds together.
- CPU time is the kernel's count over a whole throughput round, for the senders and workers, the servers, and all of
  PostgreSQL's processes.
- With two replicas, the senders use one server and the workers the other, and both connect straight to PostgreSQL.

The contenders take turns in each round, after one round of warming up, and a figure is the median of `--rounds`.
After each round the handlers must have seen every unit exactly once, and the tables must show each as done.
"""

import asyncio
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

from runroster.migrations import runner

from ..figures import Figure
from ..stand import Stand, settle, sql
from . import processes
from .contenders import UNITS, Contender, PgQueuer, Procrastinate, Runroster
from .processes import Child

LIGHT_LOAD_PER_SECOND = 50
PATIENCE_SECONDS = 120


class Cpu(NamedTuple):
    client: float
    server: float
    postgres: float


@dataclass
class Trial:
    name: str
    contender: Contender
    sender: Child
    workers: list[Child]
    servers: list[psutil.Process]
    postmaster: psutil.Process
    sent: int = 0
    rates: list[float] = field(default_factory=list)
    # In milliseconds, and the first for each unit.
    costs: list[Cpu] = field(default_factory=list)
    delays: list[float] = field(default_factory=list)

    def throughput(self) -> None:
        before = self._cpu()
        sends, _, recorded = self._round(UNITS, None)
        counted = UNITS * 99 // 100
        self.rates.append(counted / (recorded[counted - 1] - min(sends.values())))
        self.costs.append(
            Cpu(*(1000 * (new - old) / UNITS for new, old in zip(self._cpu(), before, strict=True)))
        )

    def latency(self, seconds: int) -> None:
        sends, starts, _ = self._round(seconds * LIGHT_LOAD_PER_SECOND, 1 / LIGHT_LOAD_PER_SECOND)
        self.delays += [1000 * (starts[unit] - sent) for unit, sent in sends.items()]

    def _round(
        self, count: int, interval: float | None
    ) -> tuple[dict[int, float], dict[int, float], list[float]]:
        """When each unit was sent and started, and the times at which they were recorded, in order."""
        earlier, units = self.sent, range(self.sent, self.sent + count)
        self.sent += count
        sends, deadline = self.sender.ask((units, interval)), time.monotonic() + PATIENCE_SECONDS
        starts: list[tuple[int, float]] = []
        recorded: list[float] = []
        while len(recorded) < self.sent and time.monotonic() < deadline:
            time.sleep(0.15)
            starts += [start for worker in self.workers for start in worker.ask(None)]
            if len(starts) >= count:
                rows = sql(self.contender.database_url, lambda tables: tables.fetch(self.contender.DONE_AT))
                recorded = sorted(row[0].timestamp() for row in rows)
        starts += [start for worker in self.workers for start in worker.ask(None)]
        left = sql(self.contender.database_url, lambda tables: tables.fetchval(self.contender.NOT_DONE))
        if sorted(unit for unit, _ in starts) != list(units) or len(recorded) != self.sent or left:
            raise SystemExit(
                f"{self.name} was sent {count} units. It started {len(starts)}, of which {len(dict(starts))} "
                f"differ, recorded {len(recorded) - earlier}, and has {left} rows that are not done."
            )
        return sends, dict(starts), recorded[earlier:]

    def _cpu(self) -> Cpu:
        clients = [child.process for child in (self.sender, *self.workers)]
        groups = clients, self.servers, [self.postmaster, *self.postmaster.children()]
        return Cpu(*map(processes.cpu_seconds, groups))

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    @property
    def cost(self) -> Cpu:
        return Cpu(*map(statistics.median, zip(*self.costs, strict=True)))

    def delay(self, percentile: int) -> float:
        return statistics.quantiles(self.delays, n=100, method="inclusive")[percentile - 1]


def open_trial(
    stack: ExitStack, stand: Stand, name: str, contender: Contender, servers: list[psutil.Process]
) -> Trial:
    asyncio.run(contender.prepare())
    checkpointer = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'"
    postmaster = psutil.Process(
        psutil.Process(sql(stand.postgres_url, lambda c: c.fetchval(checkpointer))).ppid()
    )
    sender = stack.enter_context(processes.child(processes.send, contender))
    workers = [
        stack.enter_context(processes.child(processes.work, contender))
        for _ in range(contender.WORKER_PROCESSES)
    ]
    return Trial(name, contender, sender, workers, servers, postmaster)


def open_runroster(stack: ExitStack, stand: Stand, name: str, replicas: int) -> Trial:
    url = stack.enter_context(stand.empty_database())
    asyncio.run(runner.migrate(url))
    servers = [stack.enter_context(stand.runroster(url)) for _ in range(replicas)]
    tokens = [
        stand.command(url, "token", "create", role, "--role", role) for role in ("coordinator", "worker")
    ]
    contender = Runroster(url, (servers[0].url, tokens[0]), (servers[-1].url, tokens[1]))
    return open_trial(stack, stand, name, contender, [server.process for server in servers])


def run(stand: Stand, trials: list[Trial]) -> None:
    for trial in trials:
        trial.throughput()
        trial.rates.clear()
        trial.costs.clear()
        settle(trial.contender.database_url)
    for _ in range(stand.rounds):
        for trial in trials:
            trial.throughput()
            trial.latency(stand.seconds)
    for trial in trials:
        rates = " ".join(f"{rate:.0f}" for rate in trial.rates)
        cost = ", ".join(f"{part} {amount:.3f}" for part, amount in trial.cost._asdict().items())
        delays = f"median {trial.delay(50):.1f} ms, p99 {trial.delay(99):.1f} ms"
        print(f"{trial.name}: {rates} units/s; {delays}; CPU ms a unit: {cost}", file=sys.stderr)


def measure(stand: Stand) -> Iterator[Figure]:
    with ExitStack() as stack:
        one = open_runroster(stack, stand, "one server", 1)
        two = open_runroster(stack, stand, "two replicas", 2)
        procrastinate, pgqueuer = peers = [
            open_trial(stack, stand, peer.__name__, peer(stack.enter_context(stand.empty_database())), [])
            for peer in (Procrastinate, PgQueuer)
        ]
        run(stand, [one, two, *peers])
    for ours in (one, two):
        name = f"Wake loop, {ours.name}"
        yield Figure(
            name, "units/s", ours.rate, procrastinate.name, procrastinate.rate, 2 if ours is one else None
        )
        yield Figure(name, "units/s", ours.rate, pgqueuer.name, pgqueuer.rate)
        for label, percentile, goal in (("median", 50, 10), ("p99", 99, 30)):
            row = f"Send to start, {label}, {ours.name}", "ms", ours.delay(percentile)
            yield Figure(*row, "the goal", goal, at_most=1)
            if ours is one:
                yield from (Figure(*row, peer.name, peer.delay(percentile)) for peer in peers)
    for peer in peers:
        yield Figure("CPU time a unit, all processes", "ms", sum(one.cost), peer.name, sum(peer.cost))
    for part, amount in zip(("the client", "the server", "PostgreSQL"), one.cost, strict=True):
        yield Figure(f"CPU time a unit, in {part}", "ms", amount, "all processes", sum(one.cost))
