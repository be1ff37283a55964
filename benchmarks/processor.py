"""The processor time that a server and its PostgreSQL backends use. Other work on the machine changes it little."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import psutil

from . import wrk
from .stand import Server, Stand, sql

_BACKENDS = """SELECT pid FROM pg_stat_activity WHERE datname = current_database()
AND application_name = current_setting('application_name') AND pid <> pg_backend_pid()"""


def stopwatch(server: Server, url: str) -> Callable[[], float]:
    """A function that gives the seconds used since this call.

    `url` is the server's own. Servers that share a database must differ in their URLs' `application_name`.
    """

    def read() -> dict[int, float]:
        seconds = {}
        for (pid,) in [(server.process.pid,), *sql(url, lambda connection: connection.fetch(_BACKENDS))]:
            with suppress(psutil.NoSuchProcess):
                seconds[pid] = sum(psutil.Process(pid).cpu_times()[:2])
        return seconds

    before = read()
    return lambda: sum(seconds - before.get(pid, 0) for pid, seconds in read().items())


def brief(stand: Stand) -> Stand:
    """With timings a fifth as long, which is enough for processor time."""
    return replace(stand, seconds=max(1, stand.seconds // 5))


def compare(stand: Stand, *contenders: tuple[Server, str, Callable[[], wrk.Timing]]) -> list[float]:
    """Milliseconds for each request. A contender is a server, its database, and a load of one timing's length."""

    def on_processor(server: Server, url: str, load: Callable[[], wrk.Timing]) -> wrk.Timing:
        used = stopwatch(server, url)
        timing = load()
        return timing._replace(per_second=timing.per_second * stand.seconds / used())

    timings = wrk.interleaved(stand.rounds, *(partial(on_processor, *each) for each in contenders))
    return [1e3 / timing.per_second for timing in timings]
