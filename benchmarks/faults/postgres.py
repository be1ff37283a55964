"""A primary and its synchronous standby, on sockets in a private folder."""

import asyncio
import shutil
import subprocess
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import asyncpg

from runroster.db.engine import connections
from runroster.db.errors import Refusal
from runroster.postgres import programs
from runroster.postgres.account import Account

from . import processes

_CONFIGURATION = """
listen_addresses = ''
fsync = on
synchronous_commit = on
synchronous_standby_names = 'standby'
wal_keep_size = 256MB
wal_retrieve_retry_interval = 100ms
# In the data folder, so that a killed server leaves none behind.
dynamic_shared_memory_type = mmap
log_min_messages = log
"""


def _url(nodes: list[Node], **parameters: str) -> str:
    keywords = {"host": ",".join(str(node.folder) for node in nodes), "port": "5432", "dbname": "postgres"}
    return f"postgresql://?{urlencode(keywords | {'user': 'runroster'} | parameters, quote_via=quote)}"


class Node:
    def __init__(self, folder: Path, binaries: Path) -> None:
        self.folder, self.data = folder, folder / "data"
        self.url = _url([self], application_name="faults")
        self._binaries = binaries
        self._account = Account.default()
        self._process: subprocess.Popen[Any] | None = None
        folder.mkdir(mode=0o700)
        self._account.own(folder)

    async def initialise(self) -> None:
        await self._run("initdb", "--username=runroster", "--auth=trust", "--encoding=UTF8", "--locale=C")
        with (self.data / "postgresql.conf").open("a") as configuration:
            configuration.write(_CONFIGURATION)

    async def copy(self, primary: Node) -> None:
        shutil.rmtree(self.data, ignore_errors=True)
        await self._run("pg_basebackup", f"--dbname={primary.url}", "--checkpoint=fast")
        (self.data / "standby.signal").touch()

    async def start(self, peer: Node) -> None:
        """A primary ignores `primary_conninfo`, so both nodes start alike."""
        source = _url([peer], application_name="standby")
        self._start("postgres", f"--unix_socket_directories={self.folder}", f"--primary_conninfo={source}")
        await self.wait_for("SELECT true", "PostgreSQL to start")

    def kill(self) -> None:
        processes.kill(self._process)
        # The System V segment that guards a data folder outlives a killed server. Its id is on line 7.
        with suppress(FileNotFoundError, IndexError):
            pid_file = self.data / "postmaster.pid"
            segment = pid_file.read_text().splitlines()[6].split()[1]
            pid_file.unlink()
            subprocess.run(["ipcrm", "-m", segment], capture_output=True)

    def frozen(self) -> AbstractContextManager[None]:
        assert self._process is not None
        return processes.frozen(self._process)

    async def ask(self, query: str) -> Any:
        connection = await connections.connect(self.url)
        try:
            return await connection.fetchval(query)
        finally:
            connection.terminate()

    async def wait_for(self, query: str, what: str) -> None:
        async def holds() -> Any:
            if self._process and self._process.poll() is not None:
                raise self._failure("postgres")
            with suppress(Refusal, OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
                return await self.ask(query)

        await processes.until(holds, what)

    def _start(self, program: str, *arguments: str) -> subprocess.Popen[Any]:
        with (self.folder / "log").open("a") as log:
            command = [self._binaries / program, "-D", self.data, *arguments]
            process = self._account.start(command, stdout=log, stderr=log, start_new_session=True)
        self._process = process
        return process

    async def _run(self, program: str, *arguments: str) -> None:
        # No fault here takes the machine down, so the first copy need not reach the disk.
        process = self._start(program, "--no-sync", *arguments)
        while process.poll() is None:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        if process.returncode:
            raise self._failure(program)

    def _failure(self, program: str) -> processes.Stuck:
        return processes.Stuck(f"{program} failed:\n{(self.folder / 'log').read_text()[-1000:]}")


class Pair:
    def __init__(self, folder: Path) -> None:
        binaries = programs.locate()
        self.primary, self.standby = Node(folder / "a", binaries), Node(folder / "b", binaries)
        self.url = _url([self.primary, self.standby], target_session_attrs="read-write")

    async def start(self) -> None:
        await self.primary.initialise()
        await self.primary.start(self.standby)
        await self._add_standby()

    async def crash(self, node: Node) -> None:
        node.kill()
        await node.start(self.standby if node is self.primary else self.primary)
        await self._synchronised()

    async def fail_over(self) -> None:
        """Commits wait until the old primary is back as the standby, so none is ever held by one node alone."""
        self.primary.kill()
        await self.standby.ask("SELECT pg_promote(wait => false)")
        await self.standby.wait_for("SELECT NOT pg_is_in_recovery()", "the promotion")
        self.primary, self.standby = self.standby, self.primary
        await self._add_standby()

    async def drop_connections(self) -> None:
        await self.primary.ask(
            "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = 'runroster'"
        )

    def kill(self) -> None:
        self.primary.kill()
        self.standby.kill()

    async def _add_standby(self) -> None:
        await self.standby.copy(self.primary)
        await self.standby.start(self.primary)
        await self._synchronised()

    async def _synchronised(self) -> None:
        query = "SELECT true FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'"
        await self.primary.wait_for(query, "the standby to catch up")
