"""`runroster import` and `runroster anomalies`. Each imports its code only when it runs."""

import os
from pathlib import Path
lazy import asyncio

import click

from .terminal import json_option
lazy from ..db import values
lazy from ..importer import importer
lazy from . import legacy_reports
lazy from .environment import database_url, existing_url

OPEN_ANOMALIES = 3


@click.command("import")
@click.argument("file", type=click.Path(readable=False, path_type=Path))
@click.option("--dry-run", is_flag=True, help="Give the report, and write nothing to the database.")
@click.option(
    "--keep-live",
    metavar="RUN_ID",
    multiple=True,
    help="Of a root's several live Runs, keep this one and abandon the others. Repeatable.",
)
@click.option(
    "--refresh",
    is_flag=True,
    help="Replace each Conversation that has changed in FILE, unless it has been written to here.",
)
@click.option("--tenant", metavar="TENANT", help="The tenant of the Conversations that this creates.")
@json_option
def import_(
    file: Path, dry_run: bool, keep_live: tuple[str, ...], refresh: bool, tenant: str | None, as_json: bool
) -> None:
    """Import the history in an ORG2 sessions.db.

    FILE may also be the folder .orgii. It is only read, and may be open in the app.
    Importing again adds only what is not here yet, unless you give --refresh.
    The exit status is 0 if all is clean, 3 if anomalies are open, and 1 on failure.
    """
    if tenant is not None:
        values.identifier(tenant, "--tenant")
    with (
        legacy_reports.progress_bar() as progress,
        importer.read(Path(os.path.expanduser(file)), keep_live, refresh) as job,
        existing_url() if dry_run else database_url() as url,
    ):
        report = asyncio.run(job.run(url, dry_run, progress, tenant))
    (legacy_reports.print_json if as_json else legacy_reports.print_tables)(report)
    if report.of_other_tenants:
        click.echo(
            f"{report.of_other_tenants:,} of the file's Conversations were here before and are not this tenant's. "
            "updateConversation gives a tenant to one that has none.",
            err=True,
        )
    if dry_run:
        click.echo("This was a dry run: no row was imported, and no anomaly was stored.", err=True)
    if report.open_anomalies:
        raise click.exceptions.Exit(OPEN_ANOMALIES)


@click.command()
@click.option("--resolved", is_flag=True, help="List the resolved ones instead.")
@json_option
def anomalies(resolved: bool, as_json: bool) -> None:
    """List what imports left unsettled, each with its way out."""
    legacy_reports.list_anomalies(resolved, as_json)
