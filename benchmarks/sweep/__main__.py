"""Time every operation on a usual and on a large input: `python -m benchmarks.sweep [WORD]...`."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click

from runroster.postgres import cluster

from .. import legacy_import
from ..stand import Stand
from . import clients, commands, coverage, feeds, mutations, queries
from .timing import CELL_SECONDS, LARGE, ROUNDS, SIZES, USUAL, milliseconds, require

Line = tuple[str, str, str, str]
Wanted = Callable[[str], bool]

_LEGEND = f"""
Pairs are HTTP / WebSocket. Each is the median of up to {ROUNDS} calls, those that start within {CELL_SECONDS:g} s;
a star marks fewer than 3. "Until purged" includes the watchdog's pause of up to 500 ms, and
conversationChanges the wait of up to 300 ms for the next poll."""


def _api(stand: Stand, wanted: Wanted) -> Iterator[Line]:
    reads = [row for row in queries.ROWS if wanted(row.name)]
    subscriptions = [row for row in feeds.ROWS if wanted(row.name)]
    writes = [row for row in mutations.ROWS if wanted(row.name)]
    if not (reads or subscriptions or writes):
        return
    with legacy_import.fresh_database(stand.postgres_url, "api") as url, clients.serving(stand, url) as api:

        def line(name: str, large: str, prepare: Callable) -> Line:
            ways = (api.over_http, api.over_socket)
            cells = [" / ".join(milliseconds(partial(prepare, size, way)) for way in ways) for size in SIZES]
            return name, cells[0], large or "the same", cells[1]

        values = {size: queries.fill(api, size) for size in SIZES}
        for row in reads:
            yield line(
                row.name, row.large, lambda size, way, row=row: queries.prepare(row, values[size], way)
            )
        for row in subscriptions:
            usual, large = (milliseconds(partial(row.prepare, api, values[size], size)) for size in SIZES)
            yield row.name, usual, row.large, large
        for row in writes:
            yield line(row.name, row.large, partial(mutations.prepare, row, api))
            mutations.wait_for_purges(api)


def _commands(stand: Stand, wanted: Wanted) -> Iterator[Line]:
    if not (rows := [row for row in commands.ROWS if wanted(f"runroster {row.name}")]):
        return
    with commands.shell(stand, USUAL) as small, commands.shell(stand, LARGE) as big:
        for row in rows:
            with small.servers, big.servers:
                usual = milliseconds(partial(small.prepare, row))
                large = milliseconds(partial(big.prepare, row)) if row.large else ""
            yield f"runroster {row.name}", usual, row.large or "takes no input", large


@click.command()
@click.argument("words", nargs=-1)
def main(words: tuple[str, ...]) -> None:
    """Time the operations whose names contain one of WORDS, or all of them."""
    coverage.check()

    def wanted(name: str) -> bool:
        return not words or any(word in name for word in words)

    with tempfile.TemporaryDirectory(prefix="runroster-sweep-") as folder:
        # As root the database server runs as another user, who must be able to pass through.
        Path(folder).chmod(0o711)
        with cluster.running(Path(folder, "data")) as url:
            stand = Stand(Path(folder), url, runs=LARGE.runs, seconds=0, rounds=ROUNDS)
            print("| Operation | Usual ms | Large input | Large ms |\n|---|--:|---|--:|")
            count = 0
            for part in (_api, _commands):
                for line in part(stand, wanted):
                    print(f"| {' | '.join(line)} |", flush=True)
                    count += 1
    require(count, "No operation has such a name.")
    print(_LEGEND)


main()
