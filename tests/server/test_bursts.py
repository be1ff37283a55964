"""A burst must not stop the event loop: not by its own work, and not by what it leaves for the garbage collector."""

import asyncio
import gc
import threading
from collections import Counter
from contextlib import contextmanager

from runroster.executor import documents
from runroster.resolvers.budgets import accounts
from runroster.server import connections
from runroster.server.http import interruptions
from support import databases, lineups, sockets

ANSWER = {"data": {"__typename": "Query"}}


@contextmanager
def litter():
    """Afterwards it counts, by the name of their type, the objects that only the collector could free."""
    found = Counter()
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield found
        gc.collect()
        found.update(type(each).__name__ for each in gc.garbage)
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


async def test_writes_that_waited_or_were_refused_leave_no_cycles(team, locked, monkeypatch):
    monkeypatch.setattr(interruptions, "GRACE_SECONDS", 0)
    with litter() as found:
        async with locked() as waiters:
            sends = team.send("m"), team.send("n"), team.send("o", "nobody")
            outcomes = asyncio.gather(*map(lineups.outcome, sends))
            await waiters(3)
        assert await outcomes == [{"changed": True}, {"changed": True}, "NOT_FOUND"]
    assert {name: found[name] for name in ("Interrupter", "Write", "Execution") if found[name]} == {}


async def test_many_tokens_that_bring_one_new_document_do_not_each_have_it_validated(server, monkeypatch):
    maker, texts, read = await server.client("admin"), [], documents.read
    made = [await maker.with_token("READER", tenant="t") for _ in range(30)]
    may_go_on = threading.Event()

    def held_read(schema, text, limits):
        texts.append(text)
        may_go_on.wait(30)
        return read(schema, text, limits)

    async def all_have_come():
        return server.app.admission.requests.used == len(made)

    monkeypatch.setattr(documents, "read", held_read)
    answers = asyncio.gather(*(each.send("query New { __typename }") for each in made))
    await databases.until(all_have_come)
    may_go_on.set()
    assert await answers == [ANSWER] * len(made)
    # A thread is free again a moment before its document is in the cache.
    assert 1 <= len(texts) <= 2 * accounts.THREADS


async def test_handshakes_that_come_together_are_spread_over_rounds_of_the_loop():
    queue, done, counts = connections.Connections(0), [], []
    for number in range(10):
        queue.queue_handshake(lambda number=number: done.append(number))
    for _ in range(5):
        await asyncio.sleep(0)
        counts.append(len(done))
    assert (counts, done) == ([0, 4, 8, 10, 10], list(range(10)))


async def test_sockets_that_open_together_are_all_served(server, api):
    async def ask():
        async with sockets.connect(server.url, api.token) as socket:
            return await socket.execute("{ __typename }")

    assert await asyncio.gather(*(ask() for _ in range(50))) == [ANSWER] * 50
