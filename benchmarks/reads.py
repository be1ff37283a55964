"""Reads against PostGraphile, and against a tenth of the data."""

from collections.abc import Callable, Iterator
from random import Random

from . import dataset, shapes, wrk
from .figures import PEER_GOAL, Figure
from .shapes import TimedRead
from .stand import Server, Stand

CHECKED_ANSWERS = 20
_random = Random(0)


def contender(
    stand: Stand, server: Server, read: TimedRead, runs: int, connections: int
) -> Callable[[], wrk.Timing]:
    """Checks the server's answers, and returns a function that times it on new random keys."""
    conversations = runs // dataset.RUNS_EACH
    ours = server.name == "Runroster"
    query = " ".join((read.ours if ours else read.theirs).split())
    variables = read.variables if ours else read.their_variables or read.variables

    for _ in range(CHECKED_ANSWERS):
        keys = read.keys(_random, conversations)
        answer = server.ask({"query": query, "variables": variables(keys)})
        if shapes.facts_in(answer) != read.facts(keys, conversations):
            raise SystemExit(f"{server.name} answered {read.name} wrongly: {str(answer)[:1000]}")

    def time() -> wrk.Timing:
        count = 12_000 * stand.seconds // max(read.width, 1)
        requests = (
            {"query": query, "variables": variables(read.keys(_random, conversations))} for _ in range(count)
        )
        return wrk.load(server, requests, connections, stand.seconds)

    return time


def _against_peer(
    stand: Stand, chosen: list[TimedRead], connections: int
) -> Iterator[tuple[str, wrk.Timing, wrk.Timing]]:
    url = stand.database(stand.runs)
    with stand.runroster(url) as runroster, stand.postgraphile(url) as peer:
        for read in chosen:
            contenders = (
                contender(stand, server, read, stand.runs, connections) for server in (runroster, peer)
            )
            ours, theirs = wrk.interleaved(stand.rounds, *contenders)
            yield read.name, ours, theirs


def throughput(stand: Stand) -> Iterator[Figure]:
    for name, ours, theirs in _against_peer(stand, [shapes.TIMELINE, shapes.OWNER], 32):
        yield Figure(name, "req/s", ours.per_second, "PostGraphile", theirs.per_second, at_least=PEER_GOAL)
        yield Figure(f"{name}, p99", "ms", ours.p99, "PostGraphile", theirs.p99, at_most=1)


def other_shapes(stand: Stand) -> Iterator[Figure]:
    for name, ours, theirs in _against_peer(stand, shapes.OTHERS, 32):
        yield Figure(name, "req/s", ours.per_second, "PostGraphile", theirs.per_second, at_least=PEER_GOAL)


def latency(stand: Stand) -> Iterator[Figure]:
    for name, ours, theirs in _against_peer(stand, [shapes.TIMELINE, shapes.OWNER], 1):
        yield Figure(f"{name}, 1 connection, median", "ms", ours.p50, "PostGraphile", theirs.p50, at_most=1)


def scale(stand: Stand) -> Iterator[Figure]:
    sizes = stand.runs, stand.runs // 10
    with (
        stand.runroster(stand.database(sizes[0])) as large,
        stand.runroster(stand.database(sizes[1])) as small,
    ):
        for read in (shapes.TIMELINE, shapes.OWNER):
            contenders = (
                contender(stand, large, read, sizes[0], 32),
                contender(stand, small, read, sizes[1], 32),
            )
            full, tenth = (1e3 / timing.per_second for timing in wrk.interleaved(stand.rounds, *contenders))
            yield Figure(
                f"{read.name}, time a request", "ms", full, "a tenth of the data", tenth, at_most=1.3
            )
