"""The server's resident memory under load, and over many distinct documents."""

from collections.abc import Iterator
from itertools import count, islice

from . import dataset, reads, shapes, wrk
from .figures import Figure
from .stand import Stand

DOCUMENTS = 100_000
# Enough to fill the cache of documents, which is the growth that is meant to happen.
WARM_DOCUMENTS = 10_000
# More than one process can prepare in a second, so that wrk never starts on its list again.
MOST_PER_SECOND = 2_000


def measure(stand: Stand) -> Iterator[Figure]:
    with stand.runroster(stand.database(stand.runs)) as server:
        peak = 0.0
        for read in (shapes.TIMELINE, shapes.OWNER, *shapes.OTHERS):
            reads.contender(stand, server, read, stand.runs, 32)()
            peak = max(peak, server.megabytes())
        yield Figure("memory under all the reads", "MB", peak, "goal", 150, at_most=1)

        variables = {"s0": dataset.worker(0, 1, 1)}
        documents = (
            {"query": shapes.OWNER.ours.replace("ownerRun", f"a{number}: ownerRun"), "variables": variables}
            for number in count()
        )

        def after(wanted: int) -> float:
            while wanted > 0:
                batch = islice(documents, MOST_PER_SECOND * stand.seconds)
                rate = wrk.load(server, batch, 32, stand.seconds).per_second
                wanted -= int(min(rate, MOST_PER_SECOND) * stand.seconds)
            return server.megabytes()

        warm, end = after(WARM_DOCUMENTS), after(DOCUMENTS - WARM_DOCUMENTS)
        yield Figure("memory after 100,000 distinct documents", "MB", end, "after 10,000", warm, at_most=1.05)
