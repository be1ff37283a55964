"""Every list, with each order and each combination of filters and scope, on the data of `lopsided.py`.

First the plans are checked on the full data. Each list is read with every combination of `first`, `last`, `after`,
`before`, `since` and `until` under EXPLAIN ANALYZE, and a scan that reads much more than its page stops the benchmark.

Then each is timed over HTTP, in turns with the same request on a tenth of the data: pages of 20, from the start and
from a cursor in the middle. A row gives the median time of the combination that came off worst.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from random import Random
from statistics import median
from time import perf_counter

from runroster.db.actors import SYSTEM, Scope
from runroster.server.api import Api

from . import costs, lopsided, pages
from .figures import Figure
from .stand import Server, Stand

NAME = "large"
# A page and one more row, for each of a few values that are merged.
MOST_ROWS = 7 * (pages.PAGE_SIZE + 1)
REQUESTS_PER_ROUND = 10

_TIMED = pages.Depth(), pages.Depth(after=pages.NEAR)


async def unbounded(url: str, most_depths: int | None = None) -> list[str]:
    """Each request in which a scan read too much. A list is read at all its depths, or at a sample of them."""
    found, random = [], Random(0)
    async with costs.ExplainedDatabase.open(url, pool_size=1) as database, Api.open(database) as api:
        for each in pages.every_list(NAME):
            depths = list(each.depths())
            for depth in random.sample(depths, len(depths))[:most_depths]:
                answer = await api.execute(each.query(depth), None, SYSTEM._replace(scope=each.scope))
                data = answer.get("data") or {}
                # An empty first page would be bounded with little merit.
                needs_rows = depth == pages.Depth() and not _may_be_empty(each)
                if "errors" in answer or (needs_rows and not data.get("parent", data)["page"]["edges"]):
                    raise AssertionError(f"{each.query(depth)} in {each.scope} gave {answer}")
                excesses = (
                    excess for plan in database.take_plans() for excess in costs.excesses(plan, MOST_ROWS)
                )
                found += [
                    f"{each.title} {each.arguments} {each.scope} {depth}: {excess}" for excess in excesses
                ]
    return found


def _may_be_empty(each: pages.List) -> bool:
    """The large Conversation's one live Run is not paused, and has no pending approval."""
    return each.scope == Scope(None, NAME) and each.title in ("runs by ACTIVITY", "pendingApprovals")


def measure(stand: Stand) -> Iterator[Figure]:
    full_url, tenth_url = (
        stand.filled(f"lopsided_{runs}", partial(lopsided.fill, name=NAME, runs=runs))
        for runs in (stand.runs, stand.runs // 10)
    )
    if found := asyncio.run(unbounded(full_url)):
        raise SystemExit("\n".join(["These lists read too much:", *found]))

    with stand.runroster(full_url) as full, stand.runroster(tenth_url) as tenth:
        callers = _by_scope(full), _by_scope(tenth)
        every_list = sorted(pages.every_list(NAME), key=lambda each: each.title)
        for title, lists in groupby(every_list, lambda each: each.title):
            times = (
                _times(stand, [servers[each.scope] for servers in callers], each.query(depth, size=20))
                for each in lists
                for depth in _TIMED
            )
            large, small = max(times, key=lambda pair: pair[0] / pair[1])
            yield Figure(title, "ms", large, "a tenth of the data", small, at_most=1.3)


def _by_scope(server: Server) -> dict[Scope | None, Server]:
    return {
        None: server,
        Scope(NAME, None): replace(server, token=server.token_for("READER", tenant=NAME)),
        Scope(None, NAME): replace(server, token=server.token_for("READER", conversationId=NAME)),
    }


def _times(stand: Stand, servers: list[Server], query: str) -> list[float]:
    def time(server: Server) -> float:
        started = perf_counter()
        server.ask({"query": query})
        return (perf_counter() - started) * 1e3

    turns = [list(map(time, servers)) for _ in range(stand.rounds * REQUESTS_PER_ROUND)]
    return list(map(median, zip(*turns, strict=True)))
