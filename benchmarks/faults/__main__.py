"""python -m benchmarks.faults"""

import asyncio
import signal
import sys
import time
from collections import Counter

import click
import uvloop

from runroster.db.errors import Refusal

from . import authorship, checker, commits, processes, trials
from .journal import Journal

_EXAMPLES = 5


@click.command()
@click.option(
    "--operations", type=click.IntRange(1), default=100_000, show_default=True, help="At least this many."
)
@click.option(
    "--seed", default=1, show_default=True, help="Fixes the order of the faults, but not the races."
)
@click.option(
    "--without",
    type=click.Choice(list(trials.REMOVALS)),
    multiple=True,
    help="Drop this constraint first, to see the checker fail.",
)
def main(operations: int, seed: int, without: tuple[str, ...]) -> None:
    """Write through two replicas while servers, PostgreSQL and connections fail, then check every answer.

    Exits with status 1 if a check fails.
    """
    try:
        findings = uvloop.run(_try(operations, seed, without))
    except* (processes.Stuck, Refusal) as failures:
        raise click.ClickException(str(failures.exceptions[0])) from None
    except* asyncio.CancelledError:
        raise click.Abort from None
    for name, problems in findings.items():
        click.echo(f"{name:<16} {f'FAILED: {len(problems):,}' if problems else 'ok'}")
        for problem in list(dict.fromkeys(problems))[:_EXAMPLES]:
            click.echo(f"    {problem}")
    sys.exit(any(findings.values()))


async def _try(operations: int, seed: int, without: tuple[str, ...]) -> dict[str, list[str]]:
    # As cancellations, so that not even a second Ctrl-C can interrupt the clean-up.
    if task := asyncio.current_task():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    started = time.monotonic()

    def announce(done: int, fault: str) -> None:
        click.echo(f"{time.monotonic() - started:6.0f} s {done:>9,} operations: {fault}", err=True)

    async with trials.run(operations, seed, without=without, on_fault=announce) as (sql, journal):
        click.echo(_summary(journal, await commits.count_shared_writes(sql), time.monotonic() - started))
        return await checker.check(sql, journal)


def _summary(journal: Journal, shared_writes: int, seconds: float) -> str:
    operations, gone = journal.operations, checker.deleted(journal)
    refusals = Counter(each.refusal for each in operations if each.refusal)
    retried = [each for each in operations if each.doubts]
    as_turns = [each for each in operations if each.author]
    waiting = [each for each in operations if "waitSeconds" in each.input]
    ends = authorship.known_ends(journal)
    figures = {
        "operations": len(operations),
        "  changed something": sum(each.changed for each in operations),
        "  were no-ops or replays": sum(bool(each.payload) and not each.changed for each in operations),
        "  were refused": refusals.total(),
        **{f"    {code}": count for code, count in refusals.most_common()},
        "with a worker token": sum(each.role == "worker" and not each.secret for each in operations),
        "with a Turn token": sum(bool(each.secret) for each in operations),
        "with a tenant's token": sum(bool(each.tenant) and not each.secret for each in operations),
        "  in another tenant's Run": sum(each.intrudes for each in operations),
        "made as a Turn": len(as_turns),
        "  and changed something": sum(each.changed for each in as_turns),
        "  and were told that it had ended": sum(bool(each.ended_turn_id) for each in as_turns),
        "  that was known to have ended": sum(
            each.sent_at > ends.get(each.author.turn_id, each.sent_at) for each in as_turns
        ),
        "  of another Run": sum(each.author.run_id != each.run_id for each in as_turns),
        "waiting claims": len(waiting),
        "  wakes that they got": sum(len(each.wakes) for each in waiting),
        "writes with Events in a shared transaction": shared_writes,
        "writes sent while nothing could commit": sum(1 for _ in commits.sent_while_frozen(journal)),
        "retried after no answer or UNAVAILABLE": len(retried),
        "  creations found already applied": sum(
            each.creates and bool(each.payload) and not (each.changed or each.repeat) for each in retried
        ),
        "late copies of acknowledged writes": sum(each.repeat for each in operations),
        "in Conversations since deleted": sum(each.conversation_id in gone for each in operations),
        "feeds": len(journal.feeds),
        "  connections": sum(feed.connections for feed in journal.feeds),
        "  Events delivered": sum(len(feed.deliveries) for feed in journal.feeds),
        "faults": len(journal.faults),
        **{f"  {name}": count for name, count in sorted(Counter(journal.faults).items())},
        "seconds": round(seconds),
        "  of the clients' processor time": round(time.process_time()),
    }
    return "".join(f"{name:<44}{count:>9,}\n" for name, count in figures.items())


main()
