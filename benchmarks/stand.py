"""The test stand: one private PostgreSQL, its databases, and the servers under test."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode
from uuid import uuid4

import asyncpg
import httpx
import psutil

from runroster.db.engine import connections, urls
from runroster.migrations import runner

from . import dataset

RUNROSTER = Path(sys.executable).with_name("runroster")


@dataclass
class Server:
    name: str
    url: str
    token: str
    process: psutil.Process
    http: httpx.Client
    # For timings with many callers, in place of `token`.
    many_tokens: Sequence[str] = ()

    def ask(self, request: dict[str, Any]) -> Any:
        answer = self.http.post(
            self.url, json=request, headers={"Authorization": f"Bearer {self.token}"}
        ).json()
        if "errors" in answer:
            raise SystemExit(f"{self.name} answered {answer['errors'][:3]}")
        return answer["data"]

    def token_for(self, role: str, **scope: str) -> str:
        query = "mutation($input: CreateTokenInput!) { createToken(input: $input) { secret } }"
        given = {"role": role, "expiresInSeconds": 86_400, **scope}
        return self.ask({"query": query, "variables": {"input": given}})["createToken"]["secret"]

    def megabytes(self) -> float:
        return self.process.memory_info().rss / 1e6


def sql[T](url: str, work: Callable[[asyncpg.Connection], Awaitable[T]]) -> T:
    async def connected() -> T:
        connection = await connections.connect(url)
        try:
            return await work(connection)
        finally:
            await connection.close()

    return asyncio.run(connected())


def settle(url: str) -> None:
    """So that neither autovacuum nor a checkpoint is owed when timing starts."""
    for command in ("VACUUM ANALYZE", "CHECKPOINT"):
        sql(url, lambda connection, command=command: connection.execute(command))


@dataclass
class Stand:
    folder: Path
    postgres_url: str
    runs: int
    seconds: int
    rounds: int

    def _url(self, name: str) -> str:
        return f"postgresql://?{urlencode(urls.parse(self.postgres_url) | {'dbname': name}, quote_via=quote)}"

    def _execute(self, command: str) -> None:
        sql(self.postgres_url, lambda connection: connection.execute(command))

    def database(self, runs: int, long_histories: bool = False) -> str:
        """The URL of a filled database, which is made on first use and must only be read."""

        async def fill(connection: asyncpg.Connection) -> None:
            await dataset.fill(connection, runs)
            if long_histories:
                await dataset.add_long_histories(connection)

        return self.filled(f"runs_{runs}{'_long' * long_histories}", fill)

    def filled(
        self, name: str, fill: Callable[[asyncpg.Connection], Awaitable[None]], start: str | None = None
    ) -> str:
        """As `database`, with any data. It is filled from empty, or from the database with the URL `start`."""
        known = sql(
            self.postgres_url, lambda c: c.fetchval("SELECT true FROM pg_database WHERE datname = $1", name)
        )
        if not known:
            print(f"Making the database {name}", file=sys.stderr)
            self._execute("DROP DATABASE IF EXISTS draft")
            self._create("draft", start)
            draft = self._url("draft")
            asyncio.run(runner.migrate(draft))
            sql(draft, fill)
            settle(draft)
            self._execute(f"ALTER DATABASE draft RENAME TO {name}")
        return self._url(name)

    def _create(self, name: str, start: str | None) -> None:
        if start is None:
            self._execute(f"CREATE DATABASE {name}")
            return
        self._execute(f"CREATE DATABASE {name} TEMPLATE {urls.parse(start)['dbname']} STRATEGY FILE_COPY")
        drop = f"DROP INDEX IF EXISTS {', '.join(dataset.PEER_INDEXES)}"
        sql(self._url(name), lambda connection: connection.execute(drop))

    def copy(self, runs: int) -> AbstractContextManager[str]:
        """The URL of a filled database that may be written to."""
        return self.temporary(self.database(runs))

    def empty_database(self) -> AbstractContextManager[str]:
        return self.temporary(None)

    @contextmanager
    def temporary(self, start: str | None) -> Iterator[str]:
        """The URL of a database that begins empty, or as a copy of the one with that URL."""
        name = f"temporary_{uuid4().hex}"
        self._create(name, start)
        try:
            yield self._url(name)
        finally:
            self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    def command(self, url: str, *arguments: str, program: Sequence[Any] = (RUNROSTER,)) -> str:
        environment = os.environ | {"RUNROSTER_DATABASE_URL": url}
        return subprocess.check_output([*program, *arguments], env=environment, text=True).strip()

    @contextmanager
    def runroster(self, url: str, program: Sequence[Any] = (RUNROSTER,), **settings: str) -> Iterator[Server]:
        """`runroster serve` as users get it."""
        token = self.command(url, "token", "create", uuid4().hex, "--role", "admin", program=program)
        port = _free_port()
        command = [*program, "serve", "--port", port]
        with _serving(
            "Runroster", command, {"RUNROSTER_DATABASE_URL": url, **settings}, port, token
        ) as server:
            yield server

    @contextmanager
    def postgraphile(self, url: str) -> Iterator[Server]:
        home = self.folder / "postgraphile"
        shutil.copytree(Path(__file__).with_name("postgraphile"), home, dirs_exist_ok=True)
        if not (home / "node_modules").exists():
            install = ["npm", "install", "--engine-strict", "--no-package-lock", "--no-audit", "--no-fund"]
            subprocess.run(install, cwd=home, check=True, stdout=sys.stderr)
        port, keywords = _free_port(), urls.parse(url)
        environment = {
            "DATABASE_URL": f"postgresql://{keywords['user']}@/{keywords['dbname']}?host={quote(keywords['host'])}",
            "PORT": port,
            "NODE_ENV": "production",
            "GRAPHILE_ENV": "production",
        }
        with _serving("PostGraphile", ["node", home / "server.js"], environment, port, "none") as server:
            yield server


def _free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@contextmanager
def _serving(
    name: str, command: list[Any], environment: dict[str, str], port: str, token: str
) -> Iterator[Server]:
    process = psutil.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL)
    try:
        with httpx.Client(trust_env=False, timeout=60) as http:
            server = Server(name, f"http://127.0.0.1:{port}/graphql", token, process, http)
            _wait_for(server)
            yield server
    finally:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
        process.wait()


def _wait_for(server: Server) -> None:
    for _ in range(600):
        with suppress(httpx.ConnectError):
            server.ask({"query": "{ __typename }"})
            return
        if server.process.status() == psutil.STATUS_ZOMBIE:
            break
        time.sleep(0.1)
    raise SystemExit(f"{server.name} did not start.")
