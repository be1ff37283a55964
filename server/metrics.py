"""Prometheus metrics. Every label value comes from a fixed list."""

import os

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from ..db.errors import Code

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

requests = _gauge("requests_in_flight", "HTTP requests being read or executed.")
sockets = _gauge("sockets", "Open WebSockets.")
socket_operations = _gauge("socket_operations", "Subscriptions and other operations running on WebSockets.")
pool_open = _gauge("pool_open", "Open connections in the database pool.")
pool_in_use = _gauge("pool_in_use", "Pool connections that are checked out.")
pool_waiting = _gauge("pool_waiting", "Callers waiting for a pool connection.")


def render() -> bytes:
    if SHARED_FOLDER not in os.environ:
        return generate_latest(_registry)
    every_worker = CollectorRegistry()
    multiprocess.MultiProcessCollector(every_worker)
    return generate_latest(every_worker)
