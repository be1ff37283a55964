"""`runroster serve`."""

import asyncio
import shlex
from concurrent.futures import ThreadPoolExecutor

import click

from ..db.access import links, tokens
from ..db.engine.database import Database
from ..db.enums import Role
from ..db.errors import Code, Refusal
from ..server.graphiql import shell
from ..server.hosting import listener
from .environment import database_url

_FIRST_TOKEN = "admin"
_REACHED_AS = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


def serve(host: str, port: int, workers: int) -> None:
    with database_url() as url:

        def on_ready(port: int) -> None:
            # The token is made only now, so that a start which fails cannot use it up unseen.
            # This thread's event loop, if it has one, is the server's.
            with ThreadPoolExecutor(1) as thread:
                click.echo(thread.submit(asyncio.run, _greeting(url, _address(host, port))).result())

        listener.serve(url, host, port, workers, on_ready)


async def _greeting(url: str, address: str) -> str:
    command = shell.command()
    async with Database.open(url, pool_size=1) as database:
        if secret := await _first_token(database):
            lines = [
                f"Admin token (shown only once): {secret}",
                f"GraphiQL, signed in (works once): {address}#link={await links.create(database, Role.ADMIN)}",
            ]
        else:
            lines = [f"For a token, run{shell.condition()}: {command} token create NAME --role admin"]
    option = "" if address == shell.DEFAULT_URL else f" --url {shlex.quote(address)}"
    lines.append(f"For a fresh link to GraphiQL, run{shell.condition()}: {command} graphiql-link{option}")
    return "\n".join([*lines, f"Runroster is ready at {address}"])


async def _first_token(database: Database) -> str | None:
    if await database.fetch(tokens.listing()):
        return None
    try:
        return await tokens.create(database, _FIRST_TOKEN, Role.ADMIN)
    except Refusal as refusal:
        # The name is taken: another replica won, and prints it.
        if refusal.code == Code.INVALID_INPUT:
            return None
        raise


def _address(host: str, port: int) -> str:
    host = _REACHED_AS.get(host.strip("[]"), host.strip("[]"))
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/graphql"
