"""Reads against PostGraphile, and against a tenth of the data."""

from collections.abc import Callable, Iterator
from random import Random

from . import dataset, shapes, wrk
from .figures import Figure
from .shapes import Shape
from .stand import Server, Stand

CHECKED_ANSWERS = 20
_random = Random(0)


def contender(
    stand: Stand, server: Server, shape: Shape, runs: int, connections: int
) -> Callable[[], wrk.Timing]:
    """Checks the server's answers, and returns a function that times it on new random keys."""
    conversations = runs // dataset.RUNS_EACH
    ours = server.name == "Runroster"
    query = " ".join((shape.ours if ours else shape.theirs).split())
    variables = shape.variables if ours else shape.their_variables or shape.variables

    for _ in range(CHECKED_ANSWERS):
        keys = shape.keys(_random, conversations)
        answer = server.ask({"query": query, "variables": variables(keys)})
        if shapes.facts_in(answer) != shape.facts(keys, conversations):
            raise SystemExit(f"{server.name} answered {shape.name} wrongly: {str(answer)[:1000]}")

    def time() -> wrk.Timing:
        count = 12_000 * stand.seconds // max(shape.width, 1)
        requests = (
            {"query": query, "variables": variables(shape.keys(_random, conversations))} for _ in range(count)
        )
        return wrk.load(server, requests, connections, stand.seconds)

    return time


def _against_peer(
    stand: Stand, chosen: list[Shape], connections: int
) -> Iterator[tuple[str, wrk.Timing, wrk.Timing]]:
    url = stand.database(stand.runs)
    with stand.runroster(url) as runroster, stand.postgraphile(url) as peer:
        for shape in chosen:
            contenders = (
                contender(stand, server, shape, stand.runs, connections) for server in (runroster, peer)
            )
            ours, theirs = wrk.interleaved(stand.rounds, *contenders)
            yield shape.name, ours, theirs


def throughput(stand: Stand) -> Iterator[Figure]:
    for name, ours, theirs in _against_peer(stand, [shapes.TIMELINE, shapes.OWNER], 32):
        yield Figure(name, "req/s", ours.per_second, "PostGraphile", theirs.per_second, at_least=2)
        yield Figure(f"{name}, p99", "ms", ours.p99, "PostGraphile", theirs.p99, at_most=1)


def other_shapes(stand: Stand) -> Iterator[Figure]:
    for name, ours, theirs in _against_peer(stand, shapes.OTHERS, 32):
        yield Figure(name, "req/s", ours.per_second, "PostGraphile", theirs.per_second, at_least=2)


def latency(stand: Stand) -> Iterator[Figure]:
    for name, ours, theirs in _against_peer(stand, [shapes.TIMELINE, shapes.OWNER], 1):
        yield Figure(f"{name}, 1 connection, median", "ms", ours.p50, "PostGraphile", theirs.p50, at_most=1)


def scale(stand: Stand) -> Iterator[Figure]:
    sizes = stand.runs, stand.runs // 10
    with (
        stand.runroster(stand.database(sizes[0])) as large,
        stand.runroster(stand.database(sizes[1])) as small,
    ):
        for shape in (shapes.TIMELINE, shapes.OWNER):
            contenders = (
                contender(stand, large, shape, sizes[0], 32),
                contender(stand, small, shape, sizes[1], 32),
            )
            full, tenth = (1e3 / timing.per_second for timing in wrk.interleaved(stand.rounds, *contenders))
            yield Figure(
                f"{shape.name}, time a request", "ms", full, "a tenth of the data", tenth, at_most=1.3
            )
