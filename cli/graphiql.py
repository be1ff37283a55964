"""`runroster graphiql-link` and `runroster graphiql-assets`."""

import re
lazy import asyncio

import click

from ..db import errors
from ..db.enums import Role
from ..server.graphiql import shell
lazy from ..db.access import links
lazy from ..db.engine.database import Database
lazy from ..server.graphiql import assets
lazy from ..server.settings import Settings
lazy from .environment import database_url

_ADDRESS = re.compile(
    r"(?P<scheme>https?://)?(?P<host>[\w.:\[\]-]+)(?P<path>/[^\s?#]*)?([?#]\S*)?", re.IGNORECASE
)


@click.command("graphiql-link")
@click.option("--url", default=shell.DEFAULT_URL, metavar="URL", help="Where the browser reaches the server.")
@click.option(
    "--role", default="admin", type=click.Choice([role.value for role in Role], case_sensitive=False)
)
def graphiql_link(url: str, role: str) -> None:
    """Print a link that signs in to GraphiQL.

    It works once, within a day, so the browser's history keeps nothing of use.
    """

    async def create(url: str) -> str:
        async with Database.open(url, pool_size=1) as database:
            return await links.create(database, Role(role))

    page = _page_at(url)
    with database_url() as database:
        click.echo(f"{page}#link={asyncio.run(create(database))}")


def _page_at(url: str) -> str:
    """Takes the server's address with or without /graphql, and also an old link."""
    address = _ADDRESS.fullmatch(url.strip())
    if address is None or address["host"].endswith(":") or not url.strip().isprintable():
        raise errors.invalid("--url", f"must be an address such as https://runs.example.com, not {url!r}")
    prefix = (address["path"] or "").rstrip("/").removesuffix("/graphql")
    return f"{address['scheme'] or 'http://'}{address['host']}{prefix}/graphql"


@click.command("graphiql-assets")
def graphiql_assets() -> None:
    """Fetch GraphiQL's scripts, for networks that block the CDN.

    They are fetched with npm, checked against pinned hashes and kept in RUNROSTER_GRAPHIQL_DIR.
    The server serves them itself from then on, without a restart.
    """
    folder = Settings.from_environment().graphiql_dir
    assets.fetch(folder)
    click.echo(f"GraphiQL's scripts are in {click.format_filename(folder)}. Reload the page.")
