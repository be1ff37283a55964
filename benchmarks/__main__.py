"""Time Runroster against its goals: `python -m benchmarks`. docs/performance.md has the method."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from runroster.postgres import cluster

from . import (
    claims,
    feed,
    figures,
    history,
    lists,
    memory,
    neighbour,
    pgbouncer,
    reads,
    tenants,
    upgrade,
    wake_loop,
    writes,
)
from .stand import Stand

PARTS = {
    "reads": reads.throughput,
    "shapes": reads.other_shapes,
    "latency": reads.latency,
    "scale": reads.scale,
    "pgbouncer": pgbouncer.measure,
    "history": history.measure,
    "lists": lists.measure,
    "tenants": tenants.scopes,
    "tokens": tenants.tokens,
    "waiting": claims.waiting,
    "claims": claims.empty,
    "writes": writes.measure,
    "wake_loop": wake_loop.measure,
    "feed": feed.measure,
    "memory": memory.measure,
    "neighbour": neighbour.measure,
    "upgrade": upgrade.measure,
}


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--runs", type=click.IntRange(2000), default=200_000, help="Runs to make, with 4 workers each.")
@click.option("--seconds", type=click.IntRange(1, 60), default=5, help="Length of one timing.")
@click.option("--rounds", type=click.IntRange(1, 20), default=5, help="Timings to take the median of.")
@click.option("--keep", type=Path, help="A folder in which to keep the data for the next time.")
@click.option("--chart", type=Path, default="benchmark.png", help="Where to draw the chart.")
def main(
    parts: tuple[str, ...], runs: int, seconds: int, rounds: int, keep: Path | None, chart: Path
) -> None:
    """Run the named parts, or all of them. Needs wrk, pgbench, PgBouncer and Node 26 or newer."""
    with ExitStack() as stack:
        folder = keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="runroster-benchmark-")))
        if not keep:
            # As root the database server runs as another user, who must be able to pass through.
            folder.chmod(0o711)
        stand = Stand(folder, stack.enter_context(cluster.running(folder / "data")), runs, seconds, rounds)
        measured = []
        print(figures.HEADING)
        for part in parts or PARTS:
            for figure in PARTS[part](stand):
                print(figure.row(), flush=True)
                measured.append(figure)
    figures.draw(measured, chart)


if __name__ == "__main__":
    main()
