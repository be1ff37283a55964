"""Prometheus metrics. Every label value comes from a fixed list."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from ..db.errors import Code, Refusal

# With this variable set before it is imported, prometheus_client keeps values in files that workers share.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

_registry = CollectorRegistry()


def _gauge(name: str, description: str) -> Gauge:
    return Gauge(f"runroster_{name}", description, registry=_registry, multiprocess_mode="livesum")


_seconds = Histogram(
    "runroster_request_seconds",
    "Time to answer a request, or one Event of a subscription.",
    ["transport", "operation"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30),
    registry=_registry,
)
_errors = Counter("runroster_errors", "Answers that held an error, by code.", ["code"], registry=_registry)

_OPERATIONS = ("query", "mutation", "subscription", "refused")
http_seconds = {operation: _seconds.labels("http", operation) for operation in _OPERATIONS}
socket_seconds = {operation: _seconds.labels("websocket", operation) for operation in _OPERATIONS}
errors = {code.value: _errors.labels(code.value) for code in Code}
watchdog_failures = Counter("runroster_watchdog_failures", "Watchdog rounds that failed.", registry=_registry)

requests = _gauge("requests_in_flight", "Queries and mutations being read, executed or sent.")
bytes_in_flight = _gauge("bytes_in_flight", "What operations hold of the budget of memory.")
sockets = _gauge("sockets", "Open WebSockets.")
socket_operations = _gauge("socket_operations", "Subscriptions and other operations running on WebSockets.")
waiting_claims = _gauge("waiting_claims", "Claims that are waiting for a wake.")
pool_open = _gauge("pool_open", "Open connections in the database pool.")
pool_in_use = _gauge("pool_in_use", "Pool connections that are checked out.")
pool_waiting = _gauge("pool_waiting", "Callers waiting for a pool connection.")


# These are of the whole database, so each replica reports the same.
_BACKLOG = [
    Gauge(f"runroster_{name}", description, registry=_registry, multiprocess_mode="mostrecent")
    for name, description in {
        "wakes_due": "Members that a claim could wake now.",
        "oldest_due_wake_seconds": "For how long the one that has waited longest has been due.",
        "stalled_runs": "Live Runs that show a stall.",
    }.items()
]
SCRAPE_SECONDS = 2


class Backlog:
    """Measuring it reads every live Run, and a scrape needs no token. So it takes a twentieth of the time at most."""

    def __init__(self, measure: Callable[[], Awaitable[tuple[float, ...]]]) -> None:
        self._measure = measure
        self._task: asyncio.Task[None] | None = None
        self._rest_until = 0.0

    async def sample(self) -> None:
        """If that fails or takes long, the gauges keep their last values."""
        if (self._task is None or self._task.done()) and monotonic() >= self._rest_until:
            self._task = asyncio.create_task(self._set_gauges())
        if self._task is not None:
            await asyncio.wait([self._task], timeout=SCRAPE_SECONDS)

    async def _set_gauges(self) -> None:
        started = monotonic()
        with suppress(Refusal):
            for gauge, value in zip(_BACKLOG, await self._measure(), strict=True):
                gauge.set(value)
            self._rest_until = started + 20 * (monotonic() - started)


def render() -> bytes:
    if SHARED_FOLDER not in os.environ:
        return generate_latest(_registry)
    every_worker = CollectorRegistry()
    multiprocess.MultiProcessCollector(every_worker)
    return generate_latest(every_worker)
