"""What scopes cost reads: a tenant's token, very many tenants, and very many tokens.

Each figure is the processor time of the server and its PostgreSQL backends for one request, under wrk with 32
connections.

- For the first and the last, all Conversations are one tenant's, so that both sides read the same rows. The 10,000
  tokens come from `createToken` and are used in turn.
- For the second, 10,000 Conversations with no Run are added. The tenant that reads has every tenth Conversation,
  and the rest are shared among 9 others or among 9,999. These requests have no key, and come on one connection so that
  they cannot share their rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from . import dataset, processor, reads, shapes, wrk
from .figures import Figure
from .stand import Server, Stand, settle, sql

MANY = 10_000

_FIRST_PAGES = {
    "runs": "{ runs { nodes { runId status createdAt } pageInfo { hasNextPage endCursor } } }",
    "conversations": "{ conversations { nodes { conversationId title } pageInfo { hasNextPage endCursor } } }",
}


def measure(stand: Stand) -> Iterator[Figure]:
    compare = partial(processor.compare, stand.seconds, stand.rounds)

    with _served(stand, tenants=1) as (unscoped, url):
        scoped = _for_tenant(unscoped)
        pairs = (
            ("a tenant's token", scoped, "no scope", unscoped, 1.05),
            (f"{MANY:,} tokens", _for_tenant(unscoped, MANY), "one token", scoped, 1.2),
        )
        for name, server, other_name, other, goal in pairs:
            for read in (shapes.TIMELINE, shapes.OWNER):
                ours, theirs = compare(
                    *(
                        (each, url, reads.contender(stand, each, read, stand.runs, 32))
                        for each in (server, other)
                    )
                )
                yield Figure(f"{read.name} with {name}", "ms", ours, other_name, theirs, at_most=goal)

    with _served(stand, MANY, MANY) as crowded, _served(stand, 10, MANY) as roomy:
        sides = [(_for_tenant(server), url) for server, url in (crowded, roomy)]
        for name, query in _FIRST_PAGES.items():
            answers = [server.ask({"query": query})[name] for server, _ in sides]
            if answers[0] != answers[1] or not answers[0]["pageInfo"]["hasNextPage"]:
                raise SystemExit(f"The tenant's first pages of {name} differ or are short: {answers}")
            many, few = compare(
                *(
                    (server, url, partial(wrk.load, server, [{"query": query}], 1, stand.seconds))
                    for server, url in sides
                )
            )
            yield Figure(
                f"a tenant's {name} among {MANY:,} tenants", "ms", many, "10 tenants", few, at_most=1.05
            )


@contextmanager
def _served(stand: Stand, tenants: int, more_conversations: int = 0) -> Iterator[tuple[Server, str]]:
    with stand.copy(stand.runs) as url:
        first = stand.runs // dataset.RUNS_EACH
        sql(url, partial(dataset.add, first=first, count=more_conversations, runs=0, workers=0))
        sql(url, partial(dataset.give_tenants, count=tenants))
        settle(url)
        with stand.runroster(url) as server:
            yield server, url


def _for_tenant(server: Server, tokens: int = 1) -> Server:
    first, *more = (server.token_for("READER", tenant=dataset.TENANT) for _ in range(tokens))
    return replace(server, token=first, more_tokens=more)
