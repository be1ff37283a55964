"""What `runroster import` and `runroster anomalies` print."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click
from rich.console import Console
from rich.table import Column, Table

from ..importer import rows
from ..importer.findings import Finding
from ..importer.reports import Adjustment, Reason, Report
from . import json_output, progress
from .terminal import plain

# The schema takes a while to build, and an import has no use for it.
lazy from . import client
lazy from .client import Client, Data

_PAGE = """
query($resolved: Boolean!, $size: Int!, $cursor: String) {
  anomalies(first: $size, after: $cursor, resolved: $resolved) {
    pageInfo { more: hasNextPage cursor: endCursor }
    nodes { anomalyId kind conversationId runIds sessionIds explanation resolvedAt }
  }
}"""


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    with progress.bar("Reading the file") as update:
        yield lambda done, total: update("Importing", done, total)


def _left_behind(report: Report) -> list[tuple[str, Reason, int]]:
    later = sorted({table for table, _ in report.left_behind}.difference(rows.TABLES))
    keys = ((table, reason) for table in (*rows.TABLES, *later) for reason in Reason)
    return [(*key, count) for key in keys if (count := report.left_behind[key])]


def _as_api(anomaly: Finding) -> Data:
    names = ("anomalyId", "kind", "conversationId", "runIds", "sessionIds", "explanation")
    return dict(zip(names, anomaly, strict=True))


def print_json(report: Report) -> None:
    answer = {
        "conversations": report.conversations,
        "refreshed": report.refreshed,
        "imported": {table: report.imported[table] for table in rows.TABLES},
        "leftBehind": [
            {"table": table, "reason": reason.name, "rows": count}
            for table, reason, count in _left_behind(report)
        ],
        "adjusted": {kind.name: report.adjusted[kind] for kind in Adjustment if report.adjusted[kind]},
        "openAnomalies": dict(sorted(report.open_anomalies.items())),
        "anomalies": list(map(_as_api, report.listed)),
    }
    click.echo(json.dumps(answer, indent=2))


def print_tables(report: Report) -> None:
    behind = _left_behind(report)
    refreshed = f" ({report.refreshed:,} refreshed)" if report.refreshed else ""
    click.echo(f"Conversations imported: {report.conversations:,}{refreshed}")
    _print_table(["Imported"], [(name, report.imported[name]) for name in rows.TABLES])
    _print_table(["Left behind", "Because it"], [(table, why.value, count) for table, why, count in behind])
    _print_table(["Adjusted"], [(kind.value, report.adjusted[kind]) for kind in Adjustment])
    _print_table(["Open anomalies"], sorted(report.open_anomalies.items()))
    for anomaly in report.listed:
        click.echo(f"\n{_describe(_as_api(anomaly))}")
    if unlisted := report.open_anomalies.total() - len(report.listed):
        click.echo(
            f"\n{unlisted:,} more are not shown. After an import, `runroster anomalies` lists them all."
        )


def _print_table(headings: list[str], entries: list[tuple]) -> None:
    """Each entry ends with its count. Those that count nothing are left out."""
    columns = [Column(heading, overflow="fold") for heading in headings]
    table = Table(*columns, Column("Count", justify="right", no_wrap=True), box=None, pad_edge=False)
    for *labels, count in entries:
        if count:
            table.add_row(*labels, f"{count:,}")
    if table.rows:
        Console().print("", table)


def _describe(anomaly: Data) -> str:
    """The explanation is not wrapped, so that the command or mutation in it can be copied."""
    return f"{anomaly['kind']} {anomaly['anomalyId']}\n  {plain(anomaly['explanation'])}"


def list_anomalies(resolved: bool, as_json: bool) -> None:
    """They are printed a page at a time, so memory does not grow with their number."""

    async def work(api: Client) -> None:
        anomalies = api.nodes(_PAGE, "anomalies", resolved=resolved)
        if as_json:
            await json_output.print_document(anomalies)
            return
        count = 0
        async for anomaly in anomalies:
            click.echo(("\n" if count else "") + _describe(anomaly))
            count += 1
        if not count:
            click.echo(f"There are no {'resolved' if resolved else 'open'} anomalies.")

    client.run(work)
