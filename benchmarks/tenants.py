"""What scopes cost reads: a tenant's token, very many tenants, and very many tokens.

Each figure is the processor time of the server and its PostgreSQL backends for one request, under wrk.

- For a tenant's token against an unscoped one, all Conversations are that tenant's, so both read the same rows.
- For many tenants, 10,000 Conversations with no Run are added. The tenant that reads has every tenth Conversation,
  and the rest are shared among 9 others or among 9,999. These requests have no key, so they come on one connection,
  where they cannot share their rows. The others come on 32.
- The 10,000 tokens come from `createToken` and are used in turn. They have a server of their own, because checking
  them again and again is most of their cost, and one server for both sides would charge that to both.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import asyncpg

from . import dataset, processor, reads, shapes, wrk
from .figures import Figure
from .stand import Server, Stand

MANY = 10_000
CONNECTIONS = 32

_READS = shapes.TIMELINE, shapes.OWNER
_FIRST_PAGES = {
    "runs": "{ runs { nodes { runId status createdAt } pageInfo { hasNextPage endCursor } } }",
    "conversations": "{ conversations { nodes { conversationId title } pageInfo { hasNextPage endCursor } } }",
}


def scopes(stand: Stand) -> Iterator[Figure]:
    stand = processor.brief(stand)
    url = _database(stand, tenants=1)
    with stand.runroster(url) as unscoped:
        servers = _for_tenant(unscoped), unscoped
        for read in _READS:
            sides = [
                (each, url, reads.contender(stand, each, read, stand.runs, CONNECTIONS)) for each in servers
            ]
            ours, theirs = processor.compare(stand, *sides)
            yield Figure(f"{read.name} with a tenant's token", "ms", ours, "no scope", theirs, at_most=1.05)
    yield from _among_tenants(stand)


def _among_tenants(stand: Stand) -> Iterator[Figure]:
    urls = [_database(stand, tenants, more_conversations=MANY) for tenants in (MANY, 10)]
    with stand.runroster(urls[0]) as crowded, stand.runroster(urls[1]) as roomy:
        servers = _for_tenant(crowded), _for_tenant(roomy)
        for name, query in _FIRST_PAGES.items():
            answers = [server.ask({"query": query})[name] for server in servers]
            if answers[0] != answers[1] or not answers[0]["pageInfo"]["hasNextPage"]:
                raise SystemExit(f"The tenant's first pages of {name} differ or are short: {answers}")
            loads = [partial(wrk.load, server, [{"query": query}], 1, stand.seconds) for server in servers]
            many, few = processor.compare(stand, *zip(servers, urls, loads, strict=True))
            title = f"a tenant's {name} among {MANY:,} tenants"
            yield Figure(title, "ms", many, "10 tenants", few, at_most=1.05)


def tokens(stand: Stand) -> Iterator[Figure]:
    # A timing spans several of the server's checks, which come about once a second.
    stand = replace(stand, seconds=max(1, stand.seconds * 3 // 5))
    with stand.temporary(_database(stand, tenants=1)) as url:
        urls = [f"{url}&application_name={name}" for name in ("many", "one")]
        with stand.runroster(urls[0]) as first, stand.runroster(urls[1]) as second:
            secrets = deque(first.token_for("READER", tenant=dataset.TENANT) for _ in range(MANY))
            servers = replace(_for_tenant(first), many_tokens=secrets), _for_tenant(second)
            for read in _READS:
                _use_each_token(servers[0], secrets)
                ours, theirs = (
                    reads.contender(stand, each, read, stand.runs, CONNECTIONS) for each in servers
                )
                loads = partial(_then_rotate, secrets, ours, stand.seconds), theirs
                many, one = processor.compare(stand, *zip(servers, urls, loads, strict=True))
                yield Figure(f"{read.name} with {MANY:,} tokens", "ms", many, "one token", one, at_most=1.2)


def _then_rotate(secrets: deque[str], load: Callable[[], wrk.Timing], seconds: int) -> wrk.Timing:
    """So that the next load goes on with the tokens that this one did not reach."""
    timing = load()
    secrets.rotate(-int(timing.per_second * seconds))
    return timing


def _use_each_token(server: Server, secrets: deque[str]) -> None:
    load = partial(wrk.load, server, [{"query": "{ __typename }"}] * MANY, CONNECTIONS, 1)
    used = 0.0
    while used < MANY:
        used += _then_rotate(secrets, load, 1).per_second


def _database(stand: Stand, tenants: int, more_conversations: int = 0) -> str:
    async def fill(connection: asyncpg.Connection) -> None:
        await dataset.add(connection, stand.runs // dataset.RUNS_EACH, more_conversations, runs=0, workers=0)
        await dataset.give_tenants(connection, tenants)

    return stand.filled(f"runs_{stand.runs}_tenants_{tenants}", fill, start=stand.database(stand.runs))


def _for_tenant(server: Server) -> Server:
    return replace(server, token=server.token_for("READER", tenant=dataset.TENANT))
