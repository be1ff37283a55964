"""`runroster graphiql-assets`."""

import click


@click.command("graphiql-assets")
def graphiql_assets() -> None:
    """Fetch GraphiQL's scripts, for networks that block the CDN.

    They are fetched with npm, checked against pinned hashes and kept in RUNROSTER_GRAPHIQL_DIR.
    The server serves them itself from then on, without a restart.
    """
    from ..server.graphiql import assets
    from ..server.settings import Settings

    folder = Settings.from_environment().graphiql_dir
    assets.fetch(folder)
    click.echo(f"GraphiQL's scripts are in {click.format_filename(folder)}. Reload the page.")
