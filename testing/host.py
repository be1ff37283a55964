"""The process behind the fixture: a throwaway PostgreSQL, and on it one server after another.

Each line on stdin takes it one step. The first opens a server on a copy of an empty database and answers with its
facts, the next closes it and answers `{}`, and so on. When stdin ends, even because pytest was killed, it cleans up.
"""

import asyncio
import itertools
import json
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import asyncpg
import uvicorn
import uvloop

from ..db.access import tokens
from ..db.engine import connections, urls
from ..db.enums import Role
from ..db.errors import Refusal
from ..migrations import runner
from ..postgres import cluster
from ..server import logs
from ..server.app import App
from ..server.hosting import process
from ..server.settings import Settings
from . import Server

_TEMPLATE = "migrated"


def _url_of(cluster_url: str, name: str) -> str:
    return f"postgresql://?{urlencode(urls.parse(cluster_url) | {'dbname': name}, quote_via=quote)}"


@asynccontextmanager
async def _serving(database_url: str) -> AsyncIterator[Server]:
    app = App(Settings(database_url))
    server = uvicorn.Server(process.configuration(app))
    server.config.load()
    server.lifespan = server.config.lifespan_class(server.config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/graphql"
        async with app.opened():
            secrets = {role.value: await tokens.create(app.state.database, role.value, role) for role in Role}
            await server.startup([listener])
            try:
                yield Server(url, secrets, database_url)
            finally:
                # What a test has left running must not keep the next one waiting.
                for connection in list(server.server_state.connections):
                    connection.transport.abort()
                await server.shutdown([listener])


async def _make_template(control: asyncpg.Connection, cluster_url: str) -> None:
    await control.execute("ALTER SYSTEM SET fsync = off")
    await control.execute("SELECT pg_reload_conf()")
    await control.execute(f"CREATE DATABASE {_TEMPLATE}")
    await runner.migrate(_url_of(cluster_url, _TEMPLATE))


async def _next_step() -> bool:
    return bool(await asyncio.to_thread(sys.stdin.readline))


def _answer(facts: dict[str, Any]) -> None:
    os.write(sys.stdout.fileno(), f"{json.dumps(facts)}\n".encode())


async def _serve_tests(cluster_url: str) -> None:
    control = await connections.connect(cluster_url)
    try:
        await _make_template(control, cluster_url)
        for name in map("test_{}".format, itertools.count(1)):
            if not await _next_step():
                return
            await control.execute(f"CREATE DATABASE {name} TEMPLATE {_TEMPLATE} STRATEGY FILE_COPY")
            async with _serving(_url_of(cluster_url, name)) as server:
                _answer(asdict(server))
                await _next_step()
            await control.execute(f"DROP DATABASE {name} WITH (FORCE)")
            _answer({})
    finally:
        await control.close()


def main() -> None:
    logs.configure("warning")
    # A project's settings for its own PostgreSQL, such as PGOPTIONS, are not for this one.
    for name in [name for name in os.environ if name.startswith("PG")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="runroster-tests-") as folder:
        # As root, PostgreSQL runs as another user, who must be able to pass through.
        Path(folder).chmod(0o711)
        try:
            with cluster.running(Path(folder) / "data") as url, suppress(BrokenPipeError):
                uvloop.run(_serve_tests(url))
        except Refusal as refusal:
            sys.exit(refusal.message)


if __name__ == "__main__":
    main()
