"""`runroster serve`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import click

from ..db.access import tokens
from ..db.engine.database import Database
from ..db.enums import Role
from ..db.errors import Code, Refusal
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
                secret = thread.submit(asyncio.run, _first_token(url)).result()
            click.echo(_greeting(_address(host, port), secret))

        listener.serve(url, host, port, workers, on_ready)


async def _first_token(url: str) -> str | None:
    async with Database.open(url, pool_size=1) as database:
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


def _greeting(address: str, secret: str | None) -> str:
    ready = f"Runroster is ready at {address}"
    if secret is None:
        return f"Need a token? Run: runroster token create NAME --role admin\n{ready}"
    return f"Admin token (shown only once): {secret}\nGraphiQL, signed in: {address}#token={secret}\n{ready}"
