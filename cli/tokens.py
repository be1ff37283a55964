"""`runroster token`."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import TypeVar

import click
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..db import errors, times, values
from ..db.access import tokens
from ..db.engine.database import Database
from ..db.enums import Role
from .environment import database_url
from .terminal import moment, plain

T = TypeVar("T")


def create(name: str, role: str) -> None:
    values.identifier(name, "NAME")
    if role.lower() not in list(Role):
        raise errors.invalid("--role", f"must be one of {', '.join(Role)}")
    click.echo(_run(lambda database: tokens.create(database, name, Role(role.lower()))))


def revoke(name: str) -> None:
    values.identifier(name, "NAME")
    _run(lambda database: tokens.revoke(database, name))
    click.echo(f"Revoked {plain(name)}.")


def show(as_json: bool) -> None:
    rows = [
        (name, role, *(None if time is None else times.rfc3339(time) for time in stamps))
        for name, role, *stamps in _run(lambda database: database.fetch(tokens.listing()))
    ]
    if as_json:
        listed = [dict(zip(("name", "role", "createdAt", "revokedAt"), row, strict=True)) for row in rows]
        click.echo(json.dumps(listed, indent=2))
    elif not rows:
        click.echo("There are no tokens. Make one with: runroster token create NAME --role ROLE")
    else:
        table = Table(Column("Name", overflow="fold"), "Role", "Created", "Revoked", box=None, pad_edge=False)
        for name, role, *stamps in rows:
            table.add_row(
                Text(plain(name)), role, *(time and moment(datetime.fromisoformat(time)) for time in stamps)
            )
        Console().print(table)


def _run(work: Callable[[Database], Awaitable[T]]) -> T:
    async def on(url: str) -> T:
        async with Database.open(url) as database:
            return await work(database)

    with database_url() as url:
        return asyncio.run(on(url))
